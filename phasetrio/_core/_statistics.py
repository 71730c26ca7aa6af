"""What a loop can say about itself in production."""

from __future__ import annotations

import logging
from time import perf_counter
from typing import TYPE_CHECKING, final

import attrs

from ._observing import Description, Observer, Work, describe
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
        callbacks: Callbacks run so far, by `Phase`. Ticks and microtasks count apart.
        ticks: Ticks run so far.
        microtasks: Microtasks run so far, promise handlers and tasks' turns included.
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
        return LoopStatistics(
            iterations=engine.iteration,
            callbacks=dict(self.callbacks),
            ticks=engine.drain.ticks_run,
            microtasks=engine.drain.microtasks_run,
            live_handles=len(engine.handles()),
            loop_delay=self.delay,
            mean_loop_delay=self.total_delay / max(1, self.delays),
            max_loop_delay=self.max_delay,
            idle_time=idle,
            active_time=max(0.0, now - self.opened_at - idle),
        )


class SlowCallbackLogger(Observer):
    def __init__(self, threshold: float) -> None:
        self._threshold = threshold
        self._running: tuple[Description, float] | None = None

    def started(self, work: Work) -> None:
        self._running = describe(work), perf_counter()

    def finished(self, work: Work) -> None:
        if self._running is None:
            return
        (description, start), self._running = self._running, None
        elapsed = perf_counter() - start
        if elapsed >= self._threshold:
            phase = description.engine.phase.value
            LOGGER.warning(
                "Blocked the loop for %.0f ms in the %s phase: %s",
                elapsed * 1000,
                phase,
                description,
            )
