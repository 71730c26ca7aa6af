"""Finds out which late wake-ups could change the order of deadlines.

Any wake-up may be late by up to `max_stall`, and that adds up along a chain of sleeps. Trying
each one would give a program of 20 sleeps 3**20 runs, and it would never read an exact time. So
each wake-up is first taken on time, and is tried late only if we then see that it could matter.

A late wake-up delays every deadline that is later counted from it. That changes nothing unless
they come close to a deadline that it does not delay. There are two kinds of those:

1. One that was already set at that wake-up. With 2 ms stalls::

       with trio.move_on_after(3.003):
           for _ in range(3):
               await trio.sleep(1)

   The wake-ups at 1 s and 2 s can add 4 ms. At 3 s the timeout is only 3 ms away, so both matter.

2. A *fixed* one, which is set later but does not count from the present. The same loop with
   ``move_on_at(3.003)`` around only its last sleep has the same race.

Where we are unsure, we say that a wake-up matters, since that only costs runs.
"""

from __future__ import annotations

import heapq
import math
from itertools import count
from typing import TYPE_CHECKING, TypeAlias

from ..._trio_internals.deadlines import is_pending

if TYPE_CHECKING:
    from collections.abc import Callable

    import trio

EPSILON = 1e-9  # Floating point may put equal times this far apart.

# Called if a wake-up turns out to matter.
TryLate: TypeAlias = "Callable[[], None]"


class Lateness:
    """A wake-up moves through three stages, unless the run ends first.

    1. It is the *latest*. If no deadline is set before the next, it delays nothing, and we drop it.
    2. It is *harmless*, until the first deadline that it does not delay is about to expire.
    3. It is a *suspect*. If two deadlines now come closer than the suspects could add up to, all of
       those are tried late.

    Attributes:
        most_late: How late the present wake-up could be, counting all that came before it.
    """

    def __init__(self, max_stall: float) -> None:
        self.most_late = max_stall
        self._max_stall = max_stall
        self._serials = count()
        self._latest: tuple[float, int, TryLate] | None = None
        self._harmless: list[tuple[float, int, TryLate]] = []  # A heap, by that first deadline.
        self._suspects: list[TryLate] = []
        self._suspects_most_late = max_stall  # Those that have been tried count too.
        self._fixed: list[tuple[float, int, trio.CancelScope]] = []  # A heap of fixed deadlines.

    def woke(self, now: float, gap: float) -> None:
        """The clock has reached a deadline. The next is `gap` away, which is 0 for a tie."""
        if gap < math.inf:
            self._suspect(until=now + max(gap, self.most_late))
            if gap <= self._suspects_most_late + EPSILON:
                self._try_suspects()

    def add_wake_up(self, next_deadline: float, try_late: TryLate) -> None:
        """The present wake-up could have been late."""
        self._latest = next_deadline, next(self._serials), try_late

    def keep_latest(self) -> None:
        """A deadline has been set since the latest wake-up."""
        if self._latest is not None:
            heapq.heappush(self._harmless, self._latest)
            self.most_late += self._max_stall
            self._latest = None

    def add_fixed(self, deadline: float, scope: trio.CancelScope) -> None:
        heapq.heappush(self._fixed, (deadline, next(self._serials), scope))

    def before_pass(self, now: float, *, is_tie: bool) -> None:
        """If tasks run this close to a fixed deadline, lateness could have carried them past it."""
        while self._fixed and self._fixed[0][0] <= now + self.most_late + EPSILON:
            deadline, _, scope = self._fixed[0]
            is_ahead = is_pending(deadline, scope)
            if is_ahead or (is_tie and abs(deadline - now) <= EPSILON):
                self._suspect(until=math.inf)
                self._try_suspects()
            if is_ahead:
                return
            heapq.heappop(self._fixed)

    def _suspect(self, *, until: float) -> None:
        while self._harmless and self._harmless[0][0] <= until + EPSILON:
            self._suspects.append(heapq.heappop(self._harmless)[2])
            self._suspects_most_late += self._max_stall

    def _try_suspects(self) -> None:
        for try_late in self._suspects:
            try_late()
        self._suspects.clear()
