"""Scopes that live in a nursery beside its tasks: `scope_of` and `open_nursery`.

A keeper holds a nursery open, so these may have one only while something is ref'd. At other
times they are not listening, and start a keeper before they schedule or run anything: that
tells a live nursery from a cancelled or a closed one.
"""

from __future__ import annotations

import enum
import math
from typing import TYPE_CHECKING, Any, TypeVar

import trio

from ..._trio_internals.tasks import CallBetweenSteps, mark_cancellation_caught
from ..base.origins import is_own_task
from ..base.safety import check_stack_room
from ..base.tracebacks import flat_group
from .lifecycle import CLOSED, OPEN, SEALED, Change
from .scope import ScopeState

if TYPE_CHECKING:
    from collections.abc import Awaitable, Coroutine

    from .error_handlers import ErrorHandlers
    from .instruments import TaskHooks
    from .loop_state import LoopState


T = TypeVar("T")


async def _raise_in_nursery(error: BaseException) -> None:
    __tracebackhide__ = True
    raise error


class NurseryScope(ScopeState):
    """The scope of somebody else's nursery. While it has no keeper, `watch` sees that close."""

    __slots__ = ("_has_keeper", "_watch", "_watched_task")

    def __init__(
        self,
        loop: LoopState,
        nursery: trio.Nursery,
        parent: ScopeState,
        handlers: ErrorHandlers | None,
        watch: TaskHooks,
        *,
        is_external: bool,
    ) -> None:
        super().__init__(loop, nursery, parent, handlers, is_external=is_external)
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

    def check_can_schedule(self) -> None:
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

    def wrap_task(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        # An unref'd task has no keeper to tell it that the nursery has gone.
        return CallBetweenSteps(coroutine, self._before_task_step)

    def _before_task_step(self) -> None:
        if not self._has_keeper:
            self.wake_keeper()

    def _can_take_error(self) -> bool:
        return self._summon_keeper()

    async def listen(self) -> None:
        # A dismissed keeper must leave first, or an idle hook would hold the nursery for ever.
        if (self._keeper_wanted or not self._has_keeper) and self._summon_keeper():
            self.registry.out_of_work[self] = None
        await super().listen()

    def notice_cancellation(self) -> None:
        unheard = self.state is OPEN and not self.listening and self.loop.runs_here()
        if unheard and self.cancel_scope.cancel_called:
            if self.handles:
                mark_cancellation_caught(self.cancel_scope)  # As a keeper would have done.
            self.cancel()

    def notice_closing(self) -> None:
        self.notice_cancellation()
        if not self.listening and not self._nursery_is_open():
            self._nursery_closed()

    def _summon_keeper(self) -> bool:
        try:
            had_keeper, self._has_keeper = self._has_keeper, True
            if self.loop.ended or not (had_keeper or self._start_keeper()):
                self._has_keeper = had_keeper
                self._nursery_closed()
                return False
            self.want_keeper()
            if self.cancel_scope.cancel_called:
                self.cancel()
                self.want_keeper()  # A scope with nothing in it closes at once.
        except BaseException as error:
            self.loop.crash(error)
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

    def drop_ref(self, refs: int = 1) -> None:
        super().drop_ref(refs)
        if not self.refs and not self.listening:
            self.drain.check_done_later(
                self
            )  # Its handles came and went, with no iteration to see out.

    def _keeper_may_sleep(self) -> bool:
        self.notice_cancellation()
        # Whatever wanted the keeper may have been only a job, which has run by now.
        if self._keeper_wanted and not self.refs and self not in self.registry.out_of_work:
            self._check_done_soon()
        return self._keeper_wanted

    def _keeper_left(self) -> None:
        self._has_keeper = False
        if self.state is OPEN and trio.current_effective_deadline() == -math.inf:
            self.cancel()  # It was dismissed before it could notify.
        if errors := self.pop_errors():
            assert self.nursery is not None
            for error in flat_group(errors).exceptions:
                self.nursery.start_soon(_raise_in_nursery, error)

    def _nursery_closed(self) -> None:
        was_open = self.state is OPEN
        self._change(Change.CLOSE)
        if not self._has_keeper:
            self.forget_block()
        if was_open and self in self.registry.active:
            self._stop()

    def force_cancel(self) -> None:
        self.cancel()  # The nursery is not ours to cancel.

    def _stopped_with_no_refs(self) -> None:
        if self._is_quiet() and not self.has_waiters():
            self.close()  # This saves a pass of trio's scheduler.
        else:
            self.drain.check_done_later(self)

    def _finish(self) -> None:
        if self.inbound_calls and self._has_keeper:
            return
        self._dismiss_keeper()
        if not (self.handles or self.has_waiters()):
            self._unregister()
        elif self._watched_task is None and (nursery := self.nursery) is not None:
            self._watched_task = nursery.parent_task
            self._watch.add(self._watched_task, self, self.notice_closing)

    def _root_is_waiting(self) -> None:
        self._change(Change.RAN_OUT_OF_WORK)
        self._stop()

    def _stop_watching(self) -> None:
        task, self._watched_task = self._watched_task, None
        if task is not None:
            self._watch.discard(task, self)

    def _unregister(self) -> None:
        self._stop_watching()
        super()._unregister()


class _Stage(enum.Enum):
    """What holds an `open_nursery` open."""

    BODY = enum.auto()
    TASKS = enum.auto()  # Or ref'd handles.
    ENDING = enum.auto()  # Only close callbacks, and unref'd tasks that are unwinding.


class OwnNurseryScope(NurseryScope):
    """The scope of an `open_nursery`, which knows when its body ends and its tasks exit.

    So a keeper that has once been needed stays, until the scope is all that the nursery has
    left. The scope then ends as any other does, before the nursery closes.
    """

    __slots__ = ("_stage",)

    def open(self) -> None:
        self._stage = _Stage.BODY
        self.add_ref()  # For the body.
        self.register()

    def check_can_set_timeout(self) -> None:
        # The commonest use is one timeout for each request. While the body holds the nursery
        # open, that needs no keeper unless it falls due.
        alone = self._stage is _Stage.BODY and not (self._has_keeper or self.handles)
        if (
            alone
            and self.state is OPEN
            and self.loop.runs_here()
            and not self.cancel_scope.cancel_called
        ):
            check_stack_room()
        else:
            self.check_can_schedule()

    def body_ended(self) -> None:
        self._stage = _Stage.TASKS
        if self.handles and not self._has_keeper:
            self.notice_cancellation()
            if self.refs > 1:
                self._summon_keeper()
        super().body_ended()

    def has_exited(self) -> bool:
        return self._stage is _Stage.ENDING or super().has_exited()

    def _finish(self) -> None:
        if self._has_keeper and not self._watch_another_task():
            with self.registry.lock:
                if not self.inbound_calls:
                    self._stage = _Stage.ENDING
            ScopeState._finish(self)

    def _watch_another_task(self) -> bool:
        """Any one will do, since we only need to know when the last has gone."""
        if self._watched_task is None and (nursery := self.nursery) is not None:
            others = (task for task in nursery.child_tasks if not is_own_task(task))
            self._watched_task = next(others, None)
            if self._watched_task is not None:
                self._watch.add(self._watched_task, self, self._notice_task_exit)
        return self._watched_task is not None

    def _notice_task_exit(self) -> None:
        self._stop_watching()
        if not self._watch_another_task():
            self.drain.check_done_later(self)

    def task_is_starting(self) -> None:
        """A scope that has run out of work cannot start again, so the nursery counts as closed."""
        if self._stage is _Stage.ENDING and not self.cancel_scope.cancel_called:
            raise RuntimeError("Nursery is closed to new arrivals")

    def block_exited(self) -> None:
        """At most a timeout with no keeper is left."""
        self._nursery_closed()
