"""`debounce` and `throttle`.

A *burst* lasts while the main timer is active. That timer is ref'd only while a call
is pending, so a mere cooling-off period never delays a scope's exit.
"""

from __future__ import annotations

import inspect
from contextvars import copy_context
from functools import partial
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, ParamSpec

from trio.lowlevel import disable_ki_protection, enable_ki_protection

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._core import Delay, Timeout

P = ParamSpec("P")


class Limited(Generic[P]):
    """A function whose calls are put off and merged. Made by `debounce` and `throttle`.

    It belongs to the scope that made it, whoever calls it. That scope waits for a
    pending call, drops it if cancelled, and runs the function as a task if it is async.
    A call after the scope has exited raises `~phasetrio.ScopeClosedError`.
    """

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
        self._call: Callable[[], object] | None = None
        self._result: object = None

    def __repr__(self) -> str:
        return f"<Limited {_core.name_of(self._fn)}, {'pending' if self.pending else 'idle'}>"

    @enable_ki_protection
    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Ask for a call. Of those that are merged, the last one's arguments are used."""
        self._scope.run(self._request, partial(self._fn, *args, **kwargs))

    @property
    def pending(self) -> bool:
        """Whether a call is waiting to be made."""
        return self._call is not None and _is_active(self._timer)

    @enable_ki_protection
    def cancel(self) -> None:
        """Drop the pending call, if any, and end the burst."""
        _core.clear_timeout(self._timer)
        self._timer = self._call = None

    @enable_ki_protection
    def flush(self) -> Any:
        """Make the pending call now, if any, and end the burst.

        Returns the result of the function's latest run. For an ``async def`` that is
        always a promise, so ``await d.flush()`` also waits for a run that is under way.
        """
        call = self._call if self.pending else None
        self.cancel()
        if call is not None:
            self._invoke(call)
        if self._result is None and inspect.iscoroutinefunction(self._fn):
            return _core.Promise.resolve()
        return self._result

    def _request(self, call: Callable[[], object]) -> None:
        begins_burst = not _is_active(self._timer)
        if begins_burst:
            self.cancel()
            self._timer = self._set_timer(self._on_timer, self._wait)
        assert self._timer is not None
        if not self._timer.active:  # The scope has been cancelled.
            return
        self._prolong(begins_burst)
        if begins_burst and self._leading:
            self._invoke(call)
        elif self._trailing:
            self._call = call
            self._timer.ref()

    def _set_timer(self, fn: Callable[[], None], delay: float) -> Timeout:
        @enable_ki_protection
        def fire() -> None:
            fn()

        fire.__qualname__ = _core.name_of(self._fn)  # For errors, traces and `Loop.handles`.
        return self._context.copy().run(_core.set_timeout, fire, delay).unref()

    def _invoke_pending(self) -> None:
        call, self._call = self._call, None
        if self._timer is not None:
            self._timer.unref()
        if call is not None:
            self._invoke(call)

    def _invoke(self, call: Callable[[], object]) -> None:
        self._result = None
        self._result = self._context.copy().run(_call_or_spawn, call)

    def _prolong(self, begins_burst: bool) -> None:
        """Hear of a request."""

    def _on_timer(self) -> None:
        raise NotImplementedError


def _is_active(timer: Timeout | None) -> bool:
    return timer is not None and timer.active


@disable_ki_protection
def _call_or_spawn(call: Callable[[], object]) -> object:
    result = call()
    return _core.Promise.resolve(result) if isinstance(result, CoroutineType) else result


class _Debounced(Limited[P]):
    _max_wait: float | None = None
    _max_timer: Timeout | None = None

    @enable_ki_protection
    def cancel(self) -> None:
        super().cancel()
        _core.clear_timeout(self._max_timer)

    def _prolong(self, begins_burst: bool) -> None:
        if self._timer is not None and not begins_burst:
            self._timer.refresh()
        if self._max_wait is not None and not _is_active(self._max_timer):
            self._max_timer = self._set_timer(self._on_max_wait, self._max_wait)

    def _on_timer(self) -> None:
        _core.clear_timeout(self._max_timer)
        self._invoke_pending()

    def _on_max_wait(self) -> None:
        if self._max_timer is not None and self._call is not None:
            self._max_timer.refresh()
            self._invoke_pending()


class _Throttled(Limited[P]):
    def _on_timer(self) -> None:
        if self._timer is not None and self._call is not None:
            self._timer.refresh()  # A trailing call begins a period of its own.
            self._invoke_pending()


def debounce(
    fn: Callable[P, object], wait: Delay, *, leading: bool = False, max_wait: Delay | None = None
) -> Limited[P]:
    """Put off calls to `fn` until none has been asked for in `wait`.

    Args:
        fn: What to call.
        wait: How long a silence ends a burst.
        leading: Make a burst's first call at once. The call at its end is then made
            only if another was asked for.
        max_wait: During a burst that goes on, make a call this often.
    """
    debounced = _Debounced(fn, wait, leading, trailing=True)
    debounced._max_wait = None if max_wait is None else _core.to_seconds(max_wait)
    return debounced


def throttle(
    fn: Callable[P, object], wait: Delay, *, leading: bool = True, trailing: bool = True
) -> Limited[P]:
    """Call `fn` at most once in each `wait`.

    Args:
        fn: What to call.
        wait: The least time between calls.
        leading: Make a call at once if none has been made in the last `wait`.
        trailing: At the end of each `wait`, make the last call that was held back.
    """
    return _Throttled(fn, wait, leading, trailing)
