"""Timeouts and intervals. `_timers` keeps the lists that they wait in.

Setting, clearing and firing a timeout each write out their commonest case, since
timeouts come by the million and a Python call is a tenth of what one costs.
"""

from __future__ import annotations

from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Self, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ._current import call, check_callable, unchecked_owner
from ._handles import NO_CONTEXT, Handle, announce, start_carefully, vetted
from ._observing import blame
from ._settler import Settler
from ._time import DURATIONS, Delay, Nanos, to_duration

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner
    from ._tasks import Task

Ts = TypeVarTuple("Ts")


@enable_ki_protection
def set_timeout(fn: Callable[[*Ts], object], delay: Delay = 0, *args: *Ts) -> Timeout:
    """Call ``fn(*args)`` in a timers phase, no sooner than `delay` from now.

    `delay` is in seconds, or a `~datetime.timedelta`. It is rounded up to whole
    milliseconds, one at least. `math.inf` means never.
    """
    owner = unchecked_owner()
    fast = owner.gate._is_owned() and callable(fn)
    if not fast:
        check_callable(fn)
        owner.admit()
    try:
        duration = DURATIONS[delay]
    except TypeError:  # Perhaps only "unhashable": let it say what is really wrong.
        duration = to_duration(delay)
    timer: Timeout = Timeout()
    timer._duration = duration
    timer._owner = owner
    timer._fn = fn
    timer._args = args
    timer._context = copy_context()
    timer._refd = True
    owner.handles[timer] = None
    owner.refs += 1
    timers = owner.engine.timers
    ring = timers.lists.get(duration)
    if ring is None or not fast:
        timer._next = None
        timers.arm(timer)
        return timer if fast else vetted(timer)
    start = timers.last_reading = timers.read_clock()
    timer._deadline = start + duration
    timer._next = ring
    last = timer._previous = ring._previous
    last._next = ring._previous = timer
    return timer


@enable_ki_protection
def set_interval(fn: Callable[[*Ts], object], delay: Delay, *args: *Ts) -> Timeout:
    """Call ``fn(*args)`` every `delay`, counted from the start of the last call.

    An interval never catches up. If `fn` is async, a run is skipped while the task
    of the last one lives.
    """
    check_callable(fn)
    return start_carefully(Interval, unchecked_owner(), fn, args, to_duration(delay))


class Timeout(Handle):
    """A callback for the timers phase. Made by `set_timeout` and `set_interval`."""

    __slots__ = ("_deadline", "_duration", "_next", "_previous")
    _kind = "timeout"

    # Links in a ring that passes through the timer's list. None while not armed.
    _next: Any
    _previous: Any
    _deadline: Nanos

    _duration: Nanos

    __init__ = object.__init__  # `set_timeout` fills the slots in, to save a call.

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._next is not None

    @property
    def deadline(self) -> float | None:
        """When the timer is due, by `trio.current_time`, or None if it is not active."""
        return self._owner.engine.clock.to_trio(self._deadline) if self.active else None

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start again, and free it and its arguments."""
        owner, following = self._owner, self._next
        if (
            following is None
            or following is self._previous  # The last of its list.
            or not (self._refd and owner.refs > 1 and owner.gate._is_owned())
            or type(self._fn) is Settler
        ):
            Handle.cancel(self)
            return
        previous = following._previous = self._previous
        previous._next = following
        self._next = self._previous = self._fn = None
        self._args = ()
        self._context = NO_CONTEXT
        owner.refs -= 1
        del owner.handles[self]

    @enable_ki_protection
    def refresh(self, delay: Delay | None = None) -> Self:
        """Start the whole delay again, or a new one, from now.

        A timeout that has fired will fire again. A cancelled one stays cancelled.
        """
        owner = self._owner
        if delay is None and self._next is not None and owner.gate._is_owned():
            owner.engine.timers.arm(self)
        else:
            self._restart(self._duration if delay is None else to_duration(delay))
        return self

    def _restart(self, duration: Nanos) -> None:
        if self._fn is None:
            return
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
        previous = self._next._previous = self._previous
        previous._next = self._next
        self._next = self._previous = None
        owner, context = self._owner, self._context
        try:
            result = call(context, fn, self._args)
        except BaseException as error:
            owner.report(error, blame(self, fn))
        else:
            if result is not None:
                owner.adopt(result, context, self)
        # The function stays, for `refresh`.
        if self._next is not None or self._fn is None:
            return
        if self._refd and owner.refs > 1:
            owner.refs -= 1
            del owner.handles[self]
        else:
            owner.release(self)


class Interval(Timeout):
    __slots__ = ("_task",)
    _kind = "interval"

    def __init__(
        self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], duration: Nanos
    ) -> None:
        Handle.__init__(self, owner, fn, args)
        self._duration = duration
        self._next = None
        self._task: Task[Any] | None = None
        owner.engine.timers.arm(self)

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
        previous = self._next._previous = self._previous
        previous._next = self._next
        self._next = self._previous = None
        self._task = self._call(self._context, fn, self._args)
        if self._fn is not None:
            timers.arm(self, start)
