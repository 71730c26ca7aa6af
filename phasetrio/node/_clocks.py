"""`performance` and `Date`, which advance with trio's clock, real or virtual."""

from __future__ import annotations

import time
from typing import final

import trio

from .._trio_internals.clocks import is_real_clock

_IMPORTED = time.perf_counter()
_TIME_ORIGIN: trio.lowlevel.RunVar[int] = trio.lowlevel.RunVar("phasetrio.node time origin")


def _elapsed() -> float:
    if trio.lowlevel.in_trio_run():
        clock = trio.lowlevel.current_clock()
        # Trio's own clock is `perf_counter` plus a large random offset, which is no use here.
        if not is_real_clock(clock):
            return clock.current_time()
    return time.perf_counter() - _IMPORTED


@final
class Performance:
    """The part of Node's ``performance`` that tells the time."""

    def now(self) -> float:
        """Milliseconds since this module was imported or, on a virtual clock, since its zero."""
        return round(_elapsed() * 1000, 6)


performance = Performance()


@final
class Date:
    """The part of JavaScript's ``Date`` that tells the time. For the rest, use `datetime`."""

    @staticmethod
    def now() -> int:
        """Whole milliseconds since 1970.

        A trio run reads the system's date once, and from there counts by trio's clock.
        """
        date = time.time_ns() // 1_000_000
        if not trio.lowlevel.in_trio_run():
            return date
        elapsed = int(performance.now())
        origin = _TIME_ORIGIN.get(date - elapsed)
        _TIME_ORIGIN.set(origin)
        return origin + elapsed
