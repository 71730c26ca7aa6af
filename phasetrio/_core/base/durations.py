"""Turns users' delays into whole nanoseconds, the unit of time inside the loop."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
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
