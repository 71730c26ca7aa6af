"""What a loop can say about itself in production."""

from __future__ import annotations

import logging
from contextlib import suppress
from time import perf_counter
from typing import TYPE_CHECKING, final

import attrs
import trio

from ._current import CURRENT
from ._errors import is_our_frame
from ._observing import Description, Observer, Origin, Work, describe, is_trios_frame, name_of
from ._token import Phase

if TYPE_CHECKING:
    from ._engine import Engine

LOGGER = logging.getLogger("phasetrio")


@final
@attrs.frozen
class LoopStatistics:
    """A reading from `Loop.statistics`. Times are seconds on trio's clock.

    Attributes:
        iterations: Iterations begun.
        callbacks: Callbacks run, by `Phase`, counted as each phase ends. Ticks and
            microtasks count apart.
        ticks: Ticks run, counted as each batch of them ends.
        microtasks: Microtasks run, likewise, promise handlers and tasks' turns included.
        live_handles: The length of `Loop.handles`.
        loop_delay: How late the last timers phase began.
        mean_loop_delay: The same, averaged over all timers phases.
        max_loop_delay: The same, at its worst.
        idle_time: Time spent asleep in poll. Other trio tasks may have been running.
        active_time: All other time since the loop opened.
    """

    iterations: int
    callbacks: dict[Phase, int]
    ticks: int
    microtasks: int
    live_handles: int
    loop_delay: float
    mean_loop_delay: float
    max_loop_delay: float
    idle_time: float
    active_time: float

    @property
    def utilization(self) -> float:
        """The share of its life that the loop has been active, from 0 to 1."""
        total = self.idle_time + self.active_time
        return self.active_time / total if total else 0.0

    def utilization_since(self, earlier: LoopStatistics) -> float:
        """`utilization` between an earlier reading of the same loop and this one."""
        active = self.active_time - earlier.active_time
        total = active + self.idle_time - earlier.idle_time
        return min(1.0, max(0.0, active / total)) if total else 0.0


@attrs.define
class Meter:
    opened_at: float
    ended_at: float | None = None
    callbacks: dict[Phase, int] = attrs.Factory(lambda: dict.fromkeys(list(Phase)[1:], 0))
    delay: float = 0.0
    max_delay: float = 0.0
    total_delay: float = 0.0
    delays: int = 0
    idle_time: float = 0.0
    asleep_since: float | None = None

    def note_delay(self, delay: float) -> None:
        self.delay = delay
        self.max_delay = max(self.max_delay, delay)
        self.total_delay += delay
        self.delays += 1

    def read(self, engine: Engine) -> LoopStatistics:
        now = engine.seconds() if self.ended_at is None else self.ended_at
        idle = self.idle_time + (0 if self.asleep_since is None else now - self.asleep_since)
        checked = self.callbacks[Phase.CHECK] + engine.immediates.served
        return LoopStatistics(
            iterations=engine.iteration,
            callbacks=self.callbacks | {Phase.CHECK: checked},
            ticks=engine.drain.ticks_run,
            microtasks=engine.drain.microtasks_run,
            live_handles=len(engine.handles()),
            loop_delay=self.delay,
            mean_loop_delay=self.total_delay / max(1, self.delays),
            max_loop_delay=self.max_delay,
            idle_time=idle,
            active_time=max(0.0, now - self.opened_at - idle),
        )


class SlowCallbackLogger(Observer, trio.abc.Instrument):
    """Times each callback, and as an instrument, the other steps of the loop's tasks.

    The loop sees only a task's turns, and not its step after `trio.sleep`, say.
    """

    _engine: Engine

    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._running: Description | None = None
        self._task: trio.lowlevel.Task | None = None
        self._start = 0.0

    def opened(self, engine: Engine) -> None:
        self._engine = engine
        trio.lowlevel.add_instrument(self)

    def ended(self, engine: Engine) -> None:
        with suppress(KeyError):  # Trio drops an instrument whose log handler raised.
            trio.lowlevel.remove_instrument(self)

    def started(self, work: Work) -> None:
        self._running = describe(work)
        self._start = perf_counter()

    def finished(self, work: Work) -> None:
        description, self._running = self._running, None
        if description is not None and (elapsed := perf_counter() - self._start) >= self._threshold:
            self._warn(elapsed, description)
        self._start = perf_counter()  # A drain may come just before a task's step.

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        owner = task.context.get(CURRENT)
        if owner is not None and owner.engine is self._engine and self._running is None:
            self._task, self._start = task, perf_counter()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        timed, self._task = self._task, None
        elapsed = perf_counter() - self._start
        if timed is task and self._running is None and elapsed >= self._threshold:
            self._warn(elapsed, f"task {name_of(task.name)}{_waiting_at(task)}")

    def _warn(self, elapsed: float, what: object) -> None:
        phase = self._engine.phase.value
        LOGGER.warning(
            "Blocked the loop for %.0f ms in the %s phase: %s", elapsed * 1000, phase, str(what)
        )


def _waiting_at(task: trio.lowlevel.Task) -> str:
    for frame, lineno in reversed(list(task.iter_await_frames())):
        if not is_our_frame(frame) and not is_trios_frame(frame):
            return (
                f", now waiting at {Origin(frame.f_code.co_filename, lineno, frame.f_code.co_name)}"
            )
    return ""
