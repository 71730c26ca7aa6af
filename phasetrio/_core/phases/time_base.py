"""Where the timers get the time from. Test tools pass in their own, to stall the clock."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from ..base.clock import Clock
    from ..base.durations import Nanos
    from ..scheduling.handle import Handle


class TimeBase(Protocol):
    """Each reading on which the order depends has its own method.

    Fast paths read the loop's clock instead, so another time base needs a watched loop.
    """

    def now(self) -> Nanos: ...

    def before_timers_phase(self) -> Nanos:
        """Read once in each iteration while the alarm is set, to see whether it has rung."""

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        """The start of its next period."""

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        """The start of its delay. An interval's has been read already, and is `start`."""

    def after_arming(self) -> None: ...


class ClockTimeBase:
    def __init__(self, clock: Clock) -> None:
        self.now = self.before_timers_phase = clock.now

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        return self.now()

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        return self.now() if start is None else start

    def after_arming(self) -> None:
        pass
