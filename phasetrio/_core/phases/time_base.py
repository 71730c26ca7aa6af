"""Where the timers get the time from."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..base.clock import Clock
    from ..base.durations import Nanos
    from ..scheduling.handle import Handle


class TimeBase:
    """Reads the loop's clock.

    The order of timers can depend on how long the code between two readings took. The explorer
    tries those orders with a subclass that moves the clock first. So each such reading has a
    method of its own. Fast paths bypass them, but an observed loop takes no fast path.
    """

    def __init__(self, clock: Clock) -> None:
        self._read_clock = clock.now

    def now(self) -> Nanos:
        return self._read_clock()

    def before_timers_phase(self) -> Nanos:
        """Read once in each iteration while the alarm is set, to see whether it is due."""
        return self._read_clock()

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        """The start of its next period."""
        return self._read_clock()

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        """The start of its delay. An interval's has been read already, and is `start`."""
        return self._read_clock() if start is None else start

    def after_arming(self) -> None:
        pass
