"""`Loop` and `Scope`: what users see of a `LoopState` and a `ScopeState`."""

from __future__ import annotations

import functools
import inspect
import weakref
from types import CoroutineType
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, TypeVarTuple, cast, final

from trio.lowlevel import enable_ki_protection

from ..base.calling import call_here, check_callable
from ..base.errors import NoLoopError
from ..base.origins import name_of
from ..phases import callbacks, immediates, signals, threads, timeouts, watchers
from ..promises import tasks
from ..scheduling import handle, jobs
from ..scheduling.current import CURRENT, live_loop, usable_scope
from .running import active_handles

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine

    import trio

    from ..base.clock import Delay
    from ..base.kinds import Phase
    from ..base.statistics import LoopStatistics
    from ..phases.immediates import Immediate
    from ..phases.timeouts import Timeout
    from ..phases.watchers import HasFileno, Watcher
    from ..promises.promise import Promise
    from ..promises.tasks import Task
    from ..scheduling.handle import Handle
    from ..scheduling.loop_state import LoopState
    from ..scheduling.scope import ScopeState

P = ParamSpec("P")
T = TypeVar("T")
Ts = TypeVarTuple("Ts")


def current_scope() -> Scope:
    """The scope that functions such as `set_timeout` use when they are called from here.

    Raises:
        NoLoopError: outside a loop, or on another thread.
        ScopeClosedError: if that scope has exited.
    """
    return public_scope(usable_scope())


