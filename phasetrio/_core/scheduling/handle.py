"""`Handle`: a callback that a scope owns and a phase runs.

A live handle is in two places. Its scope has it in `handles`, in order to wait for it and cancel
it. Its phase has it in a queue, in order to run it. This class does the scope's side, and a
subclass does the queue's, by filling in `_enqueue` and `_withdraw`::

    start_handle -> _start -> _enqueue       It waits.
    the phase    -> _is_due -> _fire         It runs, and leaves its scope unless it repeats.
    cancel       -> _withdraw                It leaves its queue and its scope.

Dropping a callback or its arguments can run a finalizer, which may schedule or cancel something.
So every method here puts the scope's records in order first, and drops those references last.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from threading import get_ident
from typing import TYPE_CHECKING, Any, Self, TypeVar, final
from weakref import WeakKeyDictionary

from trio.lowlevel import enable_ki_protection

from ..base.calling import call, check_callable
from ..base.origins import Origin, find_origin, name_of
from ..base.safety import check_stack_room
from .current import scope_here
from .lifecycle import OPEN
from .work import Work

if TYPE_CHECKING:
    from collections.abc import Callable

    from .scope import ScopeState


H = TypeVar("H", bound="Handle")

NO_CONTEXT = Context()


@final
class CancelAwareCallback:
    """A callback that is also told if its handle is cancelled, so that it can reject a promise."""

    def __init__(self, name: str, fn: Callable[[Any], object], on_cancel: Callable[[], object]):
        self.__qualname__ = name
        self._fn = fn
        self.on_cancel = on_cancel

    def __call__(self, argument: object) -> None:
        self._fn(argument)


class Handle(Work):
    """A scheduled callback. Its scope waits for it, and cancels it if the scope is cancelled."""

    __slots__ = ("__weakref__", "_args", "_context", "_fn", "_refd", "_scope")

    def __init__(
        self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...] = ()
    ) -> None:
        self._scope = scope
        self._fn: Callable[..., object] | None = fn  # None once it can never run again.
        self._args = args
        self._context = copy_context()
        self._refd = True

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._fn is not None and self in self._scope.handles

    @property
    def kind(self) -> str:
        """``"timeout"``, ``"interval"``, ``"immediate"``, ``"task"``, and so on."""
        return self._kind.value

    @property
    def callback(self) -> Callable[..., object] | None:
        """The function to call, or None once the handle has let go of it."""
        return self._fn

    @property
    def deadline(self) -> float | None:
        """When an active timer is due, by `trio.current_time`. Otherwise None."""
        return None

    @property
    def origin(self) -> Origin | None:
        """The line that scheduled this. It is recorded under ``debug=True``."""
        return self._origin

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start again, and free it and its arguments."""
        if self._fn is None:
            return
        scope = self._scope
        if scope.state is OPEN:
            if self in scope.handles and scope.fast_thread != get_ident():
                scope.loop.check_thread()
            check_stack_room()
        try:
            if scope.loop.observers and self.active:
                for observer in scope.loop.observers:
                    observer.cleared(self)
            fn, self._fn = self._fn, None
            if fn is not None and self in scope.handles:
                self._withdraw()
                self._release()
            if type(fn) is CancelAwareCallback:
                fn.on_cancel()
        except BaseException as error:
            scope.loop.crash(error)
            raise
        self._args = ()
        self._context = NO_CONTEXT

    @enable_ki_protection
    def ref(self) -> Self:
        """Make the scope wait for this handle. That is the default, so this only undoes `unref`."""
        scope = self._scope
        if not self._refd:
            if self.active:
                scope.loop.check_thread()
                check_stack_room()
                scope.ensure_cancel_watcher()
            self._refd = True
            if self in scope.handles:
                scope.refs += 1
                with scope.loop.crash_on_error:
                    scope.loop.wake()
        return self

    @enable_ki_protection
    def unref(self) -> Self:
        """Let the scope exit without waiting for this handle, which it then cancels.

        The callback still runs if something else keeps the scope open for long enough.
        """
        scope = self._scope
        if self._refd and self in scope.handles:
            scope.loop.check_thread()
            check_stack_room()
            with scope.loop.crash_on_error:
                refd, self._refd = self._refd, False
                scope.drop_ref(refd)
        self._refd = False
        return self

    def has_ref(self) -> bool:
        """False after `unref`, and true again after `ref`."""
        return self._refd

    def hasRef(self) -> bool:
        """`has_ref` in Node's spelling, since `phasetrio.node` returns these same handles."""
        return self.has_ref()

    def __repr__(self) -> str:
        parts = [self.kind if self._fn is None else f"{self.kind} {name_of(self._subject())}"]
        if not self.active:
            parts.append("inactive")
        if self.deadline is not None:
            parts.append(f"deadline {self.deadline:.3f}")
        if not self._refd:
            parts.append("unref'd")
        if self._origin is not None:
            parts.append(f"set at {self._origin}")
        return f"<{', '.join(parts)}>"

    # Few handles have an origin, so the loop keeps them in a table. One more slot would make a
    # timeout 128 bytes, and addresses that are multiples of 128 collide badly in a dict.
    @property
    def _origin(self) -> Origin | None:
        origins = self._scope.loop.origins
        return origins.get(self) if origins else None

    @_origin.setter
    def _origin(self, origin: Origin | None) -> None:
        if origin is not None:
            loop = self._scope.loop
            if loop.origins is None:
                loop.origins = WeakKeyDictionary()
            loop.origins[self] = origin

    def _subject(self) -> object:
        return self._fn

    # For subclasses to fill in

    def _enqueue(self) -> None:
        """Join a queue of the loop."""

    def _withdraw(self) -> None:
        """Leave that queue, on being cancelled."""

    def _run_if_close_callback(self) -> None:
        """See `run_close_callbacks_now`."""

    def _is_due(self) -> bool:
        """Asked just before `_fire`, since an earlier callback may have cancelled this one."""
        return self._fn is not None

    def _fire(self, fn: Callable[..., object]) -> None:
        """Call `fn` once, and leave the scope. A handle that repeats only does `_call`."""
        self._fn = None
        self._call(self._context, fn, self._args)
        self._release()
        self._args = ()
        self._context = NO_CONTEXT

    # For subclasses to use

    def _start(self) -> Self:
        """Join the scope and the queue. In a stopped scope, be cancelled at once."""
        scope = self._scope
        try:
            self._register()
            self._enqueue()
            if scope.loop.tracks_origins:
                self._notify_observers()
            if scope.state is not OPEN:
                self.cancel()
        except BaseException as error:
            scope.loop.crash(error)
            raise
        return self

    def _register(self) -> None:
        self._scope.handles[self] = None
        self._scope.refs += self._refd

    def _notify_observers(self) -> None:
        self._origin = find_origin()
        self._scope.loop.notify_queued(self)

    def _release(self) -> None:
        scope = self._scope
        if self in scope.handles:
            del scope.handles[self]
            scope.drop_ref(self._refd)

    def _call(self, context: Context, fn: Callable[..., object], args: tuple[Any, ...]) -> Any:
        """Call the user's function and report its error. If it is async, return its `Task`."""
        try:
            result = call(context, fn, args)
        except BaseException as error:
            self._scope.report(error, self._error_notes(fn))
            return None
        return None if result is None else self._scope.spawn_if_async(result, context, self)


def start_handle(make: Callable[..., H], fn: object, *args: object) -> H:
    """Make a handle in the current scope, with ``make(scope, fn, *args)``, and start it."""
    check_callable(fn)
    scope = scope_here()
    scope.check_can_schedule()
    return make(scope, fn, *args)._start()


def run_close_callbacks_now(scopes: list[ScopeState]) -> None:
    """For when the close phase will never come: after a crash, or behind an endless chain."""
    for handle in [handle for scope in scopes for handle in list(scope.handles)]:
        handle._run_if_close_callback()


def clear_timeout(handle: Handle | None) -> None:
    """Cancel `handle`, unless it is None."""
    if isinstance(handle, Handle):
        handle.cancel()
    elif handle is not None:
        raise TypeError(f"expected a handle, such as set_timeout returns, or None, not {handle!r}")


def clear_interval(handle: Handle | None) -> None:
    """The same as `clear_timeout`."""
    clear_timeout(handle)


def clear_immediate(handle: Handle | None) -> None:
    """The same as `clear_timeout`."""
    clear_timeout(handle)
