"""Time inside the loop, which is in whole nanoseconds.

Trio's times are floats, in which two timers that should be due together can differ in the last
bit, and so run in either order. This module converts users' delays, and the readings of trio's
clock, to integers and back.
"""

from __future__ import annotations

import math
from time import perf_counter, perf_counter_ns
from typing import TYPE_CHECKING, TypeAlias

import trio

from ..._trio_internals.clocks import is_real_clock

if TYPE_CHECKING:
    from collections.abc import Callable
    from datetime import timedelta

Delay: TypeAlias = "float | timedelta"
Nanos: TypeAlias = float  # An int, or NEVER.

NEVER: Nanos = math.inf
MILLISECOND = 1_000_000
SECOND = 1e9

_LONGER_THAN_ANY_RUN = 1e18


def to_seconds(delay: Delay) -> float:
    if not isinstance(delay, (float, int)):
        # These are imported late, since most programs only ever pass plain numbers.
        from datetime import timedelta
        from numbers import Real

        if isinstance(delay, timedelta):
            return delay.total_seconds()
        if not isinstance(delay, Real):
            raise TypeError(f"a delay is a number of seconds or a timedelta, not {delay!r}")
    if delay > _LONGER_THAN_ANY_RUN:
        return math.inf
    if math.isnan(delay):
        raise ValueError("a delay must not be NaN; for a timer that never fires, pass math.inf")
    return float(delay)


def to_duration(delay: Delay) -> Nanos:
    """Round a delay up to whole milliseconds, one at least."""
    seconds = max(0.0, to_seconds(delay))
    if seconds == math.inf:
        return NEVER
    # In floating point 0.007 * 1000 is a little over 7, and would round up to 8. So we round to
    # the nearest nanosecond first.
    return max(1, -(-round(seconds * SECOND) // MILLISECOND)) * MILLISECOND


# A cache for `to_duration`. `functools.lru_cache` would cost three times as much as a lookup here.
DURATIONS: dict[float, Nanos] = {}


def remember_duration(delay: float) -> Nanos:
    if len(DURATIONS) > 1024:
        DURATIONS.clear()
    duration = DURATIONS[delay] = to_duration(delay)
    return duration


def is_manual_clock(clock: trio.abc.Clock) -> bool:
    """Whether this is a virtual clock that never jumps by itself."""
    return getattr(clock, "autojump_threshold", None) == math.inf


class Clock:
    __slots__ = ("_offset", "_source", "is_real", "now", "seconds", "stopwatch")

    def __init__(self) -> None:
        source = self._source = trio.lowlevel.current_clock()
        self.is_real = is_real_clock(source)
        self.seconds = source.current_time
        self.now: Callable[[], Nanos]
        self.stopwatch: Callable[
            [], float
        ]  # Seconds from any origin, for timing a stretch of work.
        if self.is_real:
            # Trio's default clock is `perf_counter` plus an offset, and is three times slower to
            # read. Time passes between our two readings, so the largest difference is the best.
            self._offset = max(source.current_time() - perf_counter() for _ in range(3))
            self.now = perf_counter_ns
            self.stopwatch = perf_counter
        else:
            self._offset = 0.0
            self.now = lambda: round(source.current_time() * SECOND)
            self.stopwatch = source.current_time

    def to_trio(self, time: Nanos) -> float:
        return time / SECOND + self._offset

    def deadline_for(self, time: Nanos) -> float:
        """The trio deadline that wakes a sleeper when `now` has reached `time`."""
        if time == NEVER:
            return math.inf
        # A test that jumps by 0.7 and by 0.1 falls just short of 0.8, so aim slightly early.
        deadline = (time - 0.25 if is_manual_clock(self._source) else time) / SECOND
        # After some weeks a float is coarser than a nanosecond. It must not round down, or we
        # would wake with nothing due.
        while round(deadline * SECOND) < time:
            deadline = math.nextafter(deadline, math.inf)
        return deadline + self._offset
