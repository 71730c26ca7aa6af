"""`Promise`, which queues the same microtasks as ECMAScript's, in the same order.

This module has the public methods. The state is in `settling.py`, and following another promise
is in `resolving.py`. Chains of `then` are long, so the commonest cases of `then` and `resolve`
fill in their objects by hand, which saves the calls that are most of the cost.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from threading import get_ident
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Generic, Never, TypeAlias, TypeVar, TypeVarTuple, overload

from trio.lowlevel import enable_ki_protection

from ..base.calling import call_here, call_with, check_callable, check_optional_callables
from ..base.errors import is_routine_abort
from ..base.kinds import WorkKind
from ..base.origins import name_of
from ..base.tracebacks import show_after
from ..scheduling.current import scope_here
from . import combinators
from .awaiting import await_promise
from .resolving import PLAIN_TYPES, Adoptable, Resolvers, resolve
from .settling import FULFILLED, PENDING, REJECTED, Reaction, Settleable

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Generator, Iterable

    import outcome

T = TypeVar("T")
U = TypeVar("U")
V = TypeVar("V")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")

Reject: TypeAlias = "Callable[[BaseException], None]"

# What a promise follows: a promise, a coroutine or a `Thenable`. Type checkers cannot see
# through a union of this and a plain `T`, so each method has an overload for it first.
Later: TypeAlias = "Awaitable[T]"


class Promise(Settleable, Generic[T_co]):
    """A value or an exception that may not exist yet.

    ``executor(resolve, reject)`` is called at once. If it raises, the promise is
    rejected. Awaiting a promise returns its value or raises its reason; any number
    of tasks may do so, any number of times.
    """

    __slots__ = ()

    @enable_ki_protection
    def __init__(self, executor: Callable[[Callable[..., None], Reject], object]) -> None:
        check_callable(executor)
        scope = scope_here()
        if scope.fast_thread != get_ident():
            scope.check_can_schedule()
        self._begin(scope)
        Resolvers(self).pass_to(executor, "promise executor")

    if TYPE_CHECKING:

        def __await__(self) -> Generator[Any, Any, T_co]: ...
    else:
        __await__ = await_promise

    def __repr__(self) -> str:
        return f"<Promise {self._status()}>"

    # Chaining

    @overload
    def then(self, ok: Callable[[T_co], Later[U]], failed: None = None) -> Promise[U]: ...
    @overload
    def then(self, ok: Callable[[T_co], Promise[U] | U], failed: None = None) -> Promise[U]: ...
    @overload
    def then(
        self, ok: Callable[[T_co], Later[U]], failed: Callable[[Any], Later[V]]
    ) -> Promise[U | V]: ...
    @overload
    def then(
        self, ok: Callable[[T_co], Later[U]], failed: Callable[[Any], Promise[V] | V]
    ) -> Promise[U | V]: ...
    @overload
    def then(
        self, ok: Callable[[T_co], Promise[U] | U], failed: Callable[[Any], Later[V]]
    ) -> Promise[U | V]: ...
    @overload
    def then(
        self, ok: Callable[[T_co], Promise[U] | U], failed: Callable[[Any], Promise[V] | V]
    ) -> Promise[U | V]: ...
    @overload
    def then(self, ok: None = None, failed: None = None) -> Promise[T_co]: ...
    @overload
    def then(
        self, ok: None = None, failed: Callable[[Any], Later[V]] = ...
    ) -> Promise[T_co | V]: ...
    @overload
    def then(
        self, ok: None = None, failed: Callable[[Any], Promise[V] | V] = ...
    ) -> Promise[T_co | V]: ...
    @enable_ki_protection
    def then(
        self, ok: Callable[[Any], Any] | None = None, failed: Callable[[Any], Any] | None = None
    ) -> Promise[Any]:
        """Call ``ok(value)`` or ``failed(error)`` as a microtask, once this has settled.

        Returns a promise of that call's result. The handler belongs to the current scope.
        """
        scope = scope_here()
        then: Then[Any] = Then()
        then._scope = scope
        then._state = PENDING
        then._reactions = then._origin = None
        then._handlers = 0
        then._ok = ok
        then._failed = failed
        then._context = copy_context()
        if not (failed is None and scope.fast_thread == get_ident() and callable(ok)):
            then._check()
        elif self._state == FULFILLED and scope.microtasks.sent:  # The fast path of `_wait_for`.
            then._source = self
            scope.microtasks.batch.append(then)
            return then
        then._wait_for(self)
        return then

    @overload
    def catch(self, failed: Callable[[Any], Later[U]]) -> Promise[T_co | U]: ...
    @overload
    def catch(self, failed: Callable[[Any], Promise[U] | U]) -> Promise[T_co | U]: ...
    def catch(self, failed: Callable[[Any], Any]) -> Promise[Any]:
        """The same as ``then(None, failed)``."""
        return self.then(None, failed)

    def finally_(self, fn: Callable[[], object]) -> Promise[T_co]:
        """Call ``fn()`` however this settles, and pass the outcome on unless it fails."""
        check_callable(fn)
        return self.then(_Finally(fn, self), _Finally(fn, self))

    # Making promises

    @overload
    @staticmethod
    def resolve() -> Promise[None]: ...
    @overload
    @staticmethod
    def resolve(value: Later[T]) -> Promise[T]: ...
    @overload
    @staticmethod
    def resolve(value: T) -> Promise[T]: ...
    @staticmethod
    @enable_ki_protection
    def resolve(value: Any = None) -> Promise[Any]:
        """A promise of `value`. A promise is returned as it is, and a coroutine is spawned."""
        scope = scope_here()
        if scope.fast_thread == get_ident() and (
            value is None or (type(kind := type(value)) is type and kind in PLAIN_TYPES)
        ):
            promise: Promise[Any] = BarePromise()  # The fast path of `_promise_of`.
            promise._scope = scope
            promise._state = FULFILLED
            promise._value = value
            promise._reactions = None
            promise._handlers = 0
            return promise
        return _promise_of(value)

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
        promise = pending_promise()
        resolvers = Resolvers(promise)
        return promise, resolvers.resolve, resolvers.reject

    @overload
    @staticmethod
    def try_(fn: Callable[[*Ts], Later[T]], *args: *Ts) -> Promise[T]: ...
    @overload
    @staticmethod
    def try_(fn: Callable[[*Ts], T], *args: *Ts) -> Promise[T]: ...
    @staticmethod
    @enable_ki_protection
    def try_(fn: Callable[[*Ts], Any], *args: *Ts) -> Promise[Any]:
        """Call ``fn(*args)`` at once, and promise its result or its exception."""
        check_callable(fn)
        promise = pending_promise()
        try:
            result = call_here(fn, *args)
        except Exception as error:
            promise._reject(error, (f"Raised by {name_of(fn)} (Promise.try_)",))
        else:
            Resolvers(promise).resolve(result)
        return promise

    @overload
    @staticmethod
    def all(promises: Iterable[Later[T]]) -> Promise[list[T]]: ...
    @overload
    @staticmethod
    def all(promises: Iterable[Later[T] | T]) -> Promise[list[T]]: ...
    @staticmethod
    def all(promises: Iterable[Any]) -> Promise[list[Any]]:
        """A list of all the values, or the first rejection."""
        return _combine(combinators.All, promises)

    @overload
    @staticmethod
    def all_settled(promises: Iterable[Later[T]]) -> Promise[list[outcome.Maybe[T]]]: ...
    @overload
    @staticmethod
    def all_settled(promises: Iterable[Later[T] | T]) -> Promise[list[outcome.Maybe[T]]]: ...
    @staticmethod
    def all_settled(promises: Iterable[Any]) -> Promise[list[outcome.Maybe[Any]]]:
        """A list with an `outcome.Value` or an `outcome.Error` for each promise."""
        return _combine(combinators.AllSettled, promises)

    @overload
    @staticmethod
    def race(promises: Iterable[Later[T]]) -> Promise[T]: ...
    @overload
    @staticmethod
    def race(promises: Iterable[Later[T] | T]) -> Promise[T]: ...
    @staticmethod
    def race(promises: Iterable[Any]) -> Promise[Any]:
        """The outcome of the first to settle. The losers are dropped, but not cancelled."""
        return _combine(combinators.Race, promises)

    @overload
    @staticmethod
    def any(promises: Iterable[Later[T]]) -> Promise[T]: ...
    @overload
    @staticmethod
    def any(promises: Iterable[Later[T] | T]) -> Promise[T]: ...
    @staticmethod
    def any(promises: Iterable[Any]) -> Promise[Any]:
        """The first value, or an `AggregateError` if all are rejected."""
        return _combine(combinators.FirstValue, promises)


class Thenable(Adoptable):
    """Subclass this, or pass your class to ``Thenable.register``, to have promises adopt it.

    A promise that is resolved with one reads its ``then`` once, and calls that as a
    microtask with ``(resolve, reject)``. The first call of either counts, and an error
    after that is ignored. Any other object is a plain value, whether or not it has a ``then``.

    An instance of a subclass can also be awaited.
    """

    __slots__ = ()

    def __await__(self) -> Generator[Any, Any, Any]:
        return Promise.resolve(self).__await__()


Thenable.register(Promise)


class BarePromise(Promise[T]):
    """A promise with no executor. Whoever makes one must fill in its slots."""

    __slots__ = ()
    __init__ = object.__init__


def pending_promise() -> Promise[Any]:
    scope = scope_here()
    if scope.fast_thread != get_ident():
        scope.check_can_schedule()
    promise: Promise[Any] = BarePromise()
    promise._begin(scope)
    return promise


def _promise_of(value: Any) -> Promise[Any]:
    promise = pending_promise()
    if issubclass(type(value), Promise):
        return value  # type: ignore[no-any-return]
    scope = promise._scope
    if type(value) is CoroutineType:
        promise = scope.loop.start_task(scope, value, copy_context())
    else:
        resolve(promise, value)
    return promise


def _combine(kind: type[combinators.Combinator], promises: Iterable[object]) -> Promise[Any]:
    result = pending_promise()
    kind(result).gather(promises, Promise.resolve)
    return result


class Then(BarePromise[T], Reaction):
    """The promise that `then` returns. To save an object, it is also the job that settles it."""

    __slots__ = ("_context", "_failed", "_ok", "_origin", "_source")
    _kind = WorkKind.THEN

    _ok: Callable[[Any], Any] | None
    _failed: Callable[[Any], Any] | None
    _context: Context

    def _check(self) -> None:
        check_optional_callables(self._ok, self._failed)
        if self._scope.fast_thread != get_ident():
            self._scope.check_can_schedule()
            self._origin = self._scope.loop.origin_here()

    def _wait_for(self, source: Settleable) -> None:
        scope = self._scope
        if not scope.may_queue_job(self._context):
            self._abort_in_endless_chain("handler")
            return
        source._subscribe(self)
        if source._state == PENDING and scope.parent is not None:
            scope.add_waiting_then(self)

    def _subject(self) -> object:
        handler = self._failed if self._source._state == REJECTED else self._ok
        return "(passes the outcome on)" if handler is None else handler

    def _run(self) -> None:
        source, context = self._source, self._context
        if source._state == FULFILLED:
            handler, argument = self._ok, source._value
        else:
            handler, argument = self._failed, source._value.error
        # The user may keep this promise, which must not keep its handlers or its source alive.
        self._ok = self._failed = None
        del self._source, self._context
        if handler is None:
            self._settle_like(source)
        elif self._scope.fast_thread is None and not self._scope.may_run_handlers():
            self._skip(source)
        else:
            try:
                result = call_with(context, handler, argument)
            except BaseException as error:
                self._fail(error, self._error_notes(handler))
            else:
                if result is None and self._reactions is None and self._state == PENDING:
                    self._state = FULFILLED  # The fast path of `resolve`.
                    self._value = None
                else:
                    resolve(self, result, context)

    def _skip(self, source: Settleable) -> None:
        source._lose_handler()
        self._abort("the handler's scope ended before it could run")

    def _abandon(self) -> None:
        source = getattr(self, "_source", None)
        if source is not None and source._unsubscribe(self):
            self._ok = self._failed = None
            del self._source, self._context
            self._skip(source)


class _Finally:
    def __init__(self, fn: Callable[[], object], source: Settleable) -> None:
        self.__qualname__ = name_of(fn)
        self._fn = fn
        self._source = source

    def __call__(self, _: object) -> Promise[Any]:
        try:
            clean_up = Promise.resolve(self._fn())
        except BaseException as error:
            if self._source._state == REJECTED:
                show_after(error, self._source._value.error)
            raise
        result = pending_promise()
        result._value = clean_up
        clean_up._subscribe(_AfterFinally(result, self._source))
        return result


class _AfterFinally(Reaction):
    """Passes on the original outcome, with its notes, unless `finally_`'s function failed."""

    __slots__ = ("_origin", "_original", "_result", "_scope", "_source")
    _kind = WorkKind.PROMISE

    def __init__(self, result: Settleable, original: Settleable) -> None:
        self._scope = result._scope
        self._origin = None
        self._result = result
        self._original = original

    def _subject(self) -> object:
        return "(passes the outcome on)"

    def _run(self) -> None:
        source, original = self._source, self._original
        if source._state == FULFILLED:
            source = original
        elif original._state == REJECTED:
            if is_routine_abort(source._value.error):
                source = original  # A cancelled clean-up must not hide a real error.
            else:
                show_after(source._value.error, original._value.error)
        self._result._settle_like(source)
