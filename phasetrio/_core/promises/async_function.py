"""JavaScript's async function, which starts at once in its caller and carries on as microtasks.

A trio task cannot do that, since its first step comes in a later pass. So we drive the coroutine
ourselves, with no task. When it awaits a promise, `await_promise` yields that promise to us, and
we resume the coroutine in a microtask once the promise has settled.

The price is that it cannot await anything of trio's. Trio would take the current task for the
waiter, and that task is whichever one happens to be running the drain.
"""

from __future__ import annotations

import functools
import inspect
import sys
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from trio.lowlevel import enable_ki_protection

from ..._frames import is_our_frame, is_trios_frame
from ..._trio_internals.tasks import is_entering_cancel_scope
from ..base.calling import call
from ..base.errors import routine_abort
from ..base.kinds import WorkKind
from ..base.origins import Origin, name_of
from ..scheduling.cancel_watcher import PARKED
from ..scheduling.current import scope_here
from ..scheduling.lifecycle import CANCELLED
from .awaiting import DRIVER
from .promise import Promise
from .resolving import resolve
from .settling import PENDING, Reaction

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from types import FrameType

    from ..scheduling.scope import ScopeState

P = ParamSpec("P")
T = TypeVar("T")


def async_function(fn: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Promise[T]]:
    """Make an ``async def`` start at once when called, and return a `Promise`.

    This is for ports from JavaScript. The function has no trio task, so it may await
    only promises, and may not use cancel scopes or nurseries: for those, use `spawn`.
    """
    if not inspect.iscoroutinefunction(fn):
        raise TypeError(f"@async_function goes on an 'async def', not on {fn!r}")

    @functools.wraps(fn)
    @enable_ki_protection
    def start(*args: P.args, **kwargs: P.kwargs) -> Promise[T]:
        scope = scope_here()
        scope.check_can_schedule()
        promise = AsyncCall(scope, fn(*args, **kwargs))
        with scope.loop.crash_on_error:  # `_step` lets no error of the function's out.
            promise._step(None)
        return promise

    return start


class _TrioCallDetector:
    """A profile function that stops a call into trio before it can touch trio's state."""

    def __init__(self, function: object) -> None:
        self.error: TypeError | None = None
        self._function = function

    def __call__(self, frame: FrameType, event: str, _: object) -> None:
        if event != "call" or not is_trios_frame(frame):
            return
        code = frame.f_code
        awaited = code.co_flags & inspect.CO_COROUTINE and not _is_discarding(frame.f_back)
        if awaited or is_entering_cancel_scope(frame):
            self.error = _misuse(self._function, f"trio's {code.co_qualname}")
            raise self.error


def _is_discarding(caller: FrameType | None) -> bool:
    """A cancelled scope closes coroutines that never began. A profiler sees that as a call too."""
    if caller is None or not is_our_frame(caller):
        return False
    return not caller.f_code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)


def _misuse(function: object, what: str) -> TypeError:
    return TypeError(
        f"the async_function {name_of(function)} used {what}, but it has no trio task, so it "
        "can await only promises. Run that part as a task: 'await phasetrio.spawn(async_fn)'"
    )


class AsyncCall(Promise[T], Reaction):
    """One call of an async function: its promise, and its reaction to what it awaits."""

    __slots__ = ("_context", "_coroutine", "_interrupted", "_origin", "_source")
    _kind = WorkKind.AWAIT

    def __init__(self, scope: ScopeState, coroutine: Coroutine[Any, Any, T]) -> None:
        self._begin(scope)
        self._coroutine = coroutine
        self._context: Context = copy_context()
        self._origin = None
        self._interrupted = False

    def _subject(self) -> object:
        return self._coroutine

    def _run(self) -> None:
        scope = self._scope
        if scope.suspended:
            scope.suspended.pop(self, None)
        source = self._source
        del self._source
        # A sealed scope whose watcher is still parked lets a `finally` block go on awaiting.
        is_parked = scope.cancel_watcher.state is PARKED
        if self._interrupted or not (is_parked or scope.may_run_handlers()):
            self._interrupted = False
            source._lose_handler()
            self._step(routine_abort("the async function's scope ended while it waited"))
        else:
            self._step(None)

    def _abandon(self) -> None:
        """Throw `AbortError` in, unless it is about to resume anyway."""
        if self._source._unsubscribe(self):
            self._interrupted = True
            self._scope.drain.add_microtask(self)

    def _close(self) -> None:
        try:
            call(self._context, self._coroutine.close, ())
        except BaseException as error:
            self._scope.report(error, self._error_notes(self._coroutine))

    def _step(self, error: BaseException | None) -> None:
        outer_profile = sys.getprofile()
        detector = None
        # We leave somebody else's profiler alone, since one written in C could not be put back.
        if self._scope.loop.debug and isinstance(outer_profile, _TrioCallDetector | None):
            detector = _TrioCallDetector(self._coroutine)
        resume = self._coroutine.send if error is None else self._coroutine.throw
        was_driving, DRIVER.is_async_function = DRIVER.is_async_function, True
        awaited, ending = None, None
        try:
            if detector is not None:
                sys.setprofile(detector)
            awaited = call(self._context, resume, (error,))
        except BaseException as raised:
            ending = raised
        if detector is not None:
            sys.setprofile(outer_profile)
        DRIVER.is_async_function = was_driving

        if detector is not None and detector.error is not None:
            self._misbehaved(detector.error)
        elif isinstance(ending, StopIteration):
            resolve(self, ending.value, self._context)
        elif ending is not None:
            self._fail(ending, self._error_notes(self._coroutine))
        elif isinstance(awaited, Promise):
            self._wait_for(awaited)
        else:
            self._misbehaved(_misuse(self._coroutine, "an awaitable that is not a promise"))

    def _wait_for(self, promise: Promise[Any]) -> None:
        scope = self._scope
        if not scope.may_queue_job(self._context):
            self._close()
            self._abort_in_endless_chain("async function")
            return
        if scope.loop.tracks_origins:
            frame = self._coroutine.cr_frame  # type: ignore[attr-defined]
            self._origin = Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        if scope.suspended is None:
            scope.suspended = {}
        scope.suspended[self] = None
        promise._subscribe(self)
        if promise._state == PENDING and scope.state >= CANCELLED:
            self._abandon()

    def _misbehaved(self, error: TypeError) -> None:
        frame = self._coroutine.cr_frame  # type: ignore[attr-defined]
        if frame is not None:
            error.add_note(f"At {frame.f_code.co_filename}:{frame.f_lineno}")
        self._close()
        self._scope.report(error, self._error_notes(self._coroutine))
        self._handlers += 1  # So that it is not reported again, as unhandled.
        self._reject(error)
