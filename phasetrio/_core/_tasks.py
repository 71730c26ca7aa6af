"""Real trio tasks that a scope owns: `spawn`, and every ``async def`` callback.

A task is a child of the phase that started it. Phases are shielded, so each task
has a cancel scope of its own, which its phasetrio scope cancels.
"""

from __future__ import annotations

import types
from contextvars import Context, copy_context
from typing import TYPE_CHECKING, Any, Self, TypeVar, TypeVarTuple, final

import trio
from trio.lowlevel import enable_ki_protection

from ._current import CURRENT, check_callable, interruptible, unchecked_owner
from ._drain import Job
from ._handles import NO_CONTEXT, Handle
from ._observing import Work, find_origin, name_of
from ._promise import Promise

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Coroutine, Generator

    from ._owner import Owner

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)
Ts = TypeVarTuple("Ts")


@final
class Task(Promise[T_co]):
    """The promise of a trio task's result. Made by `spawn`."""

    __slots__ = ("_handle",)

    _handle: TaskHandle

    @property
    def name(self) -> str:
        """The name of the trio task."""
        return self._handle._name

    @property
    def active(self) -> bool:
        """Whether the task is running and has not been cancelled."""
        return self._handle.active

    def cancel(self) -> None:
        """Cancel the task. When it has unwound, this is rejected with `AbortError`."""
        self._handle.cancel()

    def ref(self) -> Self:
        """Hold the scope open while the task runs. Every task starts out so."""
        self._handle.ref()
        return self

    def unref(self) -> Self:
        """Let the scope exit, and cancel this task when it does."""
        self._handle.unref()
        return self

    def has_ref(self) -> bool:
        """Whether the task is ref'd, as opposed to unref'd."""
        return self._handle.has_ref()

    def __repr__(self) -> str:
        return f"<Task {self.name} {self._status()}>"

    def _has_finished(self) -> bool:
        return self._handle not in self._owner.handles


class TaskHandle(Handle, Job):
    """A task as its scope sees it, and the microtask that is its first step."""

    __slots__ = (
        "_cancel_scope",
        "_coroutine",
        "_for_handle",
        "_name",
        "_nursery",
        "_on_failure",
        "_on_finish",
        "_parent",
        "_promise",
        "_role",
    )
    _kind = "task"

    def __init__(self, promise: Task[Any], coroutine: Coroutine[Any, Any, Any], name: str) -> None:
        engine = promise._owner.engine
        super().__init__(promise._owner, coroutine.send, ())
        self._promise: Task[Any] | None = promise
        self._coroutine = coroutine
        self._nursery = engine.nurseries[engine.phase]
        self._name = name
        self._role = f"(task) started in the {engine.phase.value} phase"
        self._for_handle = False
        self._parent: Handle | None = None  # Until the first step, if it can still be cleared.
        self._on_failure: Callable[[BaseException], object] | None = None
        self._on_finish: Callable[[], object] | None = None
        self._cancel_scope = trio.CancelScope()

    @enable_ki_protection
    def cancel(self) -> None:
        if self._fn is not None:
            self._owner.engine.check_thread()
            self._fn = None
            self._cancel_scope.cancel()

    def _subject(self) -> object:
        return self._name

    def _only_wakes_a_task(self) -> bool:
        return True

    def _run(self) -> None:
        self._owner.drain.blocked = True
        context, self._context = self._context, NO_CONTEXT
        context.run(lambda: self._nursery.start_soon(self._main, name=self._name))

    def _discard(self) -> None:
        self._coroutine.close()
        self._finish()._abort(f"the task {self._name} was cancelled before it began")

    def _finish(self) -> Task[Any]:
        promise, self._promise, self._fn = self._promise, None, None
        assert promise is not None
        self._owner.release(self)
        if self._on_finish is not None:
            self._on_finish()
        return promise

    @enable_ki_protection
    async def _main(self) -> None:
        self._owner.drain.step_begins(self)
        parent, self._parent = self._parent, None
        if (self._for_handle and self._owner.stopped) or (parent and parent._fn is None):
            self._discard()  # After a cancel, no timer or its like may start.
            return
        try:
            with self._cancel_scope:
                value = await interruptible(self._owner.supervise(self._coroutine))
        except BaseException as error:
            self._failed(error)
        else:
            if self._cancel_scope.cancelled_caught:
                self._finish()._abort(f"the task {self._name} was cancelled")
            else:
                self._finish()._resolve(value)

    def _failed(self, error: BaseException) -> None:
        promise = self._finish()
        if self._on_failure is not None:
            self._on_failure(error)
            return
        notes = [f"Raised by {self._name} {self._role}"]
        if self._origin is not None:
            notes.append(f"Scheduled at {self._origin}")
        promise._fail(error, tuple(notes))


def start_task(
    owner: Owner,
    coroutine: Coroutine[Any, Any, T],
    context: Context,
    parent: Work | None = None,
    *,
    name: str | None = None,
    on_failure: Callable[[BaseException], object] | None = None,
    dead: bool = False,
) -> Task[T]:
    """Queue a task's first step. `parent` is the callback that it is the rest of."""
    engine = owner.engine
    if owner.deaf:
        owner.rouse()
    task: Task[T] = object.__new__(Task)
    task._begin(owner)
    handle = task._handle = TaskHandle(task, coroutine, name or name_of(coroutine))
    if context.get(CURRENT) is not owner:
        context.run(CURRENT.set, owner)
    handle._context = context
    handle._on_failure = on_failure
    if parent is not None:
        handle._origin = parent._origin
        handle._role = f"({parent._kind}) started in the {engine.phase.value} phase"
    elif engine.watched:
        handle._origin = find_origin()
    if isinstance(parent, Handle):
        handle._for_handle = True
        handle._parent = None if parent._fn is None else parent
        if not parent._refd:
            handle.unref()
    if dead or owner.closed or engine.ended:
        handle._discard()
        return task
    if owner.stopped:
        handle.cancel()
    owner.drain.add_microtask(handle)
    return task


@enable_ki_protection
def spawn(async_fn: Callable[[*Ts], Awaitable[T]], *args: *Ts, name: str | None = None) -> Task[T]:
    """Run ``async_fn(*args)`` as a trio task that the current scope owns.

    Its first step takes its turn as a microtask. If it raises and nothing awaits
    or handles the `Task`, that is an unhandled rejection.
    """
    check_callable(async_fn)
    owner = unchecked_owner()
    owner.admit()
    context = copy_context()
    awaitable = context.run(async_fn, *args)
    if not hasattr(awaitable, "__await__"):
        raise TypeError(
            f"spawn needs an async function, but {name_of(async_fn)} returned {awaitable!r}. "
            "For a plain function, use next_tick, set_immediate or run_in_thread"
        )
    if isinstance(awaitable, types.CoroutineType):
        coroutine: Coroutine[Any, Any, T] = awaitable
    else:
        coroutine, name = interruptible(awaitable), name or name_of(async_fn)
    return start_task(owner, coroutine, context, name=name, dead=owner.stopped)


@types.coroutine
def with_check(
    coroutine: Coroutine[Any, Any, T], check: Callable[[], object]
) -> Generator[Any, Any, T]:
    """Run a trio coroutine, calling `check` before each step but the first."""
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
        check()
