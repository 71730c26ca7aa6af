"""`ParkingSpot`: a `trio.lowlevel.ParkingLot` for one task, at a fraction of the cost."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trio.lowlevel import Abort, Task, current_task, reschedule, wait_task_rescheduled

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from trio.lowlevel import RaiseCancelT


def stay_parked(_: object) -> Abort:
    return Abort.FAILED


class ParkingSpot:
    """The task is parked from the call of `park`, so it can be unparked before it awaits."""

    __slots__ = ("_task",)

    def __init__(self) -> None:
        self._task: Task | None = None

    def park(self, abort: Callable[[RaiseCancelT], Abort] | None = None) -> Awaitable[None]:
        """Wait for `unpark`. Cancellation ends the wait, unless `abort` is given to hear of it."""
        self._task = current_task()
        return wait_task_rescheduled(abort or self._leave)

    def unpark(self) -> None:
        task = self._task
        if task is not None:
            self._task = None
            try:
                reschedule(task)
            except BaseException:
                self._task = task  # For whoever cleans up.
                raise

    def _leave(self, _: object) -> Abort:
        task, self._task = self._task, None
        return Abort.FAILED if task is None else Abort.SUCCEEDED
