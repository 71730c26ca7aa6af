"""The four phases that are plain queues of callbacks: pending, idle, prepare and close."""

from __future__ import annotations

from types import CoroutineType
from typing import TYPE_CHECKING, Any, ClassVar, TypeVarTuple

from trio.lowlevel import enable_ki_protection

from ..base.calling import call
from ..base.kinds import Phase, WorkKind
from ..base.origins import name_of
from ..scheduling.handle import Handle, start_handle
from ..scheduling.lifecycle import CLOSED

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from contextvars import Context

    from ..base.origins import Origin
    from ..promises.tasks import Task
    from ..scheduling.scope import ScopeState

Ts = TypeVarTuple("Ts")


class CallbackQueue:
    """First in, first out. What joins during the phase waits for the next iteration."""

    def __init__(self) -> None:
        self.waiting: dict[Handle, None] = {}

    def take(self) -> Iterable[Handle]:
        batch, self.waiting = self.waiting, {}
        return batch


class HookQueue(CallbackQueue):
    """Its handles stay, and run in every iteration."""

    def take(self) -> Iterable[Handle]:
        return list(self.waiting)


class PendingQueue(CallbackQueue): ...


class IdleQueue(HookQueue): ...


class PrepareQueue(HookQueue): ...


class CloseQueue(CallbackQueue): ...


class _QueuedCallback(Handle):
    __slots__ = ()
    _queue: ClassVar[type[CallbackQueue]]

    def _enqueue(self) -> None:
        self._scope.queues[self._queue].waiting[self] = None
        self._scope.loop.wake()

    def _withdraw(self) -> None:
        self._scope.queues[self._queue].waiting.pop(self, None)


class Pending(_QueuedCallback):
    __slots__ = ()
    _kind = WorkKind.PENDING
    _queue = PendingQueue


class _Hook(_QueuedCallback):
    """Runs in every iteration, except while the task from its last run lives."""

    __slots__ = ("_task",)

    def __init__(self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(scope, fn, args)
        self._task: Task[Any] | None = None

    def _is_due(self) -> bool:
        return self._fn is not None and (self._task is None or self._task._has_finished())

    def _fire(self, fn: Callable[..., object]) -> None:
        self._task = self._call(self._context, fn, self._args)


class IdleHook(_Hook):
    __slots__ = ()
    _kind = WorkKind.IDLE
    _queue = IdleQueue


class PrepareHook(_Hook):
    __slots__ = ()
    _kind = WorkKind.PREPARE
    _queue = PrepareQueue


class CloseCallback(_QueuedCallback):
    """Runs once, in the close phase. Nothing can cancel it, and its scope waits for it."""

    __slots__ = ()
    _kind = WorkKind.CLOSE
    _queue = CloseQueue

    def __init__(
        self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], context: Context
    ) -> None:
        super().__init__(scope, fn, args)
        self._context = context

    def queue(self, origin: Origin | None) -> None:
        """Queue this for the close phase, unless it has been queued before."""
        if self._fn is not None and self not in self._scope.handles:
            self._origin = origin
            self._start()

    def cancel(self) -> None:
        pass

    def _run_if_close_callback(self) -> None:
        if self.active:
            loop = self._scope.loop
            phase, loop.phase = loop.phase, Phase.CLOSE
            self._withdraw()
            loop.meter.callbacks[Phase.CLOSE] += 1
            loop.run_observed(self, self._fire, self._fn)
            loop.phase = phase

    def _notify_observers(self) -> None:
        self._scope.loop.notify_queued(self)

    def _call(self, context: Context, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        try:
            result = call(context, fn, args)
            if type(result) is CoroutineType:
                result.close()
                raise async_close_callback_error(fn)
        except BaseException as error:
            self._scope.report(error, self._error_notes(fn))


def async_close_callback_error(fn: object) -> TypeError:
    return TypeError(
        f"the close callback {name_of(fn)} is async, but it has to run even under "
        "cancellation. Make it a plain function, and do async clean-up in a task's "
        "'finally' block"
    )


def gets_close_callback(scope: ScopeState) -> bool:
    """Whether a handle that is made now will get one.

    One that is made in a stopped scope is cancelled at once. It still gets its close callback, to
    free what it was given. But a close callback that reconnects would then run for ever, so a
    handle that is made in the close phase of a stopped scope gets none.
    """
    in_close_callback = scope.loop.phase is Phase.CLOSE and scope.drain.is_running_the_caller()
    return scope.state is not CLOSED and not (scope.stopped and in_close_callback)


@enable_ki_protection
def set_pending(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in the next pending phase, which comes after the timers."""
    return start_handle(Pending, fn, args)


@enable_ki_protection
def on_idle(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in every idle phase until cancelled. The loop will not sleep."""
    return start_handle(IdleHook, fn, args)


@enable_ki_protection
def on_prepare(fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in every prepare phase, just before poll, until cancelled."""
    return start_handle(PrepareHook, fn, args)
