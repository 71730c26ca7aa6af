"""The phases, and the token that lets one of their tasks run at a time."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, final

import trio
from trio.lowlevel import Abort, cancel_shielded_checkpoint

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable


@final
class Phase(enum.Enum):
    """Where a loop is: in its main script, or in one of the phases of an iteration."""

    MAIN = "main"
    TIMERS = "timers"
    PENDING = "pending"
    IDLE = "idle"
    PREPARE = "prepare"
    POLL = "poll"
    CHECK = "check"
    CLOSE = "close"

    # Enum hashes the member's name in Python code, which every iteration would pay for.
    __hash__ = object.__hash__


class Bed:
    """Where one task sleeps until it is woken. A reusable, lighter `trio.Event`."""

    __slots__ = ("task",)

    def __init__(self) -> None:
        self.task: trio.lowlevel.Task | None = None

    def sleep(self) -> Awaitable[None]:
        self.task = trio.lowlevel.current_task()
        return trio.lowlevel.wait_task_rescheduled(self._leave)

    def sleep_through_cancellation(
        self, on_cancel: Callable[[], object] = lambda: None
    ) -> Awaitable[None]:
        """Stay asleep if cancelled. `on_cancel` runs inside the canceller's own call."""

        def abort(_: object) -> Abort:
            on_cancel()
            return Abort.FAILED

        self.task = trio.lowlevel.current_task()
        return trio.lowlevel.wait_task_rescheduled(abort)

    def wake(self) -> None:
        task = self.task
        if task is not None:
            self.task = None
            trio.lowlevel.reschedule(task)

    def _leave(self, _: object) -> Abort:
        self.task = None
        return Abort.SUCCEEDED


class PhaseToken:
    """Held by exactly one phase, whose task runs while the others sleep."""

    __slots__ = ("_beds", "holder")

    def __init__(self) -> None:
        self.holder: Phase | None = Phase.MAIN
        self._beds = {phase: Bed() for phase in Phase}

    def wait(self, phase: Phase) -> Awaitable[None]:
        return self._beds[phase].sleep()

    def pass_to(self, phase: Phase) -> Awaitable[None]:
        """Hand the token on and wait for its return. Other tasks always get a turn."""
        giver = self.holder
        if phase is giver:
            return cancel_shielded_checkpoint()
        assert giver is not None
        self.holder = phase
        self.wake_holder()
        return self.wait(giver)

    def wake_holder(self) -> None:
        assert self.holder is not None
        self._beds[self.holder].wake()

    def retire(self) -> None:
        """Wake every phase, to find that it holds nothing and can end."""
        self.holder = None
        for bed in self._beds.values():
            bed.wake()
