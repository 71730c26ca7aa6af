"""Promises that a handle settles, such as `timers.sleep`'s. Cancelling the handle aborts them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, final

from ..scheduling.current import usable_scope
from ..scheduling.handle import CancelAwareCallback, Handle
from .promise import Promise
from .resolving import resolve

if TYPE_CHECKING:
    from collections.abc import Callable

    import outcome

    from .settling import Reaction

T = TypeVar("T")


@final
class HandlePromise(Promise[T]):
    """Its handle is unref'd when its last waiter is cancelled, and ref'd if another comes.

    Otherwise ``await timers.sleep(60)`` under a short deadline would hold its scope for a minute.
    """

    __slots__ = ("_handle", "_lost_its_waiters", "_name", "_origin")

    def __init__(self, name: str, schedule: Callable[[CancelAwareCallback], Handle]) -> None:
        self._begin(usable_scope())
        self._name = name
        self._origin = self._scope.loop.origin_here()
        self._lost_its_waiters = False
        self._handle = schedule(
            CancelAwareCallback(name, self._settle_with, self._handle_cancelled)
        )

    def _settle_with(self, result: outcome.Outcome[object]) -> None:
        with self._scope.loop.crash_on_error:
            try:
                value = result.unwrap()
            except BaseException as error:
                where = (f"Scheduled at {self._origin}",) if self._origin else ()
                self._fail(error, (f"Raised by {self._name}", *where))
            else:
                resolve(self, value)

    def _handle_cancelled(self) -> None:
        self._abort(f"{self._name} was cancelled")

    def _await_cancelled(self) -> None:
        super()._await_cancelled()
        if not self._handlers and self._handle.has_ref():
            self._lost_its_waiters = True
            self._handle.unref()

    def _subscribe(self, reaction: Reaction) -> None:
        if self._lost_its_waiters:
            self._lost_its_waiters = False
            self._handle.ref()
        super()._subscribe(reaction)


def promise_from(name: str, schedule: Callable[[CancelAwareCallback], Handle]) -> Promise[Any]:
    """A promise that ``schedule(callback)`` arranges to settle, by passing it an outcome."""
    return HandlePromise(name, schedule)
