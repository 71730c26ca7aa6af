"""The state of a promise, and the jobs that wait for it to change.

A promise goes from PENDING to FULFILLED or REJECTED, once. Whatever waits for that is a
`Reaction`: a job that is queued as a microtask when the promise settles. It goes to the drain of
its own scope, which may be in another loop.

Settling a promise only queues jobs, and never settles another promise directly. So a chain of
any length needs no recursion.
"""

from __future__ import annotations

from threading import get_ident
from typing import TYPE_CHECKING, Any

import attrs

from ..base.errors import NoLoopError, is_routine_abort, routine_abort
from ..scheduling.work import Job

if TYPE_CHECKING:
    from types import TracebackType

    from ..scheduling.scope import ScopeState

# Plain integers, since an enum's members cost a lookup at every use.
PENDING, FULFILLED, REJECTED = range(3)


@attrs.frozen
class Rejection:
    """It is passed along a chain unchanged, so that an unhandled one can say where it began."""

    error: BaseException
    traceback: TracebackType | None
    notes: tuple[str, ...]


class Reaction(Job):
    """A job that is queued when `_source` settles."""

    __slots__ = ()

    _source: Settleable


class Settleable:
    """All of a promise but its public methods."""

    __slots__ = ("__weakref__", "_handlers", "_reactions", "_scope", "_state", "_value")

    _scope: ScopeState
    _state: int
    # Once settled, the value or a `Rejection`. Until then, it may refer to whatever is going to
    # settle it. A scope holds its waiting handlers weakly, so that reference keeps them alive
    # for as long as anybody could see them aborted.
    _value: Any
    _reactions: Reaction | dict[Reaction, None] | None  # Most have just one.
    _handlers: int  # If it is rejected while this is 0, the rejection may be unhandled.

    def _begin(self, scope: ScopeState) -> None:
        self._scope = scope
        self._state = PENDING
        self._reactions = None
        self._handlers = 0

    def _status(self) -> str:
        if self._state == PENDING:
            return "pending"
        if self._state == FULFILLED:
            return f"fulfilled: {self._value!r}"
        return f"rejected: {self._value.error!r}"

    def _unwrap(self) -> Any:
        if self._state == REJECTED:
            raise self._value.error.with_traceback(self._value.traceback)
        return self._value

    # Waiting

    def _subscribe(self, reaction: Reaction) -> None:
        reaction._source = self  # type: ignore[misc]  # The slot is in each subclass.
        self._handlers += 1
        foreign = self._state == PENDING and reaction._scope.loop is not self._scope.loop
        if foreign and not self._share_with_loop():
            self._handlers -= 1
            _wrong_thread_promise(reaction._scope)._subscribe(reaction)
            return
        if self._state != PENDING:
            reaction._scope.drain.add_microtask(reaction)
        elif self._reactions is None:
            self._reactions = reaction
        elif type(self._reactions) is dict:
            self._reactions[reaction] = None
        else:
            self._reactions = {self._reactions: None, reaction: None}  # type: ignore[dict-item]

    def _share_with_loop(self) -> bool:
        """Let another loop wait for us. Returns False if that loop is on another thread."""
        loop = self._scope.loop
        if loop.ended:
            self._loop_ended()
        elif loop.thread == get_ident():
            self._scope.loop.share(self)
        else:
            return False
        return True

    def _unsubscribe(self, reaction: Reaction) -> bool:
        """Return whether it was still waiting, as opposed to queued."""
        if self._reactions is reaction:
            self._reactions = None
        elif type(self._reactions) is dict and reaction in self._reactions:
            del self._reactions[reaction]
        else:
            return False
        return True

    def _lose_handler(self) -> None:
        self._handlers -= 1
        if self._state == REJECTED and not self._handlers:
            self._scope.drain.add_rejection(self)

    def _await_cancelled(self) -> None:
        self._lose_handler()

    # Settling

    def _settle(self, state: int, value: Any) -> None:
        if self._state != PENDING:
            return
        reactions, self._reactions = self._reactions, None
        self._state = state
        self._value = value
        try:
            if reactions is not None:
                for reaction in reactions if isinstance(reactions, dict) else (reactions,):
                    reaction._scope.drain.add_microtask(reaction)
            if state == REJECTED and not self._handlers:
                self._scope.drain.add_rejection(self)
        except BaseException as error:
            self._scope.loop.crash(error)
            raise

    def _settle_like(self, source: Settleable) -> None:
        self._settle(source._state, source._value)

    def _reject(self, error: BaseException, notes: tuple[str, ...] = ()) -> None:
        self._settle(REJECTED, Rejection(error, error.__traceback__, notes))

    def _fail(self, error: BaseException, notes: tuple[str, ...]) -> None:
        """Reject with what a user's function raised. But Ctrl-C and the like go to the scope."""
        if isinstance(error, Exception):
            self._scope.loop.notify_raised(error)
            self._reject(error, notes)
        else:
            self._scope.report(error, notes)
            self._abort(f"interrupted by {type(error).__name__}")

    def _abort(self, message: str) -> None:
        self._reject(routine_abort(message))

    def _abort_in_endless_chain(self, what: str) -> None:
        self._abort(
            f"the {what} was dropped to let its scope close. It seemed to be part of an endless "
            "chain of ticks or microtasks, each queuing the next"
        )

    def _loop_ended(self) -> None:
        self._abort("the promise's loop ended before it settled")

    def _report_if_unhandled(self) -> None:
        rejection = self._value
        if self._handlers or is_routine_abort(rejection.error):
            return
        self._handlers += 1  # So that it is reported only once.
        phase = self._scope.loop.phase.value
        note = (
            f"Unhandled rejection, noticed in the {phase} phase: nothing was awaiting this task or "
            "promise when it failed. If you await it later, call its catch() when you start it, "
            "or await it with the others in Promise.all_settled"
        )
        self._scope.report_rejection(rejection.error, self, (*rejection.notes, note))


def _wrong_thread_promise(scope: ScopeState) -> Settleable:
    refusal = Settleable()
    refusal._begin(scope)
    refusal._reject(
        NoLoopError(
            "this promise belongs to a loop on another thread. Have that loop send its "
            "outcome here with scope.call_threadsafe(fn, *args)"
        )
    )
    return refusal
