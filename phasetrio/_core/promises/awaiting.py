"""How a trio task awaits a promise, or `flush`.

In JavaScript, the code after ``await promise`` is a microtask. Here it is a step of a trio task,
and must keep the same place in the queue. So the task subscribes a `ResumeTask` job to the
promise, and parks. When the drain reaches that job:

1. The job calls `Drain.wait_for_step`, and wakes the task.
2. The task calls `Drain.begin_step` as it wakes, and returns to the user's code.
3. When the task next yields, the drain carries on.

A `trio.Event` would be simpler. But then later microtasks would run before the task, and tasks
that awaited the same promise would wake in a shuffled order.
"""

from __future__ import annotations

import threading
from threading import get_ident
from typing import TYPE_CHECKING, Any

from trio import Cancelled
from trio.lowlevel import (
    Abort,
    cancel_shielded_checkpoint,
    checkpoint,
    current_task,
    enable_ki_protection,
    reschedule,
    wait_task_rescheduled,
)

from ..base.kinds import WorkKind
from ..base.origins import find_origin
from ..base.safety import check_stack_room
from ..scheduling.current import live_scope, scope_here, usable_scope
from .settling import FULFILLED, PENDING, Reaction, Settleable

if TYPE_CHECKING:
    from collections.abc import Generator

    from ..scheduling.scope import ScopeState


class _Driver(threading.local):
    """Whether a trio task or `async_function.py` is running the coroutine that awaits."""

    is_async_function = False


DRIVER = _Driver()


class ResumeTask(Reaction):
    """Wakes a task, and has the drain wait until the task has made one step."""

    __slots__ = ("_cancelled", "_origin", "_parked", "_scope", "_source", "_task", "_wakes_a_task")
    _kind = WorkKind.AWAIT

    def __init__(self, scope: ScopeState) -> None:
        self._scope = scope
        self._origin = find_origin() if scope.loop.tracks_origins else None
        self._task = current_task()
        self._wakes_a_task = True  # Until it has done so, or the wait is cancelled.
        self._parked = True  # False while the task is at a checkpoint, and so needs no waking.
        self._cancelled = False

    def _subject(self) -> object:
        return self._origin.function if self._origin else self._task.name

    def _run(self) -> None:
        if self._wakes_a_task:
            self._scope.drain.wait_for_step()
            if self._parked:
                reschedule(self._task)
            self._wakes_a_task = False

    def _abandon(self) -> None:
        source = getattr(self, "_source", None)
        if source is not None and source._state == PENDING:
            if source._scope.loop.ended:
                source._loop_ended()
        else:
            self._run()  # The drain has yet to reach this job, and after a crash it never will.

    def stop_awaiting(self, _: object = None) -> Abort:
        self._wakes_a_task, self._cancelled = False, True
        try:
            self._source._unsubscribe(self)
            self._source._await_cancelled()
        except BaseException as error:  # An abort function that raises corrupts trio's state.
            self._scope.loop.crash(error)
        return Abort.SUCCEEDED

    def stop_flushing(self, _: object) -> Abort:
        self._wakes_a_task, self._cancelled = False, True
        self._scope.drain.remove_flush(self)
        return Abort.SUCCEEDED

    def checkpoint_cancelled(self) -> Generator[Any, Any, None]:
        drain, was_woken = self._scope.drain, not self._wakes_a_task
        self.stop_awaiting()
        if was_woken:
            # The drain is waiting for our step, but a cancelled await has no place in its queue.
            # So give it an empty step, and let it go first.
            drain.begin_step(None)
            yield from cancel_shielded_checkpoint().__await__()

    def interrupted(self, error: BaseException) -> None:
        """The wait has raised. Unless that is a cancellation, the drain could wait for ever."""
        self._wakes_a_task = False
        if not self._cancelled:
            self._scope.loop.crash(error)


def _waiting_scope(promise: Settleable) -> ScopeState:
    """The scope whose drain is to wake the current task."""
    loop = promise._scope.loop
    if not loop.ended:
        loop.check_thread()
    elif promise._state == PENDING:
        promise._loop_ended()
    check_stack_room()
    return live_scope() or promise._scope


@enable_ki_protection
def await_promise(promise: Settleable) -> Generator[Any, Any, Any]:
    if DRIVER.is_async_function:
        yield promise
        return promise._unwrap()
    scope = scope_here()
    fast = scope.fast_thread == get_ident() and scope.loop is promise._scope.loop
    if not fast:
        scope = _waiting_scope(promise)
        if scope.loop.ended:
            yield from checkpoint().__await__()
            return promise._unwrap()
    resume, drain, waiting = ResumeTask(scope), scope.drain, scope.loop.waiting_tasks
    waiting[resume] = None
    try:
        promise._subscribe(resume)
        if fast and scope.ticks.batch and drain.end_step_early():
            resume._parked = False
            try:
                yield from checkpoint().__await__()
            except (Cancelled, KeyboardInterrupt):
                yield from resume.checkpoint_cancelled()
                raise
            resume._parked = True
        if resume._wakes_a_task:
            yield from wait_task_rescheduled(resume.stop_awaiting).__await__()
        drain.begin_step(resume)
    except BaseException as error:
        resume.interrupted(error)
        raise
    finally:
        del waiting[resume]
    return promise._value if promise._state == FULFILLED else promise._unwrap()


@enable_ki_protection
async def flush() -> None:
    """Wait until every tick and microtask has run, and all those that they queue.

    No timer, immediate or I/O callback starts between the last of them and your next line.
    """
    if DRIVER.is_async_function:
        await checkpoint()  # Its driver sees this, and raises a clear error.
    scope = usable_scope()
    check_stack_room()
    resume, drain, waiting = ResumeTask(scope), scope.drain, scope.loop.waiting_tasks
    waiting[resume] = None
    try:
        drain.add_flush(resume)
        await wait_task_rescheduled(resume.stop_flushing)
        drain.begin_step(resume)
    except BaseException as error:
        resume.interrupted(error)
        raise
    finally:
        del waiting[resume]
