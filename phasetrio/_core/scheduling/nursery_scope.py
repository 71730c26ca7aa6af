"""`NurseryScope`: the scope of `scope_of` and `open_nursery`, which shares a nursery with tasks.

Any other scope keeps a cancel watcher parked in its nursery from start to end. That won't do
here. The watcher is a task, so it holds the nursery open, and nothing would tell it to leave::

    async with trio.open_nursery() as nursery:
        scope_of(nursery).set_interval(report, 1).unref()
        await work()
    # This block must exit when `work` returns, but we never see that happen.

So the watcher comes and goes. While it is away, the nursery may be cancelled or may close
without our knowing. Hence the rule of this module: start the watcher before scheduling or running
anything. If trio refuses the task, the nursery has closed. If the nursery is cancelled, the task
finds out as it parks. The one exception is a lone timeout: see `check_can_set_timeout`.

When the watcher leaves depends on what we know of the nursery. That is `_holder`:

UNKNOWN  It is somebody else's, from `scope_of`. The watcher leaves whenever nothing ref'd is
         left, and the scope stays open. If it still has unref'd handles, we look after each step
         of the nursery's parent task to see whether the nursery has closed.
BODY     It is from `open_nursery`, and its body is running. A watcher that has started stays.
TASKS    The body has ended. When nothing ref'd is left, we wait for the nursery's tasks to exit.
NOTHING  They have exited, and the scope is ending as any other does. No task may start now.

`open_nursery` sets BODY as it opens, and the last three then follow each other in that order.
"""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any, TypeVar

from trio.lowlevel import current_task

from ..._trio_internals.tasks import (
    CallBetweenSteps,
    hide,
    is_open,
    mark_cancellation_caught,
    stop_hiding,
)
from ..base.origins import is_own_task
from ..base.safety import check_stack_room
from ..base.tracebacks import flat_group
from .cancel_watcher import ABSENT, LEAVING, PARKED, STARTING
from .lifecycle import CLOSED, OPEN, SEALED, Change
from .scope import ScopeState

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine

    import trio

    from .instruments import TaskHooks

T = TypeVar("T")


class _Holder(enum.Enum):
    """What holds the nursery open, apart from our own ref'd handles."""

    UNKNOWN = enum.auto()
    BODY = enum.auto()
    TASKS = enum.auto()
    NOTHING = enum.auto()


UNKNOWN, BODY, TASKS, NOTHING = _Holder


