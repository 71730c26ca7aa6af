"""Library promises: those that a handle settles, and that its cancellation aborts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, final

from ._current import current_owner
from ._observing import find_origin
from ._promise import Promise

if TYPE_CHECKING:
    from collections.abc import Callable

    import outcome

    from ._handles import Handle
    from ._reaction import Reaction

T = TypeVar("T")


@final
class Settler:
    """Given to a handle as its callback. `Handle.cancel` knows to abort it."""

    def __init__(self, name: str, promise: Promise[Any]) -> None:
        self.__qualname__ = name
        self._promise = promise
        self._origin = find_origin() if promise._owner.engine.watched else None

    def __call__(self, result: outcome.Outcome[object]) -> None:
        try:
            value = result.unwrap()
        except BaseException as error:
            notes = [f"Raised by {self.__qualname__}"]
            if self._origin:
                notes.append(f"Scheduled at {self._origin}")
            self._promise._fail(error, tuple(notes))
        else:
            self._promise._resolve(value)

    def abort(self) -> None:
        self._promise._abort(f"{self.__qualname__} was cancelled")


class HandlePromise(Promise[T]):
    """Once its last waiter is cancelled, its handle stops holding the scope open.

    So ``await timers.sleep(60)`` under a deadline does not delay the scope's exit.
    """

    __slots__ = ("_abandoned", "_handle")

    _abandoned: bool
    _handle: Handle

    def _await_cancelled(self) -> None:
        super()._await_cancelled()
        if not self._handlers and self._handle.has_ref():
            self._abandoned = True
            self._handle.unref()

    def _subscribe(self, reaction: Reaction) -> None:
        if self._abandoned:
            self._abandoned = False
            self._handle.ref()
        super()._subscribe(reaction)


def promise_from(name: str, schedule: Callable[[Settler], Handle]) -> Promise[Any]:
    """A promise that ``schedule(callback)`` arranges to settle, by passing it an outcome."""
    promise: HandlePromise[Any] = object.__new__(HandlePromise)
    promise._begin(current_owner())
    promise._abandoned = False
    promise._handle = schedule(Settler(name, promise))
    return promise
