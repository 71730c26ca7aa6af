"""Scopes that live in a nursery beside its tasks: `scope_of` and `open_nursery`.

A keeper holds a nursery open, so these may have one only while something is ref'd. At other
times they are not listening, and start a keeper before they schedule or run anything: that
tells a live nursery from a cancelled or a closed one.
"""

from __future__ import annotations

import math
import types
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from ..base.safety import check_stack_room
from ..base.tracebacks import flat_group
from .lifecycle import CLOSED, OPEN, SEALED, Change
from .owner import Owner

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Generator

    from .error_handlers import ErrorHandlers
    from .nursery_watch import NurseryWatch
    from .roster import Roster

T = TypeVar("T")


async def _raise_in_nursery(error: BaseException) -> None:
    __tracebackhide__ = True
    raise error


@types.coroutine
def _calling_between_steps(
    coroutine: Coroutine[Any, Any, T], fn: Callable[[], object]
) -> Generator[Any, Any, T]:
    resume, argument = coroutine.send, None
    while True:
        try:
            message = resume(argument)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            resume, argument = coroutine.send, (yield message)
        except BaseException as error:
            resume, argument = coroutine.throw, error
        fn()


class NurseryOwner(Owner):
    """The scope of somebody else's nursery. While it has no keeper, `watch` sees that close."""

    __slots__ = ("_has_keeper", "_watch", "_watched_task")

    def __init__(
        self,
        roster: Roster[Owner],
        nursery: trio.Nursery,
        parent: Owner,
        handlers: ErrorHandlers | None,
        watch: NurseryWatch | None,
        *,
        is_outsider: bool,
    ) -> None:
        super().__init__(roster, nursery, parent, handlers, is_outsider=is_outsider)
        self._watch = watch
        self._watched_task: trio.lowlevel.Task | None = None
        self._has_keeper = False

    def _nursery_is_open(self) -> bool:
        nursery = self.nursery
        return nursery is not None and nursery in nursery.parent_task.child_nurseries

    def has_exited(self) -> bool:
        return self.root.state >= SEALED or not self._nursery_is_open()

    def check_usable(self) -> None:
        # After a cancellation we are closed at once, but the nursery may still be unwinding.
        if self.loop.ended:
            self._refuse()
        self.loop.check_thread()
        if not (self._has_keeper or self._nursery_is_open()):
            self._nursery_closed()
            self._refuse()

    def admit(self) -> None:
        if not self.loop.runs_here():
            self.check_usable()
        check_stack_room()
        if not self.listening:
            if not self._summon_keeper():
                self._refuse()
            if self.state is CLOSED:
                self._change(Change.MORE_CLEAN_UP)

    def wake_keeper(self) -> None:
        if not self.listening and self.state is not CLOSED:
            self._summon_keeper()

    def supervise(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        # An unref'd task has no keeper to tell it that the nursery has gone.
        return _calling_between_steps(coroutine, self._before_task_step)

    def _before_task_step(self) -> None:
        if not self._has_keeper:
            self.wake_keeper()

    def _can_take_error(self) -> bool:
        return self._summon_keeper()

    async def listen(self) -> None:
        # A dismissed keeper must leave first, or an idle hook would hold the nursery for ever.
        if (self._keeper_wanted or not self._has_keeper) and self._summon_keeper():
            self.roster.out_of_work[self] = None
        await super().listen()

    def notice_cancellation(self) -> None:
        unheard = self.state is OPEN and not self.listening and self.loop.runs_here()
        if unheard and self.cancel_scope.cancel_called:
            self.cancel_scope.cancelled_caught |= bool(self.handles)  # As a keeper would have it.
            self.cancel()

    def notice_closing(self) -> None:
        self.notice_cancellation()
        if not self.listening and not self._nursery_is_open():
            self._nursery_closed()

    def _summon_keeper(self) -> bool:
        try:
            if self.loop.ended or not (self._has_keeper or self._start_keeper()):
                self._nursery_closed()
                return False
            self._has_keeper = True
            self.want_keeper()
            if self.cancel_scope.cancel_called:
                self.cancel()
                self.want_keeper()  # A scope with nothing in it closes at once.
        except BaseException as error:
            self.loop.guard.crash(error)
            raise
        return True

    def _start_keeper(self) -> bool:
        if (nursery := self.nursery) is None:
            return False
        try:
            trio.Nursery.start_soon(nursery, self.keep, name="phasetrio scope")
        except RecursionError:
            raise
        except RuntimeError:  # It has closed.
            return False
        return True

    def _keeper_may_sleep(self) -> bool:
        self.notice_cancellation()
        # Whatever wanted the keeper may have been only a job, which has run by now.
        if self._keeper_wanted and not self.refs and self not in self.roster.out_of_work:
            self.drain.add_review(self)
        return self._keeper_wanted

    def _keeper_left(self) -> None:
        self._has_keeper = False
        if self.state is OPEN and trio.current_effective_deadline() == -math.inf:
            self.cancel()  # It was dismissed before it could hear.
        if errors := self.pop_errors():
            assert self.nursery is not None
            for error in flat_group(errors).exceptions:
                self.nursery.start_soon(_raise_in_nursery, error)

    def _nursery_closed(self) -> None:
        was_open = self.state is OPEN
        self._change(Change.CLOSE)
        if not self._has_keeper:
            self.forget_block()
        if was_open and self in self.roster.active:
            self._stop()

    def evict(self) -> None:
        self.cancel()  # The nursery is not ours to cancel.

    def _stopped_with_no_refs(self) -> None:
        if self._is_quiet() and not self.has_waiters():
            self.close()  # This saves a pass of trio's scheduler, and `admit` can undo it.
        else:
            self.drain.add_review(self)

    def _retire(self) -> None:
        if self.inbound_calls and self._has_keeper:
            return
        self._dismiss_keeper()
        if not (self.handles or self.has_waiters()):
            self._unregister()
        elif self._watch is not None and (nursery := self.nursery) is not None:
            self._watched_task = nursery.parent_task
            self._watch.add(self, self._watched_task)

    def _outlasted_root(self) -> None:
        self._change(Change.RAN_OUT_OF_WORK)
        self._stop()

    def _unregister(self) -> None:
        if self._watch is not None and self._watched_task is not None:
            self._watch.discard(self, self._watched_task)
            self._watched_task = None
        super()._unregister()


class OwnNurseryOwner(NurseryOwner):
    """The scope of an `open_nursery`, whose block sees the nursery close.

    If anything is left then, the block's own task is the keeper until that has ended too.
    """

    _in_body = True
    _block_is_keeper = False

    def admit_timeout(self) -> None:
        # The commonest use is one timeout for each request. While the body holds the nursery
        # open, that needs no keeper unless it falls due.
        alone = self._in_body and self.state is OPEN and not (self._has_keeper or self.handles)
        if alone and self.loop.runs_here() and not self.cancel_scope.cancel_called:
            check_stack_room()
            self.want_keeper()
        else:
            self.admit()

    def _nursery_is_open(self) -> bool:
        return self.nursery is not None

    def has_exited(self) -> bool:
        return Owner.has_exited(self) if self._block_is_keeper else super().has_exited()

    def _start_keeper(self) -> bool:
        # If the nursery has just closed, the block's task is on its way.
        return super()._start_keeper() or self.nursery is not None

    def _stop_taking_calls(self) -> bool:
        # The body's end is not the scope's, since the nursery's tasks may schedule more.
        return super()._stop_taking_calls() if self._block_is_keeper else self.stopped

    def body_ended(self) -> None:
        self._in_body = False
        if self.handles and not self._has_keeper:
            self.notice_cancellation()
            if self.refs > 1:
                self._summon_keeper()
        if self.refs == 1 and self.state is OPEN and self._is_quiet():
            self.refs = 0
            self.review()  # This saves a pass of trio's scheduler.
        else:
            super().body_ended()

    def _retire(self) -> None:
        if self._block_is_keeper:
            Owner._retire(self)
        else:
            super()._retire()

    def _keeper_left(self) -> None:
        if not self._block_is_keeper:
            super()._keeper_left()

    def close_if_empty(self) -> bool:
        """Call this once the nursery has closed. If it returns False, await `see_out`."""
        with self.roster.lock:
            if self in self.roster.active or self.inbound_calls:
                return False
            self._change(Change.CLOSE)
            self.forget_block()
        return True

    async def see_out(self, cancelled: bool) -> None:
        self._block_is_keeper = self._has_keeper = True
        try:
            with self.loop.guard:
                self.want_keeper()
                if cancelled:
                    self.cancel()
            await self.keep()
        finally:
            self._has_keeper = False
            self.forget_block()
