"""Time inside the loop is whole nanoseconds, so that equal deadlines compare equal."""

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
        # Most programs never come here, and need not load these.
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
    # To nanoseconds first: in floating point, 0.007 * 1000 is a little over 7.
    return max(1, -(-round(seconds * SECOND) // MILLISECOND)) * MILLISECOND


# `to_duration`, remembered. A lookup costs a third as much as `functools.lru_cache`.
DURATIONS: dict[float, Nanos] = {}


def remember_duration(delay: float) -> Nanos:
    if len(DURATIONS) > 1024:
        DURATIONS.clear()
    duration = DURATIONS[delay] = to_duration(delay)
    return duration
