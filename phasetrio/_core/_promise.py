"""Promises, job for job as in ECMAScript.

Whatever waits for a promise is a `Reaction`, which goes into its own loop's microtask
queue when the promise settles. Nothing settles a promise from inside another's
settling, so chains of any depth use no recursion.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from threading import get_ident
from types import CoroutineType, TracebackType
from typing import TYPE_CHECKING, Any, Generic, Never, TypeAlias, TypeVar, TypeVarTuple, overload

import attrs
from trio.lowlevel import enable_ki_protection

from . import _awaiting, _combinators
from ._current import call_here, call_with, check_callable, unchecked_owner
from ._errors import NoLoopError, is_routine_abort, routine_abort
from ._observing import Origin, blame, find_origin, name_of
from ._reaction import FULFILLED, PENDING, REJECTED, Adoption, Afterwards, Reaction

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine, Generator, Iterable

    import outcome

    from ._owner import Owner

T = TypeVar("T")
U = TypeVar("U")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")

Eventual: TypeAlias = "Promise[T] | Coroutine[Any, Any, T] | T"
Reject: TypeAlias = "Callable[[BaseException], None]"


@attrs.frozen
class Rejection:
    """Passed down a chain whole, so that an unhandled one can say where it began."""

    error: BaseException
    traceback: TracebackType | None
    notes: tuple[str, ...]


class Promise(Generic[T_co]):
    """A value or an exception that may not exist yet.

    ``executor(resolve, reject)`` is called at once. If it raises, the promise is
    rejected. Awaiting a promise returns its value or raises its reason; any number
    of tasks may do so, any number of times.
    """

    __slots__ = ("__weakref__", "_handlers", "_owner", "_reactions", "_state", "_value")

    _owner: Owner
    _state: int
    # Once settled, the value or a Rejection. Until then, perhaps what is to settle it, since
    # a scope holds its waiting handlers weakly and must still find ours in order to abort it.
    _value: Any
    _reactions: Reaction | dict[Reaction, None] | None  # Most have just one.
    _handlers: int

    @enable_ki_protection
    def __init__(self, executor: Callable[[Callable[..., None], Reject], object]) -> None:
        check_callable(executor)
        self._begin(_admitted_owner())
        resolvers = Resolvers(self)
        context = copy_context()
        try:
            result = call_here(executor, resolvers.resolve, resolvers.reject)
        except Exception as error:
            if resolvers._take() is not None:
                self._reject(error, (f"Raised by {name_of(executor)} (promise executor)",))
        else:
            if isinstance(result, CoroutineType):
                self._owner.spawn_coroutine(result, context).catch(resolvers.reject)

    # Chaining

    @overload
    def then(
        self,
        ok: Callable[[T_co], Eventual[U]],
        failed: Callable[[Any], Eventual[U]] | None = None,
    ) -> Promise[U]: ...
    @overload
    def then(
        self, ok: None = None, failed: Callable[[Any], Eventual[U]] | None = None
    ) -> Promise[T_co | U]: ...
    @enable_ki_protection
    def then(
        self, ok: Callable[[Any], Any] | None = None, failed: Callable[[Any], Any] | None = None
    ) -> Promise[Any]:
        """Call ``ok(value)`` or ``failed(error)`` as a microtask, once this has settled.

        Returns a promise of that call's result. The handler belongs to the current scope.
        """
        owner = unchecked_owner()
        then: Then[Any] = Then()
        fast = failed is None and owner.gate._is_owned() and callable(ok)
        then._origin = None if fast else _check_handlers(owner, ok, failed)
        then._owner = owner
        then._state = PENDING
        then._reactions = None
        then._handlers = 0
        then._ok = ok
        then._failed = failed
        then._context = copy_context()
        microtasks = owner.microtasks
        if self._state == FULFILLED and microtasks.sent and fast:
            then._source = self
            microtasks.batch.append(then)
        elif owner.stopped and not owner.drain.extends_chain(then._context):
            then._abort("the handler was cut off in an endless chain")
        else:
            self._subscribe(then)
            if self._state == PENDING and owner.parent is not None:
                owner.remember(then)
        return then

    def catch(self, failed: Callable[[Any], Eventual[U]]) -> Promise[T_co | U]:
        """The same as ``then(None, failed)``."""
        return self.then(None, failed)

    def finally_(self, fn: Callable[[], object]) -> Promise[T_co]:
        """Call ``fn()`` however this settles, and pass the outcome on unless it fails."""
        check_callable(fn)
        return self.then(_Finally(fn, self), _Finally(fn, self))

    @enable_ki_protection
    def __await__(self) -> Generator[Any, Any, T_co]:
        if _awaiting.in_async_function():
            yield self
        else:
            yield from _awaiting.wait_in_task(self).__await__()
        if self._state == REJECTED:
            raise self._value.error.with_traceback(self._value.traceback)
        return self._value  # type: ignore[no-any-return]

    def __repr__(self) -> str:
        return f"<Promise {self._status()}>"

    # Making promises

    @overload
    @staticmethod
    def resolve() -> Promise[None]: ...
    @overload
    @staticmethod
    def resolve(value: Promise[T] | Coroutine[Any, Any, T]) -> Promise[T]: ...
    @overload
    @staticmethod
    def resolve(value: T) -> Promise[T]: ...
    @staticmethod
    @enable_ki_protection
    def resolve(value: Any = None) -> Promise[Any]:
        """A promise of `value`. A promise is returned as it is, and a coroutine is spawned."""
        owner = unchecked_owner()
        if not owner.gate._is_owned():
            owner.admit()
        if value is not None and isinstance(value, _ADOPTED):
            if isinstance(value, Promise):
                return value
            return owner.spawn_coroutine(value, copy_context())
        promise: Promise[Any] = BarePromise()
        promise._owner = owner
        promise._state = FULFILLED
        promise._value = value
        promise._reactions = None
        promise._handlers = 0
        return promise

    @staticmethod
    @enable_ki_protection
    def reject(error: BaseException) -> Promise[Never]:
        """A promise that is rejected with `error`."""
        promise: Promise[Never] = pending_promise()
        Resolvers(promise).reject(error)
        return promise

    @staticmethod
    @enable_ki_protection
    def with_resolvers() -> tuple[Promise[Any], Callable[..., None], Reject]:
        """Return ``(promise, resolve, reject)``. Only the first call of either counts."""
        promise: Promise[Any] = pending_promise()
        resolvers = Resolvers(promise)
        return promise, resolvers.resolve, resolvers.reject

    @staticmethod
    @enable_ki_protection
    def try_(fn: Callable[[*Ts], Eventual[T]], *args: *Ts) -> Promise[T]:
        """Call ``fn(*args)`` at once, and promise its result or its exception."""
        check_callable(fn)
        promise: Promise[T] = pending_promise()
        try:
            result = call_here(fn, *args)
        except Exception as error:
            promise._reject(error, (f"Raised by {name_of(fn)} (Promise.try_)",))
        else:
            promise._resolve(result)
        return promise

    @staticmethod
    def all(promises: Iterable[Eventual[T]]) -> Promise[list[T]]:
        """A list of all the values, or the first rejection."""
        return _combinators.All(pending_promise()).gather(promises)

    @staticmethod
    def all_settled(promises: Iterable[Eventual[T]]) -> Promise[list[outcome.Outcome[T]]]:
        """A list with an `outcome.Value` or an `outcome.Error` for each promise."""
        return _combinators.AllSettled(pending_promise()).gather(promises)

    @staticmethod
    def race(promises: Iterable[Eventual[T]]) -> Promise[T]:
        """The outcome of the first to settle. The losers are dropped, but not cancelled."""
        return _combinators.Race(pending_promise()).gather(promises)

    @staticmethod
    def any(promises: Iterable[Eventual[T]]) -> Promise[T]:
        """The first value, or an `AggregateError` if all are rejected."""
        return _combinators.FirstValue(pending_promise()).gather(promises)

    # The inside

    def _begin(self, owner: Owner) -> None:
        self._owner = owner
        self._state = PENDING
        self._reactions = None
        self._handlers = 0

    def _status(self) -> str:
        if self._state == PENDING:
            return "pending"
        if self._state == FULFILLED:
            return f"fulfilled: {self._value!r}"
        return f"rejected: {self._value.error!r}"

    def _subscribe(self, reaction: Reaction) -> None:
        reaction._source = self  # type: ignore[misc]  # The slot is in each subclass.
        self._handlers += 1
        if self._state != PENDING:
            reaction._owner.drain.add_microtask(reaction)
            return
        engine = self._owner.engine
        foreign = reaction._owner.engine is not engine
        if foreign and not engine.ended and engine.thread != get_ident():
            self._handlers -= 1
            _refusal(reaction._owner)._subscribe(reaction)
            return
        if self._reactions is None:
            self._reactions = reaction
        elif isinstance(self._reactions, dict):
            self._reactions[reaction] = None
        else:
            self._reactions = {self._reactions: None, reaction: None}
        if foreign:
            engine.lend(self)

    def _unsubscribe(self, reaction: Reaction) -> bool:
        """Return whether it was still waiting, as opposed to queued."""
        if self._reactions is reaction:
            self._reactions = None
        elif isinstance(self._reactions, dict) and reaction in self._reactions:
            del self._reactions[reaction]
        else:
            return False
        return True

    def _lose_handler(self) -> None:
        self._handlers -= 1
        if self._state == REJECTED and not self._handlers:
            self._owner.drain.add_rejection(self)

    def _await_cancelled(self) -> None:
        self._lose_handler()

    def _resolve(self, value: Any, context: Context | None = None) -> None:
        if value is None or not isinstance(value, _ADOPTED):
            self._settle(FULFILLED, value)
        elif value is self:
            self._reject(TypeError("a promise cannot be resolved with itself"))
        else:
            if not isinstance(value, Promise):
                context = copy_context() if context is None else context.copy()
                value = self._owner.spawn_coroutine(value, context)
            if self._state == PENDING:
                self._value = value
            self._owner.drain.add_microtask(Adoption(self, value))

    def _reject(self, error: BaseException, notes: tuple[str, ...] = ()) -> None:
        self._settle(REJECTED, Rejection(error, error.__traceback__, notes))

    def _fail(self, error: BaseException, notes: tuple[str, ...]) -> None:
        """Take what a user's function raised. Ctrl-C and its like are no reason."""
        if isinstance(error, Exception):
            for observer in self._owner.drain.observers:
                observer.raised(error)
            self._reject(error, notes)
        else:
            self._owner.report(error, notes)
            self._abort(f"interrupted by {type(error).__name__}")

    def _abort(self, message: str) -> None:
        self._reject(routine_abort(message))

    def _settle(self, state: int, value: Any) -> None:
        if self._state != PENDING:
            return
        self._state = state
        self._value = value
        reactions = self._reactions
        if reactions is not None:
            self._reactions = None
            for reaction in reactions if isinstance(reactions, dict) else (reactions,):
                reaction._owner.drain.add_microtask(reaction)
        if state == REJECTED and not self._handlers:
            self._owner.drain.add_rejection(self)

    def _report_if_unhandled(self) -> None:
        rejection = self._value
        if self._handlers or is_routine_abort(rejection.error):
            return
        self._handlers += 1  # Once is enough.
        phase = self._owner.engine.phase.value
        notes = (*rejection.notes, f"Unhandled rejection, noticed in the {phase} phase")
        self._owner.report_rejection(rejection.error, self, notes)


