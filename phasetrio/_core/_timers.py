"""Timers, kept as Node keeps them, since the order depends on it.

1. There is one first-in, first-out list per duration. Lists are ordered by expiry,
   then by when they were made or last put back. Clearing a ref'd timer that leaves
   its list empty removes the list; no other clear changes a list's place.
2. A timers phase reads the clock once. The first due list runs all its due timers,
   then is put back with its new head's deadline, or removed.
3. A timer's drain comes just before the next timer starts, or at the end of the
   phase: so after its list has been put back.
4. An interval re-arms after its callback, from the time just before it.
5. The loop has one alarm, and a timers phase runs only once it has rung. A new list
   that expires before the others brings it forward; clearing never moves it.
"""

from __future__ import annotations

from heapq import heapify, heappop, heappush
from typing import TYPE_CHECKING, Any

from ._time import MILLISECOND, NEVER, SECOND, Nanos
from ._timeouts import Interval, Timeout
from ._token import Phase

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._engine import Engine

# This many emptied lists may linger in the heap before it is rebuilt without them.
_LITTER = 256


class TimerList:
    """The timers of one duration: a ring, in which `_next` is the oldest."""

    __slots__ = ("_next", "_previous", "duration")

    _next: Any
    _previous: Any

    def __init__(self, duration: Nanos) -> None:
        self.duration = duration


class Timers:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self.read_clock = engine.clock.now
        self.lists: dict[Nanos, TimerList] = {}
        self._heap: list[tuple[Nanos, int, TimerList]] = []
        self._serial = 0
        self._litter = 0
        self._next_expiry = NEVER
        self.last_reading: Nanos = 0
        self.phase_time: Nanos = 0
        self.alarm = NEVER

    def now(self) -> Nanos:
        return self.read_clock()

    def alarm_has_rung(self) -> bool:
        return self.alarm is not NEVER and self.alarm <= self.now()

    def period_start(self, interval: Interval) -> Nanos:
        self.last_reading = self.now()
        return self.last_reading

    def arm(self, timer: Timeout, start: Nanos | None = None) -> None:
        """Put a timer at the end of its list, whether or not it was armed."""
        if start is None:
            start = self.last_reading = self.read_clock()
        following = timer._next
        if following is not None:
            previous = following._previous = timer._previous
            previous._next = following
        duration = timer._duration
        deadline = timer._deadline = start + duration
        ring = timer._next = self.lists.get(duration)
        if ring is not None:
            last = timer._previous = ring._previous
            last._next = ring._previous = timer
            return
        ring = timer._next = timer._previous = self.lists[duration] = TimerList(duration)
        ring._next = ring._previous = timer
        self._serial += 1
        heappush(self._heap, (deadline, self._serial, ring))
        if deadline < self._next_expiry:
            self.alarm = self._next_expiry = deadline
            self._engine.wake()

    def disarm(self, timer: Timeout) -> None:
        following = timer._next
        if following is None:  # It is running.
            ring = self.lists.get(timer._duration)
            if ring is None or ring._next is not ring:
                return
        else:
            ring = following._previous = timer._previous
            ring._next = following
            timer._next = timer._previous = None
            if ring is not following:
                return
        if timer._refd:
            self._remove(ring)
            if self._heap and self._heap[-1][2] is ring:
                self._heap.pop()
                return
        self._litter += 1
        if self._litter > _LITTER + len(self._heap) // 2:
            self._sweep()

    def _remove(self, ring: TimerList) -> None:
        del self.lists[ring.duration]
        ring._next = ring._previous = None

    def _sweep(self) -> None:
        for _, _, ring in self._heap:
            if ring._next is ring:
                self._remove(ring)
        self._heap[:] = [entry for entry in self._heap if entry[2]._next is not None]
        heapify(self._heap)
        self._litter = 0

    def due(self) -> Iterator[Timeout | None]:
        """One timers phase: run the timeouts that need no care, and yield the rest.

        The engine drains before each item, and None asks for only that.
        """
        engine, heap = self._engine, self._heap
        drain, stopwatch = engine.drain, engine.clock.stopwatch
        served = 0
        now = self.phase_time = self.last_reading = self.now()
        engine.meter.note_delay((now - self.alarm) / SECOND)
        self._next_expiry = NEVER
        while heap and (heap[0][2]._next is None or heap[0][0] <= now):
            ring = heappop(heap)[2]
            if ring._next is None:
                continue
            yield None
            while (timer := ring._next) is not None:
                if timer is ring:
                    self._remove(ring)
                elif timer._deadline > now:
                    self._serial += 1
                    heappush(heap, (timer._deadline, self._serial, ring))
                    break
                elif (
                    type(timer) is Timeout
                    and not drain.busy
                    and timer._owner.gate._is_owned()
                    and stopwatch() < engine.turn_ends
                ):
                    served += 1
                    timer._fire(timer._fn)
                else:
                    yield timer
        self._set_alarm()
        engine.meter.callbacks[Phase.TIMERS] += served

    def _set_alarm(self) -> None:
        if self._heap:
            expiry = self._next_expiry = self._heap[0][0]
            overdue = expiry <= self.last_reading
            self.alarm = self.last_reading + MILLISECOND if overdue else expiry
        else:
            self.alarm = self._next_expiry

    def last_deadline_by(self, limit: Nanos) -> Nanos:
        """The latest deadline that is no later than `limit`, or minus infinity."""
        latest = -NEVER
        for ring in self.lists.values():
            timer = ring._next
            while timer is not ring and timer._deadline <= limit:
                latest = max(latest, timer._deadline)
                timer = timer._next
        return latest
