"""Real trio tasks that a scope owns: `spawn`, and every ``async def`` callback.

The obvious place for such a task is its scope's nursery. But a task that a phase starts is that
phase's child, and phases are shielded from cancellation so that close callbacks can run. So the
task has a cancel scope of its own, and a handle through which its phasetrio scope cancels that.

Its first step is a microtask, so that tasks start in the order in which they were spawned. The
handle is that job too: when the drain reaches it, it starts the trio task and waits for its step.
"""

from __future__ import annotations

from contextvars import Context, copy_context
from threading import get_ident
from types import CoroutineType
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple, final

import trio
from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable, interruptible
from ..base.kinds import WorkKind
from ..base.origins import find_origin, name_of
from ..base.safety import check_stack_room
from ..scheduling.current import CURRENT, scope_here
from ..scheduling.handle import NO_CONTEXT, Handle
from ..scheduling.lifecycle import CLOSED, OPEN
from ..scheduling.work import Job
from .promise import Promise
from .resolving import resolve

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine

    from ..scheduling.scope import ScopeState
    from ..scheduling.work import Work

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")


@final
class Task(Promise[T_co]):
    """A task that `spawn` started, and the promise of its result.

    Cancelling an ``await`` of it does not cancel the task. Call `cancel` for that.
    """

    __slots__ = ("_handle",)

    def __init__(self, scope: ScopeState, handle: TaskHandle) -> None:
        self._begin(scope)
        self._handle = handle

    @property
    def name(self) -> str:
        """The name of the trio task."""
        return self._handle.name

    @property
    def active(self) -> bool:
        """Whether the task is running and has not been cancelled."""
        return self._handle.active

    def cancel(self) -> None:
        """Cancel the task. When it has unwound, this is rejected with `AbortError`."""
        self._handle.cancel()

    def ref(self) -> Self:
        """Make the scope wait for this task. That is the default, so this only undoes `unref`."""
        self._handle.ref()
        return self

    def unref(self) -> Self:
        """Let the scope exit, and cancel this task when it does."""
        self._handle.unref()
        return self

    def has_ref(self) -> bool:
        """False after `unref`, and true again after `ref`."""
        return self._handle.has_ref()

    def __repr__(self) -> str:
        return f"<Task {self.name} {self._status()}>"

    def _has_finished(self) -> bool:
        return self._handle.promise is None

    def _when_finished(self, fn: Callable[[], object]) -> None:
        self._handle.on_finish = fn