class BarePromise(Promise[T]):
    """A promise with no executor, whose maker fills the slots in."""

    __slots__ = ()
    __init__ = object.__init__


_ADOPTED = (Promise, CoroutineType)


def _admitted_owner() -> Owner:
    owner = unchecked_owner()
    if not owner.gate._is_owned():
        owner.admit()
    return owner


def pending_promise() -> Promise[Any]:
    promise: Promise[Any] = BarePromise()
    promise._begin(_admitted_owner())
    return promise


def _refusal(owner: Owner) -> Promise[Never]:
    promise: Promise[Never] = BarePromise()
    promise._begin(owner)
    promise._reject(
        NoLoopError(
            "this promise belongs to a loop on another thread. Have that loop send its "
            "outcome here with scope.call_threadsafe(fn, *args)"
        )
    )
    return promise


def _check_handlers(owner: Owner, *handlers: object) -> Origin | None:
    for handler in handlers:
        if handler is not None:
            check_callable(handler)
    owner.admit()
    return find_origin() if owner.engine.watched else None


class Resolvers:
    __slots__ = ("_promise",)

    def __init__(self, promise: Promise[Any]) -> None:
        self._promise: Promise[Any] | None = promise

    def _take(self) -> Promise[Any] | None:
        promise = self._promise
        if promise is not None:
            promise._owner.engine.check_thread()
            self._promise = None
        return promise

    @enable_ki_protection
    def resolve(self, value: object = None) -> None:
        if (promise := self._take()) is not None:
            promise._resolve(value)

    @enable_ki_protection
    def reject(self, error: BaseException) -> None:
        if not isinstance(error, BaseException):
            raise TypeError(
                f"a promise is rejected with an exception, such as ValueError(...), not {error!r}"
            )
        if (promise := self._take()) is not None:
            origin = find_origin() if promise._owner.engine.watched else None
            promise._reject(error, (f"Rejected at {origin}",) if origin else ())


