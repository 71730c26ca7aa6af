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
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self

from trio.lowlevel import enable_ki_protection

from ._handles import Handle, announce
from ._time import MILLISECOND, NEVER, SECOND, Delay, Nanos, to_duration

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ._engine import Engine
    from ._owner import Owner
    from ._tasks import Task

# This many emptied lists may linger in the heap before it is rebuilt without them.
_LITTER = 256


class Timeout(Handle):
    """A callback for the timers phase. Made by `set_timeout` and `set_interval`."""

    __slots__ = ("_deadline", "_duration", "_next", "_previous")
    _kind = "timeout"

    # Links in a ring that passes through the timer's list. None while not armed.
    _next: Any
    _previous: Any
    _deadline: Nanos

    def __init__(
        self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], duration: Nanos
    ) -> None:
        Handle.__init__(self, owner, fn, args)
        self._duration = duration
        self._next = None
        owner.engine.timers.arm(self)

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._next is not None

    @property
    def deadline(self) -> float | None:
        """When the timer is due, by `trio.current_time`, or None if it is not active."""
        return self._deadline / SECOND if self.active else None

    @enable_ki_protection
    def refresh(self, delay: Delay | None = None) -> Self:
        """Start the whole delay again, or a new one, from now.

        A timeout that has fired will fire again. A cancelled one stays cancelled.
        """
        owner = self._owner
        duration = self._duration if delay is None else to_duration(delay)
        if owner.fast_thread == get_ident() and self._next is not None and delay is None:
            owner.engine.timers.arm(self)
        elif self._fn is not None:
            self._restart(duration)
        return self

    def _restart(self, duration: Nanos) -> None:
        owner = self._owner
        owner.admit()
        if owner.stopped:
            return
        if self not in owner.handles:
            owner.handles[self] = None
            owner.refs += self._refd
        if duration != self._duration:
            self._withdraw()
            self._duration = duration
        owner.engine.timers.arm(self)
        announce(self)

    def _withdraw(self) -> None:
        self._owner.engine.timers.disarm(self)

    def _is_due(self) -> bool:
        return self._next is not None and self._deadline <= self._owner.engine.timers.phase_time

    def _fire(self, fn: Callable[..., object]) -> None:
        _unlink(self)
        self._call(self._context, fn, self._args)
        # The function stays, for `refresh`.
        if self._next is None and self._fn is not None:
            self._owner.release(self)


class Interval(Timeout):
    __slots__ = ("_task",)
    _kind = "interval"

    def __init__(
        self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], duration: Nanos
    ) -> None:
        super().__init__(owner, fn, args, duration)
        self._task: Task[Any] | None = None

    @property
    def active(self) -> bool:
        return self._fn is not None

    def _is_due(self) -> bool:
        if not super()._is_due():
            return False
        if self._task is None or self._task._has_finished():
            return True
        self._owner.engine.timers.arm(self)  # Runs never overlap: skip this one.
        return False

    def _fire(self, fn: Callable[..., object]) -> None:
        timers = self._owner.engine.timers
        start = timers.period_start(self)
        _unlink(self)
        self._task = self._call(self._context, fn, self._args)
        if self._fn is not None:
            timers.arm(self, start)


def _unlink(timer: Timeout) -> None:
    timer._previous._next = timer._next
    timer._next._previous = timer._previous
    timer._next = timer._previous = None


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
        self._seconds = engine.seconds
        self._lists: dict[Nanos, TimerList] = {}
        self._heap: list[tuple[Nanos, int, TimerList]] = []
        self._serial = 0
        self._litter = 0
        self._next_expiry = NEVER
        self._last_reading: Nanos = 0
        self.phase_time: Nanos = 0
        self.alarm = NEVER

    def now(self) -> Nanos:
        return round(self._seconds() * SECOND)

    def alarm_has_rung(self) -> bool:
        return self.alarm is not NEVER and self.alarm <= self.now()

    def period_start(self, interval: Interval) -> Nanos:
        self._last_reading = self.now()
        return self._last_reading

    def arm(self, timer: Timeout, start: Nanos | None = None) -> None:
        """Put a timer at the end of its list, whether or not it was armed."""
        if start is None:
            start = self._last_reading = round(self._seconds() * SECOND)
        following = timer._next
        if following is not None:
            previous = following._previous = timer._previous
            previous._next = following
        duration = timer._duration
        deadline = timer._deadline = start + duration
        ring = timer._next = self._lists.get(duration)
        if ring is not None:
            last = timer._previous = ring._previous
            last._next = ring._previous = timer
            return
        ring = timer._next = timer._previous = self._lists[duration] = TimerList(duration)
        ring._next = ring._previous = timer
        self._serial += 1
        heappush(self._heap, (deadline, self._serial, ring))
        if deadline < self._next_expiry:
            self.alarm = self._next_expiry = deadline
            self._engine.wake()

    def disarm(self, timer: Timeout) -> None:
        following = timer._next
        if following is None:  # It is running.
            ring = self._lists.get(timer._duration)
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
        del self._lists[ring.duration]
        ring._next = ring._previous = None

    def _sweep(self) -> None:
        for _, _, ring in self._heap:
            if ring._next is ring:
                self._remove(ring)
        self._heap[:] = [entry for entry in self._heap if entry[2]._next is not None]
        heapify(self._heap)
        self._litter = 0

    def due(self) -> Iterator[Timeout | None]:
        """One timers phase. The caller drains before each item; None is only that drain."""
        heap = self._heap
        now = self.phase_time = self._last_reading = self.now()
        self._engine.meter.note_delay((now - self.alarm) / SECOND)
        self._next_expiry = NEVER
        while heap and (heap[0][2]._next is None or heap[0][0] <= now):
            ring = heappop(heap)[2]
            if ring._next is None:
                continue
            yield None
            while (timer := ring._next) is not None:
                if timer is ring:
                    self._remove(ring)
                elif timer._deadline <= now:
                    yield timer
                else:
                    self._serial += 1
                    heappush(heap, (timer._deadline, self._serial, ring))
                    break
        self._set_alarm()

    def _set_alarm(self) -> None:
        if self._heap:
            expiry = self._next_expiry = self._heap[0][0]
            overdue = expiry <= self._last_reading
            self.alarm = self._last_reading + MILLISECOND if overdue else expiry
        else:
            self.alarm = self._next_expiry

    def last_deadline_by(self, limit: Nanos) -> Nanos:
        """The latest deadline that is no later than `limit`, or minus infinity."""
        latest = -NEVER
        for ring in self._lists.values():
            timer = ring._next
            while timer is not ring and timer._deadline <= limit:
                latest = max(latest, timer._deadline)
                timer = timer._next
        return latest
