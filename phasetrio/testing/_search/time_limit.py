"""`max_seconds`: the real time that a search and its shrinking may take together."""

from __future__ import annotations

import math
import sys
from datetime import timedelta

from .._real_time import real_seconds

_MOST_RUNS_A_SECOND = 5000


def to_max_seconds(limit: object) -> float:
    seconds = limit.total_seconds() if isinstance(limit, timedelta) else limit
    if seconds is None:
        return math.inf
    if not (isinstance(seconds, int | float) and seconds > 0):
        raise ValueError(f"max_seconds must be a number above 0, or None, not {limit!r}")
    return seconds


class TimeLimit:
    """Ending a run early would look like a failure, so this is checked only between runs."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._seconds = seconds
        self._end = real_seconds() + self._seconds

    @property
    def is_up(self) -> bool:
        return real_seconds() >= self._end

    @property
    def most_runs(self) -> int:
        """More runs than could fit in the time. It is not measured, so a search repeats."""
        return math.ceil(min(self._seconds * _MOST_RUNS_A_SECOND, sys.maxsize))

    def __str__(self) -> str:
        return f"it reached max_seconds={self._seconds:g}"


NO_LIMIT = TimeLimit()
