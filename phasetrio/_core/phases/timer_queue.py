"""The timers phase's queue.

The obvious queue is a heap of deadlines. But Node groups timers by duration, and a loop that is
running late shows the difference. Say that A (100 ms) is due at 100, B (50 ms) at 120 and C
(100 ms) at 170, and the loop is blocked until 200. A heap runs A, B, C, and Node runs A, C, B.
So we keep timers as Node does:

1. There is one first-in, first-out list per duration. Lists are ordered by expiry,
   then by when they were made or last put back. Clearing a ref'd timer that leaves
   its list empty removes the list; no other clear changes a list's place.
2. A timers phase reads the clock once. The first due list runs all its due timers,
   then is put back with its new head's deadline, or removed.
3. A timer's drain comes just before the next timer starts, or at the end of the
   phase: so after its list has been put back.
4. An interval re-arms after its callback, from the time just before it.
5. The loop has one alarm, and a timers phase runs only once that is due. A new list
   that expires before the others brings it forward; clearing never moves it.

A finalizer can set a timer during any call, and so change a list under us. So no call comes
between looking at a list and changing its links.
"""

from __future__ import annotations

from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from ..base.calling import call
from ..base.clock import MILLISECOND, NEVER, SECOND, Nanos
from ..base.kinds import Phase, WorkKind
from ..scheduling.drain import IN_PHASE
from ..scheduling.handle import Handle

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from ..base.clock import Clock, Nanos
    from ..scheduling.loop_state import LoopState


# Removing an entry from a heap is slow. So emptied lists stay until there are this many, and the
# heap is then rebuilt without them.
_MAX_EMPTY_LISTS = 256


class Timer(Handle):
    """A node of a circular, doubly linked list, so that clearing it takes constant time."""

    __slots__ = ("_deadline", "_duration", "_next", "_previous")

    _next: Any  # None while not armed.
    _previous: Any
    _deadline: Nanos
    _duration: Nanos

    def _delay(self) -> float:
        return self._duration / SECOND

    def _enqueue(self) -> None:
        self._scope.queues[TimerQueue].arm(self)

    def _withdraw(self) -> None:
        self._scope.queues[TimerQueue].disarm(self)

    def _is_due(self) -> bool:
        return (
            self._next is not None and self._deadline <= self._scope.queues[TimerQueue].phase_time
        )

    def _unlink(self) -> None:
        following, previous = self._next, self._previous
        if following is not None:
            following._previous, previous._next = previous, following
            self._next = self._previous = None

    def _fire(self, fn: Callable[..., object]) -> None:
        self._unlink()
        self._call(self._context, fn, self._args)
        if self._next is None:  # The function stays, for `refresh`.
            self._release()


class TimerList:
    """The head node for one duration. `_next` is the oldest timer, or None once it is removed."""

    __slots__ = ("_next", "_previous", "duration")

    def __init__(self, duration: Nanos) -> None:
        self.duration = duration
        self._next: Any = self
        self._previous: Any = self

    def __iter__(self) -> Iterator[Timer]:
        timer = self._next
        while timer is not None and timer is not self:
            yield timer
            timer = timer._next

    @property
    def is_removed(self) -> bool:
        return self._next is None

    def span(self) -> tuple[Nanos, Nanos] | None:
        """The deadlines of the first timer and the last, if there are any."""
        if self._next is None or self._next is self:
            return None
        return self._next._deadline, self._previous._deadline


class TimeBase:
    """Reads the loop's clock.

    The order of timers can depend on how long the code between two readings took. The explorer
    tries those orders with a subclass that moves the clock first. So each such reading has a
    method of its own. Fast paths bypass them, but an observed loop takes no fast path.
    """

    def __init__(self, clock: Clock) -> None:
        self._read_clock = clock.now

    def now(self) -> Nanos:
        return self._read_clock()

    def before_timers_phase(self) -> Nanos:
        """Read once in each iteration while the alarm is set, to see whether it is due."""
        return self._read_clock()

    def before_interval_runs(self, interval: Handle, duration: Nanos) -> Nanos:
        """The start of its next period."""
        return self._read_clock()

    def before_arming(self, timer: Handle, duration: Nanos, start: Nanos | None) -> Nanos:
        """The start of its delay. An interval's has been read already, and is `start`."""
        return self._read_clock() if start is None else start

    def after_arming(self) -> None:
        pass