@final
class Scope:
    """Owns callbacks as a nursery owns tasks.

    It waits for them, cancels them, and raises their errors. `open_nursery` and `open_scope` each
    open one, and `current_scope` and `scope_of` find it.

    Functions such as `set_timeout` use the caller's scope. An object that outlives its callers,
    such as a shared cache, should keep a scope that lasts and call these methods instead.
    """

    __slots__ = ("__weakref__", "_state")

    def __init__(self, state: ScopeState) -> None:
        self._state = state

    def __repr__(self) -> str:
        scope = self._state
        state = "closed" if scope.has_exited() else "cancelled" if scope.stopped else "open"
        return f"<Scope {state}>"

    @property
    def cancel_scope(self) -> trio.CancelScope:
        """Cancel this, or give it a deadline, to end the scope and all that it owns."""
        return self._state.cancel_scope

    @property
    def loop(self) -> Loop:
        """The loop that runs this scope's callbacks."""
        return public_loop(self._state.loop)

    @enable_ki_protection
    def run(self, fn: Callable[[*Ts], T], *args: *Ts) -> T:
        """Call ``fn(*args)`` now, so that whatever it schedules belongs to this scope.

        If `fn` is async, await the result.
        """
        check_callable(fn)
        self._state.check_usable()
        result: T = self._as_current(call_here, fn, *args)
        if isinstance(result, CoroutineType):
            wrapper: Any = self._await_as_current(result)
            wrapper.__qualname__ = name_of(fn)
            return cast("T", wrapper)
        return result

    def bind(self, fn: Callable[P, T]) -> Callable[P, T]:
        """Wrap `fn` so that whatever it schedules belongs to this scope, whoever calls it."""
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
        threads.call_threadsafe(self._state, fn, args)

    def set_timeout(self, fn: Callable[[*Ts], object], delay: Delay = 0, *args: *Ts) -> Timeout:
        """`phasetrio.set_timeout`, in this scope."""
        return self._as_current(timeouts.set_timeout, fn, delay, *args)

    def set_interval(self, fn: Callable[[*Ts], object], delay: Delay, *args: *Ts) -> Timeout:
        """`phasetrio.set_interval`, in this scope."""
        return self._as_current(timeouts.set_interval, fn, delay, *args)

    def set_immediate(self, fn: Callable[[*Ts], object], *args: *Ts) -> Immediate:
        """`phasetrio.set_immediate`, in this scope."""
        return self._as_current(immediates.set_immediate, fn, *args)

    def next_tick(self, fn: Callable[[*Ts], object], *args: *Ts) -> None:
        """`phasetrio.next_tick`, in this scope."""
        self._as_current(jobs.next_tick, fn, *args)

    def queue_microtask(self, fn: Callable[[*Ts], object], *args: *Ts) -> None:
        """`phasetrio.queue_microtask`, in this scope."""
        self._as_current(jobs.queue_microtask, fn, *args)

    def set_pending(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        """`phasetrio.set_pending`, in this scope."""
        return self._as_current(callbacks.set_pending, fn, *args)

    def on_idle(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        """`phasetrio.on_idle`, in this scope."""
        return self._as_current(callbacks.on_idle, fn, *args)

    def on_prepare(self, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        """`phasetrio.on_prepare`, in this scope."""
        return self._as_current(callbacks.on_prepare, fn, *args)

    def watch_readable(
        self,
        fd: int | HasFileno,
        fn: Callable[[*Ts], object],
        *args: *Ts,
        on_close: Callable[[], object] | None = None,
    ) -> Watcher:
        """`phasetrio.watch_readable`, in this scope."""
        return self._as_current(watchers.watch_readable, fd, fn, *args, on_close=on_close)

    def watch_writable(
        self,
        fd: int | HasFileno,
        fn: Callable[[*Ts], object],
        *args: *Ts,
        on_close: Callable[[], object] | None = None,
    ) -> Watcher:
        """`phasetrio.watch_writable`, in this scope."""
        return self._as_current(watchers.watch_writable, fd, fn, *args, on_close=on_close)

    def on_signal(self, signum: int, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
        """`phasetrio.on_signal`, in this scope."""
        return self._as_current(signals.on_signal, signum, fn, *args)

    def spawn(
        self, async_fn: Callable[[*Ts], Awaitable[T]], *args: *Ts, name: str | None = None
    ) -> Task[T]:
        """`phasetrio.spawn`, in this scope."""
        return self._as_current(tasks.spawn, async_fn, *args, name=name)

    def run_in_thread(
        self, fn: Callable[[*Ts], T], *args: *Ts, abandon_on_cancel: bool = False
    ) -> Promise[T]:
        """`phasetrio.run_in_thread`, in this scope."""
        run_in_thread = threads.run_in_thread
        return self._as_current(run_in_thread, fn, *args, abandon_on_cancel=abandon_on_cancel)

    clear_timeout = staticmethod(handle.clear_timeout)
    clear_interval = staticmethod(handle.clear_interval)
    clear_immediate = staticmethod(handle.clear_immediate)

    @enable_ki_protection
    def _as_current(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
        token = CURRENT.set(self._state)
        try:
            return fn(*args, **kwargs)
        finally:
            CURRENT.reset(token)

    async def _await_as_current(self, coroutine: Coroutine[Any, Any, T]) -> T:
        token = CURRENT.set(self._state)
        try:
            return await coroutine
        finally:
            CURRENT.reset(token)


def public_scope(state: ScopeState) -> Scope:
    """Always the same object, since the scope's block or its nursery keeps that alive."""
    scope: Scope | None = state.public()
    if scope is None:
        scope = Scope(state)
        state.public = weakref.ref(scope)
    return scope


def public_loop(state: LoopState, loop: Loop | None = None) -> Loop:
    """A test's `Loop` is made before the loop opens, and is passed in as `loop`."""
    loop = loop or state.public or Loop()
    loop._opened, state.public = state, loop
    return loop


def usable_loop(loop: Loop) -> LoopState:
    loop._state.root.check_usable()
    return loop._state


def check_loop(loop: object) -> None:
    if loop is not None and not isinstance(loop, Loop):
        raise TypeError(f"loop must be a phasetrio.Loop, such as open_loop gives, not {loop!r}")


def _current_loop() -> LoopState:
    return live_loop() or usable_scope().loop  # The second raises the error that fits.


def current_loop() -> Loop:
    """The loop of the current scope."""
    return public_loop(_current_loop())


def current_phase() -> Phase:
    """The phase that the current loop is in.

    Ticks and microtasks count as part of the phase that they follow.
    """
    return _current_loop().phase


@final
class Loop:
    """One event loop. Get one from `open_loop` or `current_loop`."""

    __slots__ = ("__weakref__", "_opened")

    def __init__(self) -> None:
        self._opened: LoopState | None = None

    def __repr__(self) -> str:
        state = self._opened
        if state is None or state.ended:
            return f"<Loop {'not open' if state is None else 'ended'}>"
        return f"<Loop in {state.phase.value}, iteration {state.iteration}>"

    @property
    def root_scope(self) -> Scope:
        """The scope of the loop's own block. It ends last."""
        return public_scope(self._state.script_scope)

    @property
    def iteration(self) -> int:
        """The number of the current iteration, from 1. It is 0 in the main script."""
        return self._state.iteration

    @property
    def phase(self) -> Phase:
        """The phase that the loop is in."""
        return self._state.phase

    def handles(self) -> list[Handle]:
        """Every active handle and task, ref'd or not. Print it to see why a scope won't exit."""
        return active_handles(self._state)

    def statistics(self) -> LoopStatistics:
        """Counts and times since the loop opened. Any thread may ask."""
        return self._state.meter.read(self.iteration, len(self.handles()))

    @property
    def _state(self) -> LoopState:
        if self._opened is None:
            raise NoLoopError(
                "this loop is not open yet: a test's loop opens with its trio run, after any "
                "plain fixtures. Make the fixture async, or have it return a function for the "
                "test to call"
            )
        return self._opened
