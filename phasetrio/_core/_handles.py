"""Handles: callbacks that a scope owns and a phase runs."""

from __future__ import annotations

from contextvars import Context, copy_context
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Self, TypeVar

from trio.lowlevel import enable_ki_protection

from ._current import call, check_callable
from ._observing import Origin, Work, blame, find_origin, name_of
from ._settler import Settler
from ._token import Phase

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner
    from ._tasks import Task

H = TypeVar("H", bound="Handle")

NO_CONTEXT = Context()


class Handle(Work):
    """Something scheduled, which its scope waits for and can cancel."""

    __slots__ = ("__weakref__", "_args", "_context", "_fn", "_owner", "_refd")

    def __init__(self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        self._owner = owner
        self._fn: Callable[..., object] | None = fn  # None once it can never run again.
        self._args = args
        self._context = copy_context()
        self._refd = True
        owner.handles[self] = None
        owner.refs += 1

    @property
    def active(self) -> bool:
        """Whether the callback is still going to run."""
        return self._fn is not None and self in self._owner.handles

    @property
    def kind(self) -> str:
        """``"timeout"``, ``"interval"``, ``"immediate"``, ``"task"``, and so on."""
        return self._kind

    @property
    def callback(self) -> Callable[..., object] | None:
        """The function to call, or None once it has been freed."""
        return self._fn

    @property
    def deadline(self) -> float | None:
        """When an active timer is due, by `trio.current_time`. Otherwise None."""
        return None

    @property
    def origin(self) -> Origin | None:
        """Where this was scheduled. Known under ``debug=True``."""
        return self._origin

    @enable_ki_protection
    def cancel(self) -> None:
        """Make sure that the callback does not start again, and free it and its arguments."""
        fn = self._fn
        if fn is None:
            return
        owner = self._owner
        if not owner.gate._is_owned():
            self._before_cancel()
        self._fn = None
        self._args = ()
        self._context = NO_CONTEXT
        if self in owner.handles:
            self._withdraw()
            owner.release(self)
        if type(fn) is Settler:
            fn.abort()

    @enable_ki_protection
    def ref(self) -> Self:
        """Hold the scope open while active. Every handle starts out so."""
        if not self._refd:
            if self.active:
                self._owner.engine.check_thread()
                self._owner.rouse()
            self._refd = True
            if self in self._owner.handles:
                self._owner.hold()
                self._owner.engine.wake()
        return self

    @enable_ki_protection
    def unref(self) -> Self:
        """Stop holding the scope open. The callback still runs if the scope lasts."""
        if self._refd:
            if self in self._owner.handles:
                self._owner.engine.check_thread()
                self._owner.let_go()
            self._refd = False
        return self

    def has_ref(self) -> bool:
        """Whether this is ref'd, as opposed to unref'd."""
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

    # Kept aside, since few handles have one. One slot more makes a timeout 128 bytes, and
    # then their addresses collide in a dict.
    @property
    def _origin(self) -> Origin | None:
        origins = self._owner.engine.origins
        return origins.get(self) if origins else None

    @_origin.setter
    def _origin(self, origin: Origin | None) -> None:
        if origin is not None:
            self._owner.engine.origins[self] = origin

    def _subject(self) -> object:
        return self._fn

    def _before_cancel(self) -> None:
        if self.active:
            self._owner.engine.check_thread()
            for observer in self._owner.drain.observers:
                observer.cleared(self)

    def _withdraw(self) -> None:
        """Leave whatever queue of the loop this is in."""

    def _is_due(self) -> bool:
        """Asked at the last moment, since an earlier callback may have changed things."""
        return self._fn is not None

    def _fire(self, fn: Callable[..., object]) -> None:
        """Run for the only time. Handles that repeat override this."""
        args, context = self._args, self._context
        self._fn = None
        self._args = ()
        self._context = NO_CONTEXT
        self._call(context, fn, args)
        self._owner.release(self)

    def _call(
        self, context: Context, fn: Callable[..., object], args: tuple[Any, ...]
    ) -> Task[Any] | None:
        try:
            result = call(context, fn, args)
        except BaseException as error:
            self._owner.report(error, blame(self, fn))
            return None
        return None if result is None else self._owner.adopt(result, context, self)


def start_carefully(make: Callable[..., H], owner: Owner, fn: object, *args: object) -> H:
    """The slow path to a new handle: every check, and everything that watchers want."""
    check_callable(fn)
    owner.admit()
    return vetted(make(owner, fn, *args))


def vetted(handle: H) -> H:
    announce(handle)
    if handle._owner.stopped:
        handle.cancel()
    return handle


def announce(handle: Handle) -> None:
    engine = handle._owner.engine
    if engine.watched:
        handle._origin = find_origin()
        engine.drain.tell_queued(handle)


class Pending(Handle):
    __slots__ = ()
    _kind = "pending"

    def __init__(self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(owner, fn, args)
        owner.engine.pending[self] = None
        owner.engine.wake()

    def _withdraw(self) -> None:
        self._owner.engine.pending.pop(self, None)


class Hook(Handle):
    """Runs in every iteration, except while the task from its last run lives."""

    __slots__ = ("_table", "_task")

    def __init__(self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(owner, fn, args)
        self._task: Task[Any] | None = None
        self._table = owner.engine.idle if type(self) is IdleHook else owner.engine.prepare
        self._table[self] = None
        owner.engine.wake()

    def _withdraw(self) -> None:
        del self._table[self]

    def _is_due(self) -> bool:
        return self._fn is not None and (self._task is None or self._task._has_finished())

    def _fire(self, fn: Callable[..., object]) -> None:
        self._task = self._call(self._context, fn, self._args)


class IdleHook(Hook):
    __slots__ = ()
    _kind = "idle"


class PrepareHook(Hook):
    __slots__ = ()
    _kind = "prepare"


class CloseCallback(Handle):
    """Runs once, in the close phase. Nothing can cancel it, and its scope waits for it."""

    __slots__ = ()
    _kind = "close"

    def cancel(self) -> None:
        pass

    def _call(self, context: Context, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            result = call(context, fn, args)
            if isinstance(result, CoroutineType):
                result.close()
                raise async_close_callback_error(fn)
        except BaseException as error:
            self._owner.report(error, blame(self, fn))


def async_close_callback_error(fn: object) -> TypeError:
    return TypeError(
        f"the close callback {name_of(fn)} is async, but it has to run even under "
        "cancellation. Make it a plain function, and do async clean-up in a task's "
        "'finally' block"
    )


def queue_close(
    handle: Handle, context: Context, fn: Callable[..., object], args: tuple[Any, ...] = ()
) -> None:
    closer = CloseCallback(handle._owner, fn, args)
    closer._context = context
    closer._origin = handle._origin
    engine = handle._owner.engine
    engine.closing[closer] = None
    engine.drain.tell_queued(closer)
    engine.wake()


def is_stillborn(owner: Owner) -> bool:
    """Whether a handle made now must stay silent, close callback and all.

    A dead handle still gets its close callback, to free what it was given. But
    one made by a close callback does not, or reconnecting on close would never end.
    """
    if owner.closed:
        return True
    return owner.stopped and owner.engine.phase is Phase.CLOSE and owner.drain.is_running_code()
