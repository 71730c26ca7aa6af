"""`max_seconds`: the real time that a search and its shrinking may take together."""

from __future__ import annotations

import math

from .._real_time import real_seconds


def check_max_seconds(seconds: float | None) -> None:
    if seconds is not None and not seconds > 0:
        raise ValueError(f"max_seconds must be more than 0, or None for no limit, not {seconds!r}")


class TimeLimit:
    """It is looked at between runs. Ending a run early would look like a failure of the program."""

    def __init__(self, seconds: float | None = None) -> None:
        check_max_seconds(seconds)
        self._seconds = seconds or math.inf
        self._end = real_seconds() + self._seconds

    @property
    def is_up(self) -> bool:
        return real_seconds() >= self._end

    def __str__(self) -> str:
        return f"it reached max_seconds={self._seconds:g}"


NO_LIMIT = TimeLimit()