class TaskHandle(Handle, Job):
    """A task as its scope sees it, and the microtask that is its first step."""

    __slots__ = (
        "_cancel_scope",
        "_coroutine",
        "_on_failure",
        "_parent",
        "_phase",
        "_role",
        "name",
        "on_finish",
        "promise",
    )
    _kind = WorkKind.TASK
    _wakes_a_task = True

    def __init__(
        self,
        scope: ScopeState,
        coroutine: Coroutine[Any, Any, Any],
        context: Context,
        name: str,
        parent: Work | None,
        on_failure: Callable[[BaseException], object] | None,
    ) -> None:
        self._scope = scope
        self._fn = coroutine.send
        self._args = ()
        self._context = context
        self._coroutine = coroutine
        self._phase = scope.loop.phase
        self._role = self._kind if parent is None else parent._kind
        # If an async callback made this, its handle and whether that was still active. We need
        # them only until the first step: see `_may_start`.
        self._parent, self._refd = None, True
        if parent is not None and isinstance(parent, Handle):
            self._parent, self._refd = (parent, parent._fn is not None), parent._refd
        self._on_failure = on_failure
        self._cancel_scope = trio.CancelScope()
        self.promise: Task[Any] | None = Task(scope, self)
        self.name = name
        self.on_finish: Callable[[], object] | None = None
        if scope.loop.tracks_origins:
            self._origin = find_origin() if parent is None else parent._origin

    @enable_ki_protection
    def cancel(self) -> None:
        if self._fn is not None:
            loop = self._scope.loop
            loop.check_thread()
            check_stack_room()
            with loop.crash_on_error:
                self._fn = None
                self._cancel_scope.cancel()

    def _subject(self) -> object:
        return self.name

    def queue(self, *, is_cancelled: bool) -> None:
        scope = self._scope
        scope.handles[self] = None
        scope.refs += self._refd
        if is_cancelled or scope.state is CLOSED or scope.loop.ended:
            self._discard()
            return
        if scope.state is not OPEN:
            self.cancel()
        scope.drain.add_microtask(self)

    def _run(self) -> None:
        scope = self._scope
        if not scope.drain.wait_for_step():
            self._discard()
            return
        context, self._context = self._context, NO_CONTEXT
        scope.loop.phase_tasks.start_soon(self._phase, context, self._main, self.name)

    def _may_start(self, parent: Handle, was_active: bool) -> bool:
        """No callback may start after it is cancelled, and an async one starts only now."""
        self._parent = None
        return not self._scope.stopped and not (was_active and parent._fn is None)

    def _discard(self) -> None:
        self._coroutine.close()
        self._finish()._abort(f"the task {self.name} was cancelled before it began")

    def _finish(self) -> Task[Any]:
        promise, self.promise, self._fn = self.promise, None, None
        assert promise is not None
        self._release()
        if self.on_finish is not None:
            self.on_finish()
        return promise

    @enable_ki_protection
    async def _main(self) -> None:
        """An error of our own goes to the phase's nursery, and so crashes the loop."""
        self._scope.drain.begin_step(self)
        if self._parent is not None and not self._may_start(*self._parent):
            self._discard()
            return
        try:
            with self._cancel_scope:
                value = await interruptible(self._scope.wrap_task(self._coroutine))
        except BaseException as error:
            self._failed(error)
        else:
            if self._cancel_scope.cancelled_caught:
                self._finish()._abort(f"the task {self.name} was cancelled")
            else:
                resolve(self._finish(), value)

    def _failed(self, error: BaseException) -> None:
        promise = self._finish()
        if self._scope.loop.crashes:
            promise._loop_ended()
            raise error  # Its scope may have gone, but the loop's block is still there.
        if self._on_failure is not None:
            self._on_failure(error)
            return
        notes = [f"Raised by {self.name} ({self._role}) started in the {self._phase.value} phase"]
        if self._origin is not None:
            notes.append(f"Scheduled at {self._origin}")
        promise._fail(error, tuple(notes))


def start_task(
    scope: ScopeState,
    coroutine: Coroutine[Any, Any, T],
    context: Context,
    parent: Work | None = None,
    *,
    name: str | None = None,
    on_failure: Callable[[BaseException], object] | None = None,
    is_cancelled: bool = False,
) -> Task[T]:
    """Queue a task's first step. `parent` is the async callback that it runs, if any."""
    try:
        scope.ensure_cancel_watcher()
        if context.get(CURRENT) is not scope:
            context.run(CURRENT.set, scope)
        handle = TaskHandle(
            scope, coroutine, context, name or name_of(coroutine), parent, on_failure
        )
        task = handle.promise
        handle.queue(is_cancelled=is_cancelled)
    except BaseException as error:
        scope.loop.crash(error)
        raise
    assert task is not None
    return task


@enable_ki_protection
def spawn(async_fn: Callable[[*Ts], Awaitable[T]], *args: *Ts, name: str | None = None) -> Task[T]:
    """Start ``async_fn(*args)`` as a trio task, and return a `Task` to await for its result.

    The task belongs to the current scope, and its first step runs as a microtask. A timeout around
    ``await task`` ends only the wait, and not the task.

    If the task raises while nothing awaits it or has a ``catch`` on it, the error cancels the scope
    at once. So await several tasks together, with `Promise.all` or `Promise.all_settled`.
    """
    scope = scope_here()
    if scope.fast_thread == get_ident() and callable(async_fn):
        check_stack_room()
    else:
        check_callable(async_fn)
        scope.check_can_schedule()
    context = copy_context()
    awaitable = context.run(async_fn, *args)
    if isinstance(awaitable, CoroutineType):
        coroutine: Coroutine[Any, Any, T] = awaitable
    elif hasattr(awaitable, "__await__"):
        coroutine, name = interruptible(awaitable), name or name_of(async_fn)
    else:
        raise TypeError(
            f"spawn needs an async function, but {name_of(async_fn)} returned {awaitable!r}. "
            "For a plain function, use next_tick, set_immediate or run_in_thread"
        )
    return start_task(scope, coroutine, context, name=name, is_cancelled=scope.state is not OPEN)
