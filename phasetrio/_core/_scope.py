"""`Scope`: to callbacks what a nursery is to tasks."""

from __future__ import annotations

import functools
import inspect
from types import CoroutineType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, cast, final

from trio.lowlevel import enable_ki_protection

from . import _immediates, _scheduling, _tasks, _threads, _timeouts, _watchers
from ._current import CURRENT, call_here, check_callable, current_owner
from ._observing import name_of

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine

    import trio

    from ._handles import Handle
    from ._immediates import Immediate
    from ._loop import Loop
    from ._owner import Owner
    from ._promise import Promise
    from ._tasks import Task
    from ._time import Delay
    from ._timeouts import Timeout
    from ._watchers import HasFileno, Watcher

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def current_scope() -> Scope:
    """The scope that scheduling functions act on here.

    Raises:
        NoLoopError: outside a loop, or on another thread.
        ScopeClosedError: if that scope has exited.
    """
    return current_owner().public


@final
class Scope:
    """Owns callbacks: it waits for them, cancels them, and raises their errors.

    Get one from `open_scope`, `scope_of`, `current_scope` or `Loop.root_scope`. Each
    scheduling method is the function of the same name, acting on this scope.
    """

    __slots__ = ("__weakref__", "_owner")

    def __init__(self, owner: Owner) -> None:
        self._owner = owner
        owner.public = self

    def __repr__(self) -> str:
        owner = self._owner
        state = "closed" if owner.has_exited() else "cancelled" if owner.cancelled else "open"
        return f"<Scope {state}>"

    @property
    def cancel_scope(self) -> trio.CancelScope:
        """Cancel this, or give it a deadline, to end the scope and all that it owns."""
        return self._owner.nursery.cancel_scope

    @property
    def loop(self) -> Loop:
        """The loop that runs this scope's callbacks."""
        return self._owner.engine.public

    @enable_ki_protection
    def run(self, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        """Call ``fn(*args)`` now, with this scope current. If `fn` is async, await the result."""
        check_callable(fn)
        result: T = self._as_current(call_here, fn, *args)
        if isinstance(result, CoroutineType):
            wrapper: Any = self._await_as_current(result)
            wrapper.__qualname__ = name_of(fn)
            return cast("T", wrapper)
        return result

    def bind(self, fn: Callable[P, T]) -> Callable[P, T]:
        """Wrap `fn` so that it always runs with this scope current, whoever calls it."""
        check_callable(fn)

        @functools.wraps(fn)
        def bound(*args: P.args, **kwargs: P.kwargs) -> T:
            return self.run(functools.partial(fn, *args, **kwargs))

        @functools.wraps(fn)
        async def bound_async(*args: P.args, **kwargs: P.kwargs) -> Any:
            return await cast("Awaitable[Any]", bound(*args, **kwargs))

        return cast("Callable[P, T]", bound_async) if inspect.iscoroutinefunction(fn) else bound

    def call_threadsafe(self, fn: Callable[[*Ts], object], *args: *Ts) -> None:
        """From any thread, have ``fn(*args)`` called in this scope, in a poll phase.

        Raises:
            ScopeClosedError: if the scope has exited.
        """
        _threads.call_threadsafe(self._owner, fn, args)

    def set_timeout(self, fn: Callable[[*Ts], object], delay: Delay = 0, *args: *Ts) -> Timeout:
        return self._as_current(_timeouts.set_timeout, fn, delay, *args)

    def set_interval(self, fn: Callable[[*Ts], object], delay: Delay, *args: *Ts) -> Timeout:
        return self._as_current(_timeouts.set_interval, fn, delay, *args)

    def set_immediate(self, fn: Callable[[*Ts], object], *args: *Ts) -> Immediate:
        return self._as_current(_immediates.set_immediate, fn, *args)

    def next_tick(self, fn: Callable[[*Ts], object], *args: *Ts) -> None:
        self._as_current(_scheduling.next_tick, fn, *args)

    def queue_microtask(self, fn: Callable[[*Ts], object], *args: *Ts) -> None:
        self._as_current(_scheduling.queue_microtask, fn, *args)

    def set_pending(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        return self._as_current(_scheduling.set_pending, fn, *args)

    def on_idle(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        return self._as_current(_scheduling.on_idle, fn, *args)

    def on_prepare(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        return self._as_current(_scheduling.on_prepare, fn, *args)

    def watch_readable(
        self,
        fd: int | HasFileno,
        fn: Callable[[*Ts], object],
        *args: *Ts,
        on_close: Callable[[], object] | None = None,
    ) -> Watcher:
        return self._as_current(_watchers.watch_readable, fd, fn, *args, on_close=on_close)

    def watch_writable(
        self,
        fd: int | HasFileno,
        fn: Callable[[*Ts], object],
        *args: *Ts,
        on_close: Callable[[], object] | None = None,
    ) -> Watcher:
        return self._as_current(_watchers.watch_writable, fd, fn, *args, on_close=on_close)

    def spawn(
        self, async_fn: Callable[[*Ts], Awaitable[T]], *args: *Ts, name: str | None = None
    ) -> Task[T]:
        return self._as_current(_tasks.spawn, async_fn, *args, name=name)

    def run_in_thread(
        self, fn: Callable[[*Ts], T], *args: *Ts, abandon_on_cancel: bool = False
    ) -> Promise[T]:
        run_in_thread = _threads.run_in_thread
        return self._as_current(run_in_thread, fn, *args, abandon_on_cancel=abandon_on_cancel)

    clear_timeout = staticmethod(_scheduling.clear_timeout)
    clear_interval = staticmethod(_scheduling.clear_interval)
    clear_immediate = staticmethod(_scheduling.clear_immediate)

    @enable_ki_protection
    def _as_current(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        self._owner.check_usable()
        token = CURRENT.set(self._owner)
        try:
            return fn(*args, **kwargs)
        finally:
            CURRENT.reset(token)

    async def _await_as_current(self, coroutine: Coroutine[Any, Any, T]) -> T:
        token = CURRENT.set(self._owner)
        try:
            return await coroutine
        finally:
            CURRENT.reset(token)
