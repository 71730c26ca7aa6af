"""Flushes the job queues of a run's loops at checkpoints.

A task cannot do this: trio shuffles each batch, so it would come before the checkpointing
task's next step only half the time. An instrument always does. But even an idle one slows
every task's every step, so it is installed only while some loop needs it.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import trio

from ..base.safety import never_raising

if TYPE_CHECKING:
    from collections.abc import Callable

    from .loop_state import LoopState

# Installing an instrument costs about as much as this many idle calls to it.
INSTRUMENT_COST = 40


class Flushable(Protocol):
    loop: LoopState

    def run(self) -> None: ...
    def end_turn(self) -> None: ...


class _Hook(trio.abc.Instrument):
    """Calls `fn` at every step, from `install` until that has long had nothing to do."""

    def __init__(
        self, name: str, fn: Callable[[object], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self.idle_steps_left = 0  # Not installed, at 0.
        setattr(self, name, never_raising(fn, on_error))  # Trio drops an instrument that raises.

    def install(self) -> None:
        if not self.idle_steps_left:
            trio.lowlevel.add_instrument(self)
        self.idle_steps_left = INSTRUMENT_COST

    def note_idle_step(self) -> None:
        if self.idle_steps_left > 1:
            self.idle_steps_left -= 1
        else:
            trio.lowlevel.remove_instrument(self)
            self.idle_steps_left = 0


class Flusher:
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self.waiting: dict[Flushable, None] = {}
        self.in_turn: Flushable | None = None  # Waits for the end of the step in progress.
        self.before_steps = _Hook("before_task_step", self._flush, on_error)
        self.after_steps = _Hook("after_task_step", self._end_turn, on_error)

    def _flush(self, _: object) -> None:
        if not self.waiting:
            self.before_steps.note_idle_step()
            if self.waiting:  # A finalizer has just queued a job.
                self.before_steps.install()
            return
        # A snapshot, or two loops that feed each other would never yield.
        waiting, self.waiting = self.waiting, {}
        for drain in waiting:
            try:
                drain.run()
            except BaseException as error:
                drain.loop.guard.crash(error)

    def _end_turn(self, _: object) -> None:
        drain, self.in_turn = self.in_turn, None
        if drain is None:
            self.after_steps.note_idle_step()
            return
        try:
            drain.end_turn()
        except BaseException as error:
            drain.loop.guard.crash(error)