class Then(BarePromise[T], Reaction):
    """The promise that `then` returns, which doubles as its own reaction."""

    __slots__ = ("_context", "_failed", "_ok", "_origin", "_source")
    _kind = "then"

    _ok: Callable[[Any], Any] | None
    _failed: Callable[[Any], Any] | None
    _context: Context

    def _subject(self) -> object:
        handler = self._failed if self._source._state == REJECTED else self._ok
        return "(passes the outcome on)" if handler is None else handler

    def _run(self) -> None:
        source, owner, context = self._source, self._owner, self._context
        if source._state == FULFILLED:
            handler, argument = self._ok, source._value
        else:
            handler, argument = self._failed, source._value.error
        del self._source, self._ok, self._failed, self._context
        if handler is None:
            self._settle(source._state, source._value)
        elif (owner.sealed or owner.deaf) and not owner.may_react():
            self._skip(source)
        else:
            try:
                result = call_with(context, handler, argument)
            except BaseException as error:
                self._fail(error, blame(self, handler))
            else:
                if result is not None and isinstance(result, _ADOPTED):
                    self._resolve(result, context)
                elif self._reactions is not None:
                    self._settle(FULFILLED, result)
                elif self._state == PENDING:
                    self._state = FULFILLED
                    self._value = result

    def _skip(self, source: Promise[Any]) -> None:
        source._lose_handler()
        self._abort("the handler's scope ended before it could run")

    def _give_up(self) -> None:
        source = getattr(self, "_source", None)
        if source is not None and source._unsubscribe(self):
            del self._source, self._ok, self._failed, self._context
            self._skip(source)


class _Finally:
    def __init__(self, fn: Callable[[], object], source: Promise[Any]) -> None:
        self.__qualname__ = name_of(fn)
        self._fn = fn
        self._source = source

    def __call__(self, _: object) -> Promise[Any]:
        cleanup = Promise.resolve(self._fn())
        result = pending_promise()
        result._value = cleanup
        cleanup._subscribe(Afterwards(result, self._source))
        return result
