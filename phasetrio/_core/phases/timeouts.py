"""Timeouts and intervals. `timer_queue.py` has the rules for their order.

A server may set, refresh and clear millions of timeouts, and each Python call adds a tenth to the
cost of one. So those three each write out their commonest case, marked "fast path", beside the
general code. A change to one needs the same change to the other. The tests run both.
"""

from __future__ import annotations

from contextvars import copy_context
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable
from ..base.clock import DURATIONS, Delay, Nanos, remember_duration, to_duration
from ..base.kinds import WorkKind
from ..base.safety import check_stack_room
from ..scheduling.current import scope_here
from ..scheduling.handle import NO_CONTEXT, CancelAwareCallback, Handle, start_handle
from .timer_queue import Timer, TimerQueue

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..promises.tasks import Task
    from ..scheduling.scope import ScopeState


Ts = TypeVarTuple("Ts")


@enable_ki_protection
def set_timeout(fn: Callable[[*Ts], object], delay: Delay = 0, *args: *Ts) -> Timeout:
    """Call ``fn(*args)`` once, no sooner than `delay` from now.

    The current scope waits for the timer, and cancels it if the scope is cancelled. An async `fn`
    runs as a task.

    `delay` is in seconds, or a `~datetime.timedelta`. It is rounded up to whole milliseconds, one
    at least. `math.inf` means never.
    """
    timer: Timeout = Timeout()
    timer._scope = scope = scope_here()
    timer._fn = fn
    timer._args = args
    timer._context = copy_context()
    timer._refd = True
    fast = scope.fast_thread == get_ident() and callable(fn)
    if not fast:
        check_callable(fn)
        if type(fn) is CancelAwareCallback:
            scope.check_can_schedule()
        else:
            scope.check_can_set_timeout()
    # A Decimal must be refused, but it can equal a float in the cache. So we check the type first.
    if type(delay) is float or type(delay) is int:
        duration = DURATIONS.get(delay) or remember_duration(delay)
    else:
        duration = to_duration(delay)
    timer._duration = duration
    if fast:
        timers = scope.queues[TimerQueue]
        start = timers.last_reading = timers.read_clock()
        if duration in timers.lists:  # The fast path of `_start`.
            timer_list = timer._next = timers.lists[duration]
            last = timer._previous = timer_list._previous
            last._next = timer_list._previous = timer
            timer._deadline = start + duration
            scope.handles[timer] = None
            scope.refs += 1
            return timer
        check_stack_room()
    timer._next = timer._previous = None
    return timer._start()


@enable_ki_protection
def set_interval(fn: Callable[[*Ts], object], delay: Delay, *args: *Ts) -> Timeout:
    """Call ``fn(*args)`` every `delay` seconds, until the timer or its scope is cancelled.

    Each delay counts from the start of the last call, so lateness adds up. For a fixed rate, use
    `phasetrio.timers.every`. If `fn` is async, a call is skipped while the last one is still
    running.
    """
    check_callable(fn)
    return start_handle(Interval, fn, args, to_duration(delay))


class Timeout(Timer):
    """A `Handle` for the timers phase. Made by `set_timeout` and `set_interval`."""

    __slots__ = ()
    _kind = WorkKind.TIMEOUT

    __init__ = object.__init__  # `set_timeout` fills the slots in, to save a call.

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        self._scope.notice_cancellation()
        return self._next is not None

    @property
    def deadline(self) -> float | None:
        """When the timer is due, by `trio.current_time`, or None if it is not active."""
        return self._scope.loop.clock.to_trio(self._deadline) if self.active else None

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start again, and free it and its arguments."""
        scope = self._scope
        if (
            scope.fast_thread == get_ident()
            and type(self._fn) is not CancelAwareCallback
            and (following := self._next) is not (previous := self._previous)  # Its list stays.
            and self._refd
            and scope.refs > 1
        ):
            following._previous, previous._next = previous, following  # The fast path of `cancel`.
            scope.refs -= 1
            del scope.handles[self]
            self._next = self._previous = self._fn = None
            self._args = ()
            self._context = NO_CONTEXT
        else:
            Handle.cancel(self)

    @enable_ki_protection
    def refresh(self, delay: Delay | None = None) -> Self:
        """Start the whole delay again, or a new one, from now.

        A timeout that has fired will fire again. A cancelled one stays cancelled.
        """
        scope = self._scope
        if delay is None and scope.fast_thread == get_ident():
            timers = scope.queues[TimerQueue]
            read_clock = timers.read_clock  # A local is quicker to call than an attribute.
            start = read_clock()
            if (following := self._next) is not None:  # The fast path of `_restart`.
                previous = following._previous = self._previous
                previous._next = following
                timer_list = self._next = timers.lists[self._duration]
                last = self._previous = timer_list._previous
                last._next = timer_list._previous = self
                self._deadline = start + self._duration
                timers.last_reading = start
                return self
        self._restart(self._duration if delay is None else to_duration(delay))
        return self

    def _restart(self, duration: Nanos) -> None:
        if self._fn is None:
            return
        scope = self._scope
        scope.check_can_schedule()
        if scope.stopped:
            return
        with scope.loop.crash_on_error:
            if self not in scope.handles:
                self._register()
            if duration != self._duration:
                self._withdraw()
                self._duration = duration
            self._enqueue()
            if scope.loop.tracks_origins:
                self._notify_observers()


class Interval(Timeout):
    __slots__ = ("_task",)
    _kind = WorkKind.INTERVAL

    def __init__(
        self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], duration: Nanos
    ) -> None:
        Handle.__init__(self, scope, fn, args)
        self._duration = duration
        self._next = self._previous = None
        self._task: Task[Any] | None = None

    @property
    def active(self) -> bool:
        return self._fn is not None

    def _is_due(self) -> bool:
        if not super()._is_due():
            return False
        if self._task is None or self._task._has_finished():
            return True
        self._enqueue()  # Its last run is still going, so skip this one.
        return False

    def _fire(self, fn: Callable[..., object]) -> None:
        timers = self._scope.queues[TimerQueue]
        start = timers.last_reading = timers.time.before_interval_runs(self, self._duration)
        self._unlink()
        self._task = self._call(self._context, fn, self._args)
        if self._fn is not None:
            timers.arm(self, start)
