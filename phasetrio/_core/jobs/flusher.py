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

    from ..base.state import LoopState

# Installing an instrument costs about as much as this many idle calls to it.
INSTRUMENT_COST = 40


class Flushable(Protocol):
    loop: LoopState

    def run(self) -> None: ...
    def end_turn(self) -> None: ...


class Flusher(trio.abc.Instrument):
    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self.waiting: dict[Flushable, None] = {}
        self.in_turn: Flushable | None = None  # Waits for the end of the step in progress.
        self._installed = False
        self._idle_steps = 0
        # Trio drops an instrument that raises.
        self.before_task_step = never_raising(self._flush, on_error)  # type: ignore[method-assign,assignment]
        self.after_task_step = never_raising(self._end_turn, on_error)  # type: ignore[method-assign,assignment]

    def install(self) -> None:
        self._idle_steps = 0
        if not self._installed:
            trio.lowlevel.add_instrument(self)
            self._installed = True

    def _flush(self, _: trio.lowlevel.Task) -> None:
        if self.waiting:
            # A snapshot, or two loops that feed each other would never yield.
            waiting, self.waiting = self.waiting, {}
            for drain in waiting:
                try:
                    drain.run()
                except BaseException as error:
                    drain.loop.guard.crash(error)
        elif self._idle_steps < INSTRUMENT_COST:
            self._idle_steps += 1
        else:
            trio.lowlevel.remove_instrument(self)
            self._installed = False
            if self.waiting:  # A finalizer has just queued a job.
                self.install()

    def _end_turn(self, _: trio.lowlevel.Task) -> None:
        drain = self.in_turn
        if drain is not None:
            self.in_turn = None
            try:
                drain.end_turn()
            except BaseException as error:
                drain.loop.guard.crash(error)
