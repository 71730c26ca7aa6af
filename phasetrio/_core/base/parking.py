"""`ParkingSpot`: a `trio.lowlevel.ParkingLot` for just one task.

The loop parks a task at every change of phase, and a real `ParkingLot` costs several times more.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

if TYPE_CHECKING:
    from collections.abc import Callable

    from trio.lowlevel import RaiseCancelT


def stay_parked(_: object) -> Abort:
    return Abort.FAILED


class ParkingSpot:
    __slots__ = ("task",)

    def __init__(self) -> None:
        self.task: Task | None = None

    async def park(
        self,
        abort: Callable[[RaiseCancelT], Abort] | None = None,
        unless: Callable[[], bool] | None = None,
    ) -> None:
        """Wait for `unpark`. A cancellation ends the wait, unless `abort` decides otherwise.

        Checking a condition and then parking could miss an `unpark` that a finalizer makes in
        between. `unless` is checked when the task is in the spot already, so it cannot.
        """
        self.task = current_task()
        try:
            if unless is not None and unless():
                self.unpark()
            await wait_task_rescheduled(abort or self._abort)
        finally:
            self.task = None

    def unpark(self) -> None:
        task = self.task
        if task is not None:
            self.task = None
            try:
                reschedule(task)
            except BaseException:
                self.task = task  # So that the clean-up after a crash can try again.
                raise

    def _abort(self, _: object) -> Abort:
        task, self.task = self.task, None
        return Abort.FAILED if task is None else Abort.SUCCEEDED
