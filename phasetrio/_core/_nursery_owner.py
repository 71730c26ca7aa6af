"""The inside of `scope_of`: a scope that lodges in somebody else's nursery.

A keeper holds a nursery open, so this scope may have one only while something is
ref'd. At other times it is deaf, and starts a keeper before it schedules or runs
anything: that tells a live nursery from a cancelled or a closed one. Meanwhile the
`NurseryWatch` tells it if the nursery closes.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from ._errors import flat_group
from ._owner import Owner
from ._tasks import with_check

if TYPE_CHECKING:
    from collections.abc import Awaitable, Coroutine

    from ._engine import Engine

T = TypeVar("T")


async def _raise_in_nursery(error: BaseException) -> None:
    __tracebackhide__ = True
    raise error


class NurseryOwner(Owner):
    def __init__(self, engine: Engine, nursery: trio.Nursery, parent: Owner) -> None:
        super().__init__(engine, nursery, parent)
        self._has_keeper = False

    def _nursery_is_open(self) -> bool:
        return self.nursery in self.nursery.parent_task.child_nurseries

    def has_exited(self) -> bool:
        return self.engine.ended or not self._nursery_is_open()

    def check_usable(self) -> None:
        # After a cancellation we are done at once, but the nursery may still be unwinding.
        if self.engine.ended:
            self._refuse()
        self.engine.check_thread()
        if not self._nursery_is_open():
            self._nursery_closed()
            self._refuse()

    def admit(self) -> None:
        self.check_usable()
        if self.deaf:
            if not self._summon():
                self._refuse()
            # If we wound up after a cancellation, we do so again once these jobs have run.
            self.sealed = self.sealed and not self.closed
            self.closed = False
            self.drain.add_review(self)

    def rouse(self) -> None:
        if self.deaf and not self.closed and self._summon():
            self.drain.add_review(self)

    def may_react(self) -> bool:
        self.rouse()
        return not (self.sealed or self.closed)

    def supervise(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        # An unref'd task has no keeper to tell it that the nursery has gone.
        return with_check(coroutine, self._check_step)

    def _check_step(self) -> None:
        if not self._has_keeper:
            self.rouse()

    def _can_raise(self) -> bool:
        if not self._summon():
            return False
        self.drain.add_review(self)
        return True

    async def listen(self) -> None:
        """Get a keeper to sleep, so that a callback can start safely."""
        # A dismissed keeper must leave first, or an idle hook would hold the nursery for ever.
        if (self._keeper_wanted or not self._has_keeper) and self._summon():
            self.engine.departing[self] = None
        await super().listen()

    def notice_closing(self) -> None:
        if self.deaf and not self._nursery_is_open():
            self._nursery_closed()

    def _summon(self) -> bool:
        if self.engine.ended:
            self._nursery_closed()
            return False
        if self._has_keeper:
            self._want_keeper()
        else:
            try:
                self.start_keeper(self._check_cancelled)
            except RuntimeError:
                self._nursery_closed()
                return False
            self._has_keeper = True
        if self.nursery.cancel_scope.cancel_called:
            self.cancel()
        return True

    def _check_cancelled(self) -> None:
        if trio.current_effective_deadline() == -math.inf:
            self.cancel()

    def _nursery_closed(self) -> None:
        self.closed = True
        if not self.stopped and self in self.engine.owners:
            self._stop()
        self.stopped = True

    def _keeper_left(self) -> None:
        self._has_keeper = False
        if self.errors:
            errors, self.errors = self.errors, []
            for error in flat_group(errors).exceptions:
                self.nursery.start_soon(_raise_in_nursery, error)

    def _evict(self) -> None:
        self.cancel()  # The nursery is not ours to cancel.

    def _retire(self) -> None:
        self._dismiss_keeper()
        if self.handles or self.suspended or self.waiting_thens:
            self.engine.nursery_watch.add(self)
        else:
            self._unregister()

    def _outlasted_root(self) -> None:
        self._stop()

    def _unregister(self) -> None:
        self.engine.nursery_watch.discard(self)
        super()._unregister()
