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

Where we are unsure, a wake-up matters. That costs runs, and never hides an order.
"""

from __future__ import annotations

import heapq
import math
from collections import Counter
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
    def __init__(self, max_stall: float) -> None:
        self._max_stall = max_stall
        self._serials = count()
        # A wake-up passes through these three in turn. First it is the latest, and is forgotten
        # unless a deadline is set after it. Then it waits in a heap, under the first deadline that
        # it does not delay. Once that is the next to expire, the wake-up could change an order.
        self._latest: tuple[float, int, TryLate] | None = None
        self._waiting: list[tuple[float, int, TryLate]] = []
        self._in_reach: list[TryLate] = []

        self._total = max_stall  # How late the present wake-up could be, with all those before.
        self._reach = max_stall  # The same, counting only those that have left the heap.
        self._fixed: list[tuple[float, int, trio.CancelScope]] = []
        self._set_for: Counter[float] = Counter()  # How many deadlines were set for each time.

    def woke(self, now: float, gap: float, *, is_tie: bool) -> None:
        """The clock has woken at a deadline, and the next one is `gap` away."""
        self._latest = None
        if is_tie:
            gap = 0
        if gap < math.inf:
            self._release(until=now + max(gap, self._total))
            if gap <= self._reach + EPSILON:
                self._try_late()

    def could_be_late(self, next_deadline: float, try_late: TryLate) -> None:
        """The present wake-up is one that could have been late."""
        self._latest = next_deadline, next(self._serials), try_late

    def deadline_was_set(self) -> None:
        if self._latest is not None:
            heapq.heappush(self._waiting, self._latest)
            self._total += self._max_stall
            self._latest = None

    def add_deadline(self, deadline: float, scope: trio.CancelScope, *, is_fixed: bool) -> None:
        self.deadline_was_set()
        self._set_for[deadline] += 1
        if is_fixed:
            heapq.heappush(self._fixed, (deadline, next(self._serials), scope))

    def before_pass(self, now: float) -> None:
        """If tasks run this close to a fixed deadline, lateness could have carried them past it."""
        while self._fixed and self._fixed[0][0] <= now + self._total + EPSILON:
            deadline, _, scope = self._fixed[0]
            is_ahead = is_pending(deadline, scope)
            if is_ahead or (abs(deadline - now) <= EPSILON and self._set_for[deadline] > 1):
                self._release(until=math.inf)
                self._try_late()
            if is_ahead:
                return
            heapq.heappop(self._fixed)

    def _release(self, *, until: float) -> None:
        while self._waiting and self._waiting[0][0] <= until + EPSILON:
            self._in_reach.append(heapq.heappop(self._waiting)[2])
            self._reach += self._max_stall

    def _try_late(self) -> None:
        for try_late in self._in_reach:
            try_late()
        self._in_reach.clear()
