"""Work that crosses threads, and comes back to the loop in the poll phase.

A *thread job* goes out to a worker thread and returns: `run_in_thread`, and `phasetrio.fs`.
A *threadsafe call* comes in from any other thread: `Scope.call_threadsafe`.
"""

from __future__ import annotations

from collections import deque
from contextvars import Context, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, final

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable
from ..base.errors import ScopeClosedError
from ..base.kinds import Phase, WorkKind
from ..base.origins import name_of, own_task
from ..base.safety import check_stack_room, never_raising
from ..promises.handle_promise import promise_from
from ..scheduling.current import CURRENT
from ..scheduling.handle import Handle, start_handle
from ..scheduling.jobs import Report
from .poller import Completion

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..promises.promise import Promise
    from ..scheduling.scope import ScopeState

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class ThreadJobs:
    """A loop's jobs on their way to a thread.

    Jobs must start in the order given, but trio shuffles tasks that start together. So only the
    first job's task is started, and each starts the next.
    """

    def __init__(self) -> None:
        self.starting: deque[ThreadJob] = deque()
        # If the explorer sets this, jobs wait here until it calls their `start`.
        self.held: list[ThreadJob] | None = None


@final
class ThreadJob(Completion):
    """Runs a function in a worker thread, then calls back with its outcome."""

    __slots__ = ("_abandon", "_cancel_scope", "_jobs", "_name", "_running", "_work")
    _kind = WorkKind.THREAD

    def __init__(
        self,
        scope: ScopeState,
        callback: Callable[[outcome.Outcome[Any]], object],
        work: Callable[[], object],
        name: str,
        abandon_on_cancel: bool,
    ) -> None:
        super().__init__(scope, callback)
        self._work: Callable[[], object] | None = work
        self._name = name
        self._abandon = abandon_on_cancel
        self._running = False
        self._jobs = scope.queues[ThreadJobs]
        self._cancel_scope = trio.CancelScope()

    def _enqueue(self) -> None:
        if self._scope.stopped:
            return
        if self._jobs.held is None:
            self.start()
        else:
            self._jobs.held.append(self)
            self._scope.loop.wake()

    def start(self) -> None:
        self._running = True
        starting = self._jobs.starting
        starting.append(self)
        if starting[0] is self:
            self._start_task()

    def _start_task(self) -> None:
        tasks = self._scope.loop.phase_tasks
        tasks.start_soon(Phase.POLL, self._context.copy(), self._run, f"thread {self._name}")

    @own_task
    @enable_ki_protection
    async def _run(self) -> None:
        starting = self._jobs.starting
        del starting[0]
        if starting:
            starting[0]._start_task()
        work, self._work = self._work, None
        assert work is not None
        result: outcome.Outcome[object] | None = None
        with self._cancel_scope:
            try:
                value = await trio.to_thread.run_sync(work, abandon_on_cancel=self._abandon)
            except trio.Cancelled:
                raise
            except BaseException as error:
                result = outcome.Error(error)
            else:
                result = outcome.Value(value)
        self._running = False
        if self._fn is not None:
            self._args = (result,)
            super()._enqueue()
        else:
            self._report_late_error(result)
            self._scope.drop_ref()
            self._scope.loop.wake()

    def _withdraw(self) -> None:
        super()._withdraw()
        if self._running:
            # As in trio, a thread cannot be stopped, and its scope waits for it.
            self._scope.add_ref()
            self._cancel_scope.cancel()
        for result in self._args:
            self._report_late_error(result)

    def _report_late_error(self, result: outcome.Outcome[object] | None) -> None:
        if isinstance(result, outcome.Error):
            notes = (*self._error_notes(self._name), "It failed after it had been cancelled")
            self._scope.drain.add_microtask(Report(self._scope, result.error, notes))

    def _subject(self) -> object:
        return self._name


@enable_ki_protection
def start_thread_job(
    callback: Callable[[outcome.Outcome[T]], object],
    work: Callable[[], T],
    name: str,
    *,
    abandon_on_cancel: bool = False,
) -> Handle:
    return start_handle(ThreadJob, callback, work, name, abandon_on_cancel)


@enable_ki_protection
def run_in_thread(
    fn: Callable[[*Ts], T], *args: *Ts, abandon_on_cancel: bool = False
) -> Promise[T]:
    """Call ``fn(*args)`` through `trio.to_thread`. The promise settles in the poll phase.

    If the scope is cancelled, the promise is rejected with `AbortError` at once. The
    scope still waits for a thread that has started, unless `abandon_on_cancel` is set.
    """
    check_callable(fn)
    name = name_of(fn)
    return promise_from(
        name,
        lambda settle: start_thread_job(
            settle, lambda: fn(*args), name, abandon_on_cancel=abandon_on_cancel
        ),
    )


class ThreadsafeCall(Completion):
    __slots__ = ()
    _kind = WorkKind.THREADSAFE


class _LateCall(ThreadsafeCall):
    """Its nursery closed while it was on its way. We have accepted it, so it must still run."""

    __slots__ = ()

    def cancel(self) -> None:
        pass


@enable_ki_protection
def call_threadsafe(scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
    check_callable(fn)
    check_stack_room()
    loop, registry = scope.loop, scope.loop.scopes
    if loop.runs_here():
        scope.ensure_cancel_watcher()  # Only this thread can hold a nursery open.
    with registry.lock:
        if scope.has_exited():
            raise ScopeClosedError(
                "this scope has exited. Keep it open, by awaiting something in its block, "
                "for as long as other threads may call it"
            )
        if not scope.stopped:
            # An error in a function given to `run_sync_soon` would end the whole trio run.
            deliver = never_raising(partial(_deliver, scope, fn, args), loop.crash)
            with loop.crash_on_error:
                scope.inbound_calls += 1
                registry.inbound_calls += 1
                loop.trio_token.run_sync_soon(deliver, copy_context())


def _deliver(
    scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], context: Context
) -> None:
    if scope.loop.ended:
        return
    scope.ensure_cancel_watcher()
    with scope.loop.scopes.lock:
        scope.loop.scopes.inbound_calls -= 1
        cancelled = not scope.inbound_calls  # A cancellation sets the count to 0.
        scope.inbound_calls -= not cancelled
    if not scope.stopped:
        context.run(_queue_call, ThreadsafeCall, scope, fn, args)
    elif not (cancelled or scope.cancel_scope.cancel_called):
        context.run(_queue_call, _LateCall, scope.nearest_open(), fn, args)
    if scope.loop.root.stopped:
        scope.drain.check_done_later(
            scope.loop.root
        )  # It may have been waiting for this call alone.


def _queue_call(
    kind: type[ThreadsafeCall], scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...]
) -> None:
    CURRENT.set(scope)
    kind(scope, fn, args)._start()
