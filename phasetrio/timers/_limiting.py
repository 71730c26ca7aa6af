"""`debounce` and `throttle`.

Calls that come close together are a *burst*, which lasts while the main timer is active. That
timer is ref'd only while a call is pending, so it never delays a scope's exit for nothing.

A caller may make its requests in a tight loop, as a progress bar does, and then no timer can fire.
So each request also reads the clock, and does the work of any timer that is overdue.
"""

from __future__ import annotations

import inspect
from abc import abstractmethod
from contextvars import copy_context
from functools import partial
from types import CoroutineType, GenericAlias
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeAlias, TypeVar, overload

import trio
from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine

    import typing_extensions

    from .._core import Delay, Promise, Timeout

    R_co = typing_extensions.TypeVar("R_co", covariant=True, default=Any)
else:
    R_co = TypeVar("R_co", covariant=True)

P = ParamSpec("P")
T = TypeVar("T")
Call: TypeAlias = "Callable[[], object]"


class Limited(Generic[P, R_co]):
    """A function whose calls are put off and merged. Made by `debounce` and `throttle`.

    It belongs to the scope that made it, whoever calls it. That scope waits for a
    pending call, and runs the function as a task if it is async. If the scope is cancelled,
    the call is made only by `flush`. A call after the scope has exited raises
    `~phasetrio.ScopeClosedError`.

    Its type arguments are the function's parameters and, optionally, what `flush` returns.
    """

    if not TYPE_CHECKING:  # Before Python 3.13, `Generic` knows of no optional argument.
        __class_getitem__ = classmethod(GenericAlias)

    def __init__(self, fn: Callable[P, object], wait: Delay, leading: bool, trailing: bool) -> None:
        _core.check_callable(fn)
        if not (leading or trailing):
            raise ValueError("with neither leading nor trailing, the function would never run")
        self._fn = fn
        self._wait = _core.to_seconds(wait)
        self._leading, self._trailing = leading, trailing
        self._scope = _core.current_scope()
        self._context = copy_context()
        self._timer: Timeout | None = None
        self._call: Call | None = None
        self._running = False
        self._result: Any = None

    def __repr__(self) -> str:
        return f"<Limited {_core.name_of(self._fn)}, {'pending' if self.pending else 'idle'}>"

    @enable_ki_protection
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Ask for a call. Of those that are merged, the last one's arguments are used."""
        self._scope.run(self._request, partial(self._fn, *args, **kwargs))

    @property
    def pending(self) -> bool:
        """Whether a call is waiting to be made."""
        if self._call is None or self._timer is None:
            return False
        return self._timer.active and not _core.is_in_cancelled_scope(self._timer)

    @enable_ki_protection
    def cancel(self) -> None:
        """Drop the pending call, if any, and end the burst."""
        _core.clear_timeout(self._timer)
        self._timer = self._call = None

    @enable_ki_protection
    def flush(self) -> R_co:
        """Make the pending call now, if there is one, even if the scope has been cancelled.

        Returns the result of the function's latest run. For an ``async def``, await that result,
        which also waits for a run that is under way. After a cancellation, await it inside a
        shield. It raises `~phasetrio.AbortError` if the latest run was itself cancelled.

        An ``async def`` normally gives a promise. But after a cancellation the caller may have no
        scope left to run it in. It then gives its coroutine, which runs only when awaited.
        """
        was_dropped = not self.pending
        if (call := self._end_burst()) is not None:
            if was_dropped:
                return self._invoke_as_caller(call)  # type: ignore[no-any-return]
            self._invoke(call)
        result: Any = self._result
        if result is None and inspect.iscoroutinefunction(self._fn):
            # The caller will await this, and a promise cannot be made with no loop.
            result = _core.Promise.resolve() if _core.live_loop() else trio.lowlevel.checkpoint()
        return result  # type: ignore[no-any-return]

    @abstractmethod
    def _request(self, call: Call) -> None:
        """Make `call`, hold it back, or drop it."""

    def _begin_burst(self, on_timer: Call) -> bool:
        """Return False if the scope has been cancelled."""
        self.cancel()
        self._timer = self._set_timer(on_timer, self._wait)
        return self._timer.active

    def _end_burst(self) -> Call | None:
        call = self._call
        self.cancel()
        return call

    def _hold(self, call: Call) -> None:
        if self._trailing and self._timer is not None:
            self._call = call
            self._timer.ref()

    def _take_held(self) -> Call | None:
        call, self._call = self._call, None
        assert self._timer is not None
        self._timer.unref()
        return call

    def _named(self, callback: Call) -> Call:
        """Give `callback` the function's name, for errors, traces and `Loop.handles`."""

        @enable_ki_protection
        def named() -> None:
            callback()

        named.__qualname__ = _core.name_of(self._fn)
        return named

    def _set_timer(self, callback: Call, delay: float) -> Timeout:
        return self._context.copy().run(_core.set_timeout, self._named(callback), delay).unref()

    def _is_due(self, timer: Timeout | None, *, by: _core.Nanos = 0) -> bool:
        """Whether `timer` is at least `by` late, to the nearest nanosecond."""
        # A slow function that calls itself would recurse, so nothing is due while it runs.
        if timer is None or self._running or (deadline := timer.deadline) is None:
            return False
        return (trio.current_time() - deadline) * _core.SECOND > by - 0.5

    def _invoke(self, call: Call) -> None:
        for observer in _core.observers_here():
            observer.calling(self._fn)
        self._result = None
        was_running, self._running = self._running, True
        try:
            self._result = self._context.copy().run(_call_or_spawn, call)
        finally:
            self._running = was_running

    def _invoke_as_caller(self, call: Call) -> Any:
        """Our own scope has been cancelled, so make the call in the caller's."""
        self._result = None
        result = _call_unprotected(call)
        if isinstance(result, CoroutineType):
            if not _core.can_start_task():
                return result  # A task would be cancelled at once, so the caller must await this.
            result = _core.Promise.resolve(result)
        self._result = result
        return result

    def _invoke_for_timer(self, call: Call) -> None:
        """Do an overdue timer's work. An error goes to the scope, since the caller didn't ask."""
        try:
            self._invoke(call)
        except Exception as error:
            _core.next_tick(self._named(partial(_raise, error)))