class TimerQueue:
    def __init__(self, loop: LoopState) -> None:
        self.loop = loop
        self._drain = loop.drain
        self.lists: dict[Nanos, TimerList] = {}
        self.heap: list[tuple[Nanos, int, TimerList]] = []
        self.alarm = NEVER
        self.last_reading: Nanos = 0
        self.phase_time: Nanos = 0
        self._next_expiry = NEVER
        self._serial = 0
        self._empty_lists = 0
        self.read_clock = self.loop.clock.now  # For the fast paths.
        self.time = TimeBase(loop.clock)

    def alarm_is_due(self) -> bool:
        return self.alarm is not NEVER and self.time.before_timers_phase() >= self.alarm

    def arm(self, timer: Timer, start: Nanos | None = None) -> None:
        """Put a timer at the end of its list, whether or not it was armed."""
        duration, lists = timer._duration, self.lists
        began = self.time.before_arming(timer, duration, start)
        if start is None:
            self.last_reading = began
        deadline = began + duration
        timer._unlink()
        new = None if duration in lists else TimerList(duration)
        if timer._fn is not None and timer._next is None:
            if new is not None and duration not in lists:
                lists[duration] = new
            timer_list = timer._next = lists[duration]
            last = timer._previous = timer_list._previous
            last._next = timer_list._previous = timer
            timer._deadline = deadline
            if timer_list is new:
                self._push(deadline, timer_list)
                if deadline < self._next_expiry:
                    self.alarm = self._next_expiry = deadline
                    self.loop.wake()
        self.time.after_arming()

    def _push(self, expiry: Nanos, timer_list: TimerList) -> None:
        self._serial += 1
        heappush(self.heap, (expiry, self._serial, timer_list))

    def disarm(self, timer: Timer) -> None:
        timer._unlink()
        timer_list = self.lists.get(timer._duration)
        if timer_list is None or timer_list._next is not timer_list:
            return
        if timer._refd:
            self._remove_if_empty(timer_list)
            if self.heap and self.heap[-1][2] is timer_list and timer_list._next is None:
                del self.heap[-1]
                return
        self._empty_lists += 1
        if self._empty_lists > _MAX_EMPTY_LISTS + len(self.heap) // 2:
            self._sweep()

    def _remove_if_empty(self, timer_list: TimerList) -> None:
        if timer_list._next is timer_list:
            del self.lists[timer_list.duration]
            timer_list._next = timer_list._previous = None

    def _sweep(self) -> None:
        self._empty_lists = 0
        entries, self.heap = self.heap, []
        for entry in entries:
            self._remove_if_empty(entry[2])
            if not entry[2].is_removed:
                heappush(self.heap, entry)

    def take(self) -> Iterator[Timer | None]:
        """One timers phase. The loop drains before each item, and None asks for only that."""
        now = self.phase_time = self.last_reading = self.time.now()
        self.loop.meter.note_delay((now - self.alarm) / SECOND)
        self._next_expiry = NEVER
        while self.heap and (self.heap[0][2].is_removed or self.heap[0][0] <= now):
            timer_list = heappop(self.heap)[2]
            if timer_list.is_removed:
                continue
            yield None
            while not timer_list.is_removed:
                self._run_fast(timer_list, now)
                timer = timer_list._next
                if timer is timer_list or timer is None:
                    self._remove_if_empty(timer_list)
                elif timer._deadline > now:
                    self._push(timer._deadline, timer_list)
                    break
                else:
                    yield timer
        self._set_alarm()

    def _run_fast(self, timer_list: TimerList, now: Nanos) -> None:
        """The fast path of yielding each timer for `Timer._fire`, while none needs more checks."""
        loop, drain, timeout = self.loop, self._drain, WorkKind.TIMEOUT
        stopwatch, slice_ends = loop.clock.stopwatch, loop.slice_ends
        served = 0
        while stopwatch() < slice_ends:
            timer = timer_list._next
            if timer is timer_list or timer is None or timer._kind is not timeout:
                break
            scope = timer._scope
            if drain.state is not IN_PHASE or scope.fast_thread is None or timer._deadline > now:
                break
            timer_list._next = following = timer._next
            following._previous = timer_list
            timer._next = timer._previous = None
            served += 1
            fn, context = timer._fn, timer._context
            try:
                result = call(context, fn, timer._args)
            except BaseException as error:
                scope.report(error, timer._error_notes(fn))
            else:
                if result is not None:
                    scope.spawn_if_async(result, context, timer)
            if timer._next is None and timer._fn is not None:
                del scope.handles[timer]
                if scope.refs > 1:
                    scope.refs -= timer._refd
                else:
                    scope.drop_ref(timer._refd)
        loop.meter.callbacks[Phase.TIMERS] += served

    def _set_alarm(self) -> None:
        if self.heap:
            expiry = self._next_expiry = self.heap[0][0]
            overdue = expiry <= self.last_reading
            self.alarm = self.last_reading + MILLISECOND if overdue else expiry
        else:
            self.alarm = self._next_expiry

    def last_deadline_by(self, limit: Nanos) -> Nanos:
        """The latest deadline that is no later than `limit`, or minus infinity."""
        latest = -NEVER
        for timer_list in list(self.lists.values()):
            for timer in timer_list:
                if timer._deadline > limit:
                    break
                latest = max(latest, timer._deadline)
        return latest
