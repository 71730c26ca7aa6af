"""What a loop can say about itself in production."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import attrs

if TYPE_CHECKING:
    from ..base.kinds import Phase
    from ..scheduling.drain import Drain


@final
@attrs.frozen
class LoopStatistics:
    """A reading from `Loop.statistics`. Times are seconds on trio's clock.

    Attributes:
        iterations: Iterations begun.
        callbacks: Callbacks run, by `Phase`, counted as each phase ends. Ticks and
            microtasks count apart.
        ticks: Ticks run, counted as each batch of them ends.
        microtasks: Microtasks run, likewise, promise handlers and tasks' countdown included.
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


def read_statistics(drain: Drain, live_handles: int) -> LoopStatistics:
    meter = drain.loop.meter
    idle = meter.idle_time()
    return LoopStatistics(
        iterations=drain.loop.iteration,
        callbacks=meter.callbacks.copy(),
        ticks=drain.ticks_run,
        microtasks=drain.microtasks_run,
        live_handles=live_handles,
        loop_delay=meter.delay,
        mean_loop_delay=meter.total_delay / max(1, meter.delays),
        max_loop_delay=meter.max_delay,
        idle_time=idle,
        active_time=max(0.0, meter.age() - idle),
    )
