"""The loop's view of trio's clock, in whole nanoseconds."""

from __future__ import annotations

import math
from time import perf_counter, perf_counter_ns
from typing import TYPE_CHECKING

import trio

from ..._trio_internals.clocks import is_real_clock
from .durations import NEVER, SECOND, Nanos

if TYPE_CHECKING:
    from collections.abc import Callable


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
        self.stopwatch: Callable[[], float]  # Seconds from any origin: cheaper still.
        if self.is_real:
            # Trio's own clock is real time plus an offset, and asking it costs three times
            # as much. Of a few estimates, the greatest was the least disturbed.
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
        # A clock that is moved by hand adds up in floating point: 0.7 + 0.1 is short of 0.8.
        deadline = (time - 0.25 if is_manual_clock(self._source) else time) / SECOND
        # After some weeks a float is coarser than a nanosecond, and may round down.
        while round(deadline * SECOND) < time:
            deadline = math.nextafter(deadline, math.inf)
        return deadline + self._offset