class NurseryScope(ScopeState):
    __slots__ = ("_holder", "_hook")

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._holder = UNKNOWN
        self._hook: tuple[TaskHooks, trio.lowlevel.Task] | None = None

    @property
    def made_the_nursery(self) -> bool:
        return self._holder is not UNKNOWN

    def _nursery_is_open(self) -> bool:
        nursery = self.nursery
        return nursery is not None and is_open(nursery)

    def has_exited(self) -> bool:
        is_ending = self._holder is NOTHING or self.loop.root.state >= SEALED
        return is_ending or not self._nursery_is_open()

    # Scheduling

    def check_usable(self) -> None:
        # Our state is no guide. We close soon after a cancellation, but the nursery's tasks may
        # still be unwinding, and may still use us.
        if self.loop.ended:
            self._raise_closed()
        self.loop.check_thread()
        if self.cancel_watcher.state is ABSENT and not self._nursery_is_open():
            self.nursery_closed()
            self._raise_closed()

    def check_can_schedule(self) -> None:
        if not self.loop.runs_here():
            self.check_usable()
        check_stack_room()
        if self.cancel_watcher.state is not PARKED:
            if not self._start_cancel_watcher():
                self._raise_closed()
            if self.state is CLOSED:
                self._change(Change.MORE_CLEAN_UP)

    def check_can_set_timeout(self) -> None:
        # The commonest use is one timeout for each request, which never fires. While the body
        # holds the nursery open, that needs no watcher unless it falls due.
        is_alone = self._holder is BODY and self.cancel_watcher.state is ABSENT and not self.handles
        if (
            is_alone
            and self.state is OPEN
            and self.loop.runs_here()
            and not self.cancel_scope.cancel_called
        ):
            check_stack_room()
        else:
            self.check_can_schedule()

    def wrap_task(self, coroutine: Coroutine[Any, Any, T]) -> Awaitable[T]:
        """An unref'd task may run while the watcher is away, so the rule applies to each step."""
        return CallBetweenSteps(coroutine, self._before_task_step)

    def _before_task_step(self) -> None:
        if self.cancel_watcher.state is ABSENT:
            self.ensure_cancel_watcher()

    # Starting the cancel watcher

    def ensure_cancel_watcher(self) -> None:
        """For work that arrives without passing `check_can_schedule`."""
        if self.cancel_watcher.state is not PARKED and self.state is not CLOSED:
            self._start_cancel_watcher()

    def prepare_for_callback(self) -> None:
        """A phase calls this once in each pass, until the watcher is parked or we have stopped."""
        # Let a watcher that is leaving go first, so that the nursery has a chance to close.
        # Otherwise an unref'd idle hook would call it back in every iteration, for ever.
        if self.cancel_watcher.state is not LEAVING and self._start_cancel_watcher():
            self.loop.scopes.out_of_work[self] = None  # It may leave again after this iteration.

    def _can_take_error(self) -> bool:
        return self._start_cancel_watcher()  # It raises our errors in the nursery as it leaves.

    def _start_cancel_watcher(self) -> bool:
        """Returns False if the nursery has closed."""
        try:
            if not self._try_to_start_cancel_watcher():
                self.nursery_closed()
                return False
            self.register()
            if self.cancel_scope.cancel_called:
                self.cancel()
            if self.state is CLOSED:
                # A cancelled scope that is empty closes at once, but the caller is about to use it.
                self.register()
                self.cancel_watcher.want()
        except BaseException as error:
            self.loop.crash(error)
            self.cancel_watcher.stop()  # The crash won't do that, if we have yet to register.
            raise
        return True

    def _try_to_start_cancel_watcher(self) -> bool:
        if self.loop.ended or (nursery := self.nursery) is None:
            return False
        try:
            self.cancel_watcher.start(self, nursery)
        except RecursionError:
            raise
        except RuntimeError:  # "Nursery is closed to new arrivals".
            return False
        return True

    # Catching up on what happened while it was away

    def cancel_watcher_is_parking(self) -> None:
        # The user may be waiting for `child_tasks` to empty, while the watcher waits for the user.
        hide(current_task())
        self.notice_cancellation()
        # The watcher may have been started for a job, which has run by now.
        is_wanted = self.refs or self in self.loop.scopes.out_of_work
        if self.cancel_watcher.state is STARTING and not is_wanted:
            self._check_done_soon()

    def cancel_watcher_has_left(self) -> None:
        stop_hiding(current_task())
        if self.state is OPEN and self.is_cancelled():
            self.cancel()  # The cancellation came after the watcher had been told to leave.
        if errors := self.pop_errors():
            assert self.nursery is not None
            for error in flat_group(errors).exceptions:
                self.nursery.start_soon(_raise_in_nursery, error)

    def notice_cancellation(self) -> None:
        """Without a parked watcher, we can at least see the nursery's own cancel scope."""
        could_miss_it = self.state is OPEN and self.cancel_watcher.state is not PARKED
        if could_miss_it and self.loop.runs_here() and self.cancel_scope.cancel_called:
            if self.handles:
                mark_cancellation_caught(self.cancel_scope)  # As the watcher would have done.
            self.cancel()

    def notice_closing(self) -> None:
        self.notice_cancellation()
        if self.cancel_watcher.state is not PARKED and not self._nursery_is_open():
            self.nursery_closed()

    def nursery_closed(self) -> None:
        was_open = self.state is OPEN
        self._change(Change.CLOSE)
        if self.cancel_watcher.state is ABSENT:
            self.forget_block()
        if was_open and self in self.loop.scopes.active:
            self._stop()

    # The block of `open_nursery`

    def body_began(self) -> None:
        self._holder = BODY
        self.add_ref()
        self.register()

    def body_ended(self) -> None:
        self._holder = TASKS
        if self.handles and self.cancel_watcher.state is ABSENT:  # See `check_can_set_timeout`.
            self.notice_cancellation()
            if self.refs > 1:  # One of them is the body's.
                self._start_cancel_watcher()
        super().body_ended()

    def task_is_starting(self) -> None:
        """A scope that has run out of work cannot open again, so its nursery counts as closed."""
        if self._holder is NOTHING and not self.cancel_scope.cancel_called:
            raise RuntimeError("Nursery is closed to new arrivals")

    # Ending

    def force_cancel(self) -> None:
        self.cancel()  # The nursery's own tasks are not the loop's to cancel.

    def _root_is_waiting(self) -> None:
        # The nursery outlives the loop, so our unref'd handles would keep the root waiting.
        self._change(Change.RAN_OUT_OF_WORK)
        self._stop()

    def drop_ref(self, count: int = 1) -> None:
        super().drop_ref(count)
        if not self.refs and self.cancel_watcher.state is not PARKED:
            # A scope usually waits for the next timers phase, since it might be in the middle of
            # an iteration. But no callback starts without a parked watcher, so we are not.
            self.drain.check_done_later(self)

    def _stopped_with_no_refs(self) -> None:
        if self._has_nothing_to_stop() and not self._waiting_thens:
            self.close()  # This saves a pass of trio's scheduler. MORE_CLEAN_UP can undo it.
        else:
            self.drain.check_done_later(self)

    def _finish(self) -> None:
        has_watcher = self.cancel_watcher.state is not ABSENT
        if self._holder is UNKNOWN:
            if not (self.inbound_calls and has_watcher):
                self._let_nursery_close()
        elif has_watcher and not self._wait_for_a_task():
            with self.loop.scopes.lock:
                if not self.inbound_calls:
                    self._holder = NOTHING
            super()._finish()

    def _let_nursery_close(self) -> None:
        self._release_nursery()
        if not (self.handles or self.suspended or self._waiting_thens):
            self._unregister()
        elif self._hook is None and (nursery := self.nursery) is not None:
            self._add_hook(self.loop.trio_run.step_hooks, nursery.parent_task, self.notice_closing)

    def _wait_for_a_task(self) -> bool:
        """False if none is left. Any one will do, since we only care when the last has gone."""
        if self._hook is None and (nursery := self.nursery) is not None:
            task = next((each for each in nursery.child_tasks if not is_own_task(each)), None)
            if task is not None:
                self._add_hook(self.loop.trio_run.exit_hooks, task, self._task_exited)
        return self._hook is not None

    def _task_exited(self) -> None:
        self._remove_hook()
        if not self._wait_for_a_task():
            self.drain.check_done_later(self)

    def _add_hook(self, hooks: TaskHooks, task: trio.lowlevel.Task, fn: Callable[[], None]) -> None:
        self._hook = hooks, task
        hooks.add(task, self, fn)

    def _remove_hook(self) -> None:
        if self._hook is not None:
            (hooks, task), self._hook = self._hook, None
            hooks.discard(task, self)

    def _unregister(self) -> None:
        self._remove_hook()
        super()._unregister()


async def _raise_in_nursery(error: BaseException) -> None:
    __tracebackhide__ = True
    raise error