def _raise(error: Exception) -> None:
    raise error


def _is_active(timer: Timeout | None) -> bool:
    return timer is not None and timer.active


@disable_ki_protection
def _call_unprotected(call: Call) -> object:
    return call()


def _call_or_spawn(call: Call) -> object:
    result = _call_unprotected(call)
    return _core.Promise.resolve(result) if isinstance(result, CoroutineType) else result


class _Debounced(Limited[P, Any]):
    def __init__(
        self,
        fn: Callable[P, object],
        wait: Delay,
        leading: bool,
        trailing: bool,
        max_wait: Delay | None,
    ) -> None:
        super().__init__(fn, wait, leading, trailing)
        self._max_wait = None if max_wait is None else _core.to_seconds(max_wait)
        self._max_timer: Timeout | None = None

    @enable_ki_protection
    def cancel(self) -> None:
        super().cancel()
        _core.clear_timeout(self._max_timer)

    def _request(self, call: Call) -> None:
        # A request at the very deadline is still in time to prolong the burst.
        if self._is_due(self._timer, by=1) and (overdue := self._end_burst()) is not None:
            self._invoke_for_timer(overdue)
        if self._timer is not None and self._timer.active:
            self._timer.refresh()
            self._prolong_burst(call)
        elif self._begin_burst(self._on_silence):
            self._restart_max_wait()
            if self._leading:
                self._invoke(call)
            else:
                self._hold(call)
        else:
            self._hold(call)  # For `flush`.

    def _prolong_burst(self, call: Call) -> None:
        max_wait_is_over = self._max_wait is not None and (
            not _is_active(self._max_timer) or self._is_due(self._max_timer)
        )
        if not max_wait_is_over:
            self._hold(call)
            return
        self._restart_max_wait()
        if not self._trailing:
            self._invoke(call)
        elif self._take_held() is not None:
            self._invoke_for_timer(call)
        else:
            self._hold(call)

    def _restart_max_wait(self) -> None:
        if self._max_wait is not None:
            _core.clear_timeout(self._max_timer)
            self._max_timer = self._set_timer(self._on_max_wait, self._max_wait)

    def _on_silence(self) -> None:
        _core.clear_timeout(self._max_timer)
        if (call := self._take_held()) is not None:
            self._invoke(call)

    def _on_max_wait(self) -> None:
        if (call := self._take_held()) is not None and self._max_timer is not None:
            self._max_timer.refresh()
            self._invoke(call)


class _Throttled(Limited[P, Any]):
    def _request(self, call: Call) -> None:
        if _is_active(self._timer) and not self._is_due(self._timer):
            self._hold(call)
            return
        overdue = self.pending
        if not self._begin_burst(self._on_period):
            self._hold(call)  # For `flush`.
        elif self._leading:
            self._invoke(call)
        elif overdue:
            self._invoke_for_timer(call)
        else:
            self._hold(call)

    def _on_period(self) -> None:
        if (call := self._take_held()) is not None and self._timer is not None:
            self._timer.refresh()  # A trailing call begins a period of its own.
            self._invoke(call)


@overload
def debounce(
    fn: Callable[P, Coroutine[Any, Any, T]],
    wait: Delay,
    *,
    leading: bool = ...,
    trailing: bool = ...,
    max_wait: Delay | None = ...,
) -> Limited[P, Promise[T | None]]: ...
@overload
def debounce(
    fn: Callable[P, T],
    wait: Delay,
    *,
    leading: bool = ...,
    trailing: bool = ...,
    max_wait: Delay | None = ...,
) -> Limited[P, T | None]: ...
def debounce(
    fn: Callable[P, object],
    wait: Delay,
    *,
    leading: bool = False,
    trailing: bool = True,
    max_wait: Delay | None = None,
) -> Limited[P, Any]:
    """Return a function that calls `fn` only once you have not called it for `wait` seconds.

    Its timer belongs to the current scope, so cancelling that scope drops a pending call. To keep
    it at shutdown, call `Limited.flush` in a ``finally`` block.

    Args:
        fn: What to call. It gets the arguments of the latest call.
        wait: The seconds without a call that end a burst of calls.
        leading: Make a burst's first call at once.
        trailing: At the end of a burst, make the last call that was held back.
        max_wait: During a burst that goes on, make a call this often.
    """
    return _Debounced(fn, wait, leading, trailing, max_wait)


@overload
def throttle(
    fn: Callable[P, Coroutine[Any, Any, T]],
    wait: Delay,
    *,
    leading: bool = ...,
    trailing: bool = ...,
) -> Limited[P, Promise[T | None]]: ...
@overload
def throttle(
    fn: Callable[P, T], wait: Delay, *, leading: bool = ..., trailing: bool = ...
) -> Limited[P, T | None]: ...
def throttle(
    fn: Callable[P, object], wait: Delay, *, leading: bool = True, trailing: bool = True
) -> Limited[P, Any]:
    """Return a function that calls `fn` at most once in each `wait` seconds.

    Args:
        fn: What to call.
        wait: The least time between calls.
        leading: Make a call at once if none has been made in the last `wait`.
        trailing: At the end of each `wait`, make the last call that was held back.
    """
    return _Throttled(fn, wait, leading, trailing)
