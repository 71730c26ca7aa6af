"""What the loop would be doing if the main script had it to itself.

A `pt1` schedule counts choices as if the fixtures of a test had a loop of their own. They share
the script's loop, so a choice that only a fixture brings about has to be counted apart.
"""

from __future__ import annotations

from heapq import heappop, heappush
from itertools import count
from typing import TYPE_CHECKING

from ...._core import NEVER, Handle, Nanos, TimerQueue

if TYPE_CHECKING:
    from collections.abc import Callable


class ScriptView:
    def __init__(self, timers: TimerQueue, owns: Callable[[Handle], bool]) -> None:
        self.owns = owns
        self.shares_timers = False
        self.is_asleep = False
        self._timers = timers
        self._alarm = NEVER
        self._deadlines: list[tuple[int, int, Handle]] = []
        self._serials = count()
        self._durations: set[Nanos] = set()
        self._ran: set[bool] = set()  # Whether it owned each callback since poll was due.

    def armed(self, timer: Handle, deadline: Nanos, duration: Nanos) -> None:
        if not self.owns(timer):
            self.shares_timers = True
            return
        self._durations.add(duration)
        if deadline != NEVER:
            heappush(self._deadlines, (int(deadline), next(self._serials), timer))
            self._alarm = min(self._alarm, int(deadline))

    def ran(self, handle: Handle) -> None:
        self._ran.add(self.owns(handle))

    def poll_is_due(self) -> None:
        self._ran.clear()
        now, deadlines = int(self._timers.phase_time), self._deadlines
        if self._alarm <= now:
            while deadlines and (deadlines[0][0] <= now or not deadlines[0][2].active):
                heappop(deadlines)
            self._alarm = deadlines[0][0] if deadlines else NEVER

    def would_look_at_alarm(self, now: int) -> bool:
        """Whether it would have an alarm, and would not still be asleep in poll."""
        self.is_asleep = False
        if not self.shares_timers and False not in self._ran:
            return True
        if self._alarm == NEVER:
            return False
        woken_for_others = False in self._ran or int(self._timers.alarm) <= now
        first = self._timers.loop.iteration <= 1
        self.is_asleep = woken_for_others and not (first or True in self._ran or self._alarm <= now)
        return not self.is_asleep

    def any_timer(self) -> bool:
        if self.shares_timers:
            return any(timer.active for _, _, timer in self._deadlines)
        timers = self._timers
        return timers.alarm != NEVER and any(ring.span() for ring in timers.lists.values())

    def shortest_duration(self) -> Nanos:
        lists = self._timers.lists
        return min(self._durations & lists.keys() if self.shares_timers else lists, default=0)
