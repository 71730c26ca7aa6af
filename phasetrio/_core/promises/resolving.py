"""The resolution procedure of Promises/A+: a promise follows a promise, a task or a thenable."""

from __future__ import annotations

import abc
from contextvars import Context, copy_context
from threading import get_ident
from types import CoroutineType, NoneType
from typing import TYPE_CHECKING, Any

from trio.lowlevel import enable_ki_protection

from ..base.calling import call, call_here
from ..base.kinds import WorkKind
from ..base.origins import find_origin, name_of
from ..base.safety import check_stack_room
from ..scheduling.drain import DONE
from ..scheduling.work import Job
from .settling import FULFILLED, PENDING, Reaction, Settleable

if TYPE_CHECKING:
    from collections.abc import Callable


# Checking for an abstract base class costs as much as a whole job, so we rule these out first.
PLAIN_TYPES = frozenset([NoneType, bool, int, float, str, bytes, tuple, list, dict])


class Adoptable(abc.ABC):  # noqa: B024
    """The base of `Thenable`. That class needs `Promise`, so we cannot import it here."""

    __slots__ = ()


def resolve(promise: Settleable, value: Any, context: Context | None = None) -> None:
    """Fulfil `promise` with `value`, or have it follow `value`.

    A coroutine or a thenable will run in `context`, which by default is the current one.
    """
    kind = type(value)  # Not `isinstance`, which a dead proxy would fail.
    if type(kind) is type and kind in PLAIN_TYPES:  # A metaclass may forbid hashing.
        promise._settle(FULFILLED, value)
    elif value is promise:
        promise._reject(TypeError("a promise cannot be resolved with itself"))
    elif issubclass(kind, Settleable):
        _follow(promise, value)
    elif kind is CoroutineType:
        scope = promise._scope
        _follow(promise, scope.loop.start_task(scope, value, _copy(context)))
    elif type(kind).__hash__ is not None and issubclass(kind, Adoptable):
        _follow_thenable(promise, value, _copy(context))
    else:
        promise._settle(FULFILLED, value)


def _copy(context: Context | None) -> Context:
    return copy_context() if context is None else context.copy()


def _follow(promise: Settleable, source: Settleable) -> None:
    if promise._state == PENDING:
        promise._value = source
    promise._scope.drain.add_microtask(Adoption(promise, source))


def _follow_thenable(promise: Settleable, thenable: object, context: Context) -> None:
    scope = promise._scope
    try:
        then = call(context, getattr, (thenable, "then", None))
    except BaseException as error:
        promise._fail(error, (f"Raised on reading the 'then' of a {type(thenable).__name__}",))
        return
    if not callable(then):
        promise._settle(FULFILLED, thenable)
    elif not scope.may_queue_job(context):
        promise._abort_in_endless_chain("thenable")
    else:
        scope.drain.add_microtask(ThenableCall(promise, then, context))


class Adoption(Reaction):
    """Makes one promise follow another. As in ECMAScript, that takes two microtasks."""

    __slots__ = ("_follower", "_origin", "_scope", "_source", "_subscribed")
    _kind = WorkKind.PROMISE

    def __init__(self, follower: Settleable, source: Settleable) -> None:
        self._scope = follower._scope
        self._origin = None
        self._follower = follower
        self._source = source
        self._subscribed = False

    def _subject(self) -> object:
        return "(follows a returned promise)"

    def _run(self) -> None:
        if self._subscribed:
            self._follower._settle_like(self._source)
        else:
            self._subscribed = True
            self._source._subscribe(self)


class ThenableCall(Job):
    __slots__ = ("_context", "_origin", "_promise", "_scope", "_then")
    _kind = WorkKind.THEN

    def __init__(self, promise: Settleable, then: Callable[..., object], context: Context) -> None:
        self._scope = promise._scope
        self._origin = self._scope.loop.origin_here()
        self._promise = promise
        self._then = then
        self._context = context

    def _subject(self) -> object:
        return self._then

    def _run(self) -> None:
        if not self._scope.may_run_handlers():
            self._promise._abort("the promise's scope ended before its thenable was called")
            return
        try:
            self._context.run(Resolvers(self._promise).pass_to, self._then, "thenable")
        except BaseException as error:
            self._promise._fail(error, self._error_notes(self._then))


class Resolvers:
    """The pair of functions that settle a promise. Only the first call of either counts."""

    __slots__ = ("_promise",)

    def __init__(self, promise: Settleable) -> None:
        self._promise: Settleable | None = promise

    def pass_to(self, fn: Callable[..., object], role: str) -> None:
        """Call ``fn(resolve, reject)``. Its error is a rejection, unless it has called one."""
        assert self._promise is not None
        scope, context = self._promise._scope, copy_context()
        try:
            result = call_here(fn, self.resolve, self.reject)
        except Exception as error:
            self._reject(error, (f"Raised by {name_of(fn)} ({role})",))
        else:
            if type(result) is CoroutineType:
                scope.loop.start_task(scope, result, context).catch(self.reject)

    @enable_ki_protection
    def resolve(self, value: object = None) -> None:
        promise = self._promise
        if promise is None:
            return
        scope = promise._scope
        if scope.fast_thread != get_ident():
            scope.loop.check_thread()
        if promise._reactions is not None and scope.drain.state in DONE:
            check_stack_room()  # The first job of a drain calls into trio.
        self._promise = None
        try:
            resolve(promise, value)
        except BaseException:
            self._promise = promise  # So that an executor's error still rejects it.
            raise

    @enable_ki_protection
    def reject(self, error: BaseException) -> None:
        if not isinstance(error, BaseException):
            raise TypeError(
                f"a promise is rejected with an exception, such as ValueError(...), not {error!r}"
            )
        watched = self._promise is not None and self._promise._scope.loop.tracks_origins
        origin = find_origin() if watched else None
        self._reject(error, (f"Rejected at {origin}",) if origin else ())

    def _reject(self, error: BaseException, notes: tuple[str, ...]) -> None:
        promise = self._promise
        if promise is not None:
            promise._scope.loop.check_thread()
            promise._reject(error, notes)
            self._promise = None
