"""What a loop counts and times about itself."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import attrs

from ..._system.clocks import cpu_clock
from .kinds import Phase

if TYPE_CHECKING:
    from .clock import Clock

_NO_CALLBACKS = dict.fromkeys(list(Phase)[1:], 0)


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
        idle_time: Time spent asleep in poll, less the CPU time that trio tasks used meanwhile.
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


class Meter:
    """The running totals. Other threads may read them at any time."""

    def __init__(self, clock: Clock) -> None:
        self.callbacks = _NO_CALLBACKS.copy()
        self.ticks = self.microtasks = 0
        self._delay = self._max_delay = self._total_delay = 0.0
        self._delays = 0
        self._seconds = clock.seconds
        # Other tasks may run while poll sleeps, and their CPU time is not idle time. On a
        # virtual clock they take no time, and `float()` gives 0.
        self._cpu_seconds = cpu_clock() if clock.is_real else float
        self._opened_at = clock.seconds()
        self._ended_at: float | None = None
        # The idle time so far, and both clocks' readings at the start of a sleep in progress.
        self._idleness: tuple[float, tuple[float, float] | None] = 0.0, None

    def note_delay(self, delay: float) -> None:
        self._delay = delay
        self._max_delay = max(self._max_delay, delay)
        self._total_delay += delay
        self._delays += 1

    def note_sleeping(self) -> None:
        self._idleness = self._idleness[0], (self._seconds(), self._cpu_seconds())

    def note_waking(self) -> None:
        self._idleness = self._idle_time(), None

    def note_end(self) -> None:
        self.note_waking()
        self._ended_at = self._seconds()

    def _idle_time(self) -> float:
        idle, asleep_since = self._idleness
        if asleep_since is None:
            return idle
        seconds, cpu_seconds = asleep_since
        return idle + max(0.0, self._seconds() - seconds - (self._cpu_seconds() - cpu_seconds))

    def read(self, iterations: int, live_handles: int) -> LoopStatistics:
        idle = self._idle_time()
        age = (self._seconds() if self._ended_at is None else self._ended_at) - self._opened_at
        return LoopStatistics(
            iterations=iterations,
            callbacks=self.callbacks.copy(),
            ticks=self.ticks,
            microtasks=self.microtasks,
            live_handles=live_handles,
            loop_delay=self._delay,
            mean_loop_delay=self._total_delay / max(1, self._delays),
            max_loop_delay=self._max_delay,
            idle_time=idle,
            active_time=max(0.0, age - idle),
        )
