"""`Resource`: what a socket, a child process or a subscription needs in order to belong to a scope.

Those are not one callback. They stay open, emit many events, and have to be closed. The code
outside the core makes a `Resource`, which is a handle that never fires, and uses its methods to
wait and to call back in the right phase and scope. `dgram.py` is a complete example.
"""

from __future__ import annotations

from selectors import EVENT_READ, EVENT_WRITE
from threading import get_ident
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, TypeVar, final

import trio
from trio.lowlevel import enable_ki_protection

from ..._frames import is_our_frame
from ..base.kinds import Phase, WorkKind
from ..base.origins import find_origin, name_of, own_task
from ..promises.promise import Promise
from ..promises.resolving import resolve
from ..scheduling.current import scope_here
from ..scheduling.handle import Handle, start_handle
from ..scheduling.jobs import Report, queue_tick
from .callbacks import CloseCallback, gets_close_callback
from .poller import Completion, Descriptor, Poller
from .waking import WakingTask

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    import outcome

T = TypeVar("T")


@final
class Resource(Handle):
    """Something open, such as a socket, that belongs to the scope it was made in.

    Cancelling it, as the scope does when it ends, calls `on_cancel`. That may happen
    inside trio's cancellation machinery, so it must not run user code: it should
    close what it holds, and leave the rest to `tick` and `on_close`.
    """

    __slots__ = ("_describe", "_is_muted", "_kind_name", "_promise")
    _kind = WorkKind.RESOURCE

    def __init__(self, kind: str, label: Callable[[], str], on_cancel: Callable[[], object]):
        scope = scope_here()
        scope.check_can_schedule()
        super().__init__(scope, on_cancel)
        self._kind_name = kind
        self._describe = label
        self._promise: Promise[Any] | None = None
        # If it gets no close callback, it emits nothing else either.
        self._is_muted = not gets_close_callback(scope)
        if scope.loop.tracks_origins:
            self._origin = find_origin()
        self._register()

    @property
    def kind(self) -> str:
        return self._kind_name

    @property
    def stopped(self) -> bool:
        """Whether the scope has stopped. If it is so from the start, call `cancel`."""
        return self._scope.stopped

    def cancel(self) -> None:
        on_cancel = self._fn
        if on_cancel is not None:
            self.check_thread()
            with self._scope.loop.crash_on_error:
                self._fn = None
                on_cancel()
                if self._promise is not None:
                    self._promise._abort(f"{self._subject()} was cancelled")
                self._release()

    def promise(self) -> Promise[Any]:
        """A promise for `settle`. Cancelling its last await cancels this, which aborts it."""
        self._promise = ResourcePromise(self)
        return self._promise

    def settle(self, result: outcome.Outcome[object]) -> None:
        """Settle the promise, and leave the scope without calling `on_cancel`."""
        self.check_thread()
        promise, self._promise = self._promise, None
        if promise is None or self._fn is None:
            return
        with self._scope.loop.crash_on_error:
            self._fn = None
            try:
                value = result.unwrap()
            except Exception as error:
                promise._reject(error, (f"Raised by {self._subject()}",))
            else:
                resolve(promise, value)
            self._release()

    def check_thread(self) -> None:
        scope = self._scope
        if scope.fast_thread != get_ident() and not scope.loop.ended:
            scope.loop.check_thread()

    def run(self, fn: Callable[..., T], *args: object) -> T:
        """Call `fn` in the context that made this, so that what it schedules is our scope's."""
        return self._context.copy().run(fn, *args)

    def tick(self, fn: Callable[..., object], *args: object) -> None:
        """Like `next_tick` in our scope, from anywhere, and dropped if the loop has ended."""
        if not self._is_muted and not self._scope.loop.ended:
            queue_tick(self._scope, fn, args, self._context.copy())

    def on_close(self, fn: Callable[..., object], *args: object) -> None:
        """Call `fn` in the next close phase, even if the scope is cancelled.

        The scope may exit once nothing holds it. So call this before `cancel` returns, or else
        from a task of `start_task`.
        """
        if not self._is_muted:
            CloseCallback(self._scope, fn, args, self._context.copy()).queue(self._origin)

    def call(self, fn: Callable[..., object], *args: object) -> None:
        """Call a user's callback now. An async one is spawned, and an error is reported."""
        self._call(self._context.copy(), fn, args)

    def report(self, error: BaseException, event: str, *, is_unhandled: bool = False) -> None:
        """Give the scope a listener's error, or else an ``"error"`` that had no listener."""
        frames = (frame for frame, _ in walk_tb(error.__traceback__) if not is_our_frame(frame))
        listener = next(frames, None)
        where = f"{event!r} of {self._subject()} in the {self._scope.loop.phase.value} phase"
        if is_unhandled:
            note = f"Nothing listened for {where}"
        elif listener is not None:
            note = f"Raised by {name_of(listener.f_code.co_qualname)}, a listener for {where}"
        else:
            note = f"Raised on calling a listener for {where}"
        self._scope.report(error, (note, f"Made at {self._origin}") if self._origin else (note,))

    def reader(self, fd: int, fn: Callable[[], object]) -> Readiness:
        return self.run(Readiness, self, fn, fd, EVENT_READ)

    def writer(self, fd: int, fn: Callable[[], object]) -> Readiness:
        return self.run(Readiness, self, fn, fd, EVENT_WRITE)

    def simulated(
        self, fn: Callable[[], object], is_ready: Callable[[], bool]
    ) -> SimulatedReadiness:
        return self.run(SimulatedReadiness, self, fn, is_ready)

    def start_task(self, async_fn: Callable[..., Awaitable[object]], *args: object) -> Handle:
        """Run a task in the poll phase's nursery, until it ends or the handle is cancelled.

        It always gets its first step, and does not hold the scope open. But once it is
        cancelled, as it is when the scope ends, the scope waits for it to unwind. Its error
        is the scope's.
        """
        return self.run(ResourceTask, self, async_fn, args)._start()

    def post(self, fn: Callable[..., object], *args: object) -> Handle:
        """Call `fn` in the next poll phase, after the descriptors. For a task of `start_task`."""
        posted: Handle = self.run(start_handle, Posted, fn, args)
        return posted

    def _subject(self) -> object:
        return self._describe()


@final
class ResourcePromise(Promise[Any]):
    __slots__ = ("_resource",)

    def __init__(self, resource: Resource) -> None:
        self._begin(resource._scope)
        self._resource = resource

    def _await_cancelled(self) -> None:
        super()._await_cancelled()
        if not self._handlers:
            self._resource.cancel()


@final
class Readiness(Descriptor):
    """Calls `fn` in poll whenever a resource's descriptor is ready, from `start` to `stop`.

    If `fn` returns True, it is called again in the same poll, after a drain. This does not
    hold the scope open. Stop it before closing the descriptor.
    """

    __slots__ = ("_needs_task", "_poller", "_resource", "_task")
    _kind = WorkKind.IO

    def __init__(self, resource: Resource, fn: Callable[[], object], fd: int, event: int) -> None:
        scope = resource._scope
        super().__init__(scope, fn, (), fd, event)
        self._resource = resource
        self._origin = resource._origin
        self._poller = scope.queues[Poller]
        # This opens the selector now, in case descriptors have run out by `start`.
        self._needs_task = not self._poller.can_wait_on_selector()

    @property
    def active(self) -> bool:
        return self._polled

    def start(self) -> None:
        if not self._polled:
            self._poller.close_stale_watchers(self._fd)
            self._poller.add(self)
            if self._needs_task:
                self._task = WakingTask(self, self._resource.kind, self._wait_failed)
            else:
                self._poller.own_descriptors += 1
            self._scope.loop.notify_queued(self)
            self._scope.loop.wake()

    def stop(self) -> None:
        if self._polled:
            self._poller.remove(self)
            if self._needs_task:
                self._task.stop()
            else:
                self._poller.own_descriptors -= 1
            for observer in self._scope.loop.observers:
                observer.withdrawn(self)

    def _wait_failed(self, error: Exception | None) -> None:
        """Nothing would wake the loop for this descriptor any more, so the scope has to fail."""
        error = error or trio.ClosedResourceError(f"other code closed {self._subject()}")
        self._scope.drain.add_microtask(Report(self._scope, error, self._error_notes(self._fn)))

    def _fire(self, fn: Callable[..., object]) -> None:
        # `fn` is never the user's, so it needs neither `_call` nor Ctrl-C. That saves two calls.
        try:
            self._again = self._context.run(fn) is True
        except BaseException as error:
            self._scope.report(error, self._error_notes(fn))

    def _subject(self) -> object:
        return self._resource._subject()


@final
class SimulatedReadiness(Descriptor):
    """The same, for a socket that no selector can watch. It calls `check` when it may be ready."""

    __slots__ = ("_is_ready", "_poller", "_resource")
    _kind = WorkKind.IO

    def __init__(
        self, resource: Resource, fn: Callable[[], object], is_ready: Callable[[], bool]
    ) -> None:
        super().__init__(resource._scope, fn, (), fd=-1, event=0)
        self._resource = resource
        self._origin = resource._origin
        self._poller = resource._scope.queues[Poller]
        self._is_ready = is_ready

    @property
    def active(self) -> bool:
        return self._polled

    def start(self) -> None:
        if not self._polled:
            self._polled = True
            self._scope.loop.notify_queued(self)
            self.check()

    def stop(self) -> None:
        if self._polled:
            self._polled = False
            self._poller.completions.pop(self, None)
            for observer in self._scope.loop.observers:
                observer.withdrawn(self)

    def check(self) -> None:
        if self._is_due():
            self._poller.completions[self] = None
            self._scope.loop.wake()

    def _is_due(self) -> bool:
        return self._polled and self._is_ready()

    def _fire(self, fn: Callable[..., object]) -> None:
        self._poller.completions.pop(self, None)
        try:
            self._again = self._context.run(fn) is True
        except BaseException as error:
            self._scope.report(error, self._error_notes(fn))
        self.check()

    def _subject(self) -> object:
        return self._resource._subject()


class Posted(Completion):
    __slots__ = ()
    _kind = WorkKind.IO


class ResourceTask(Handle):
    __slots__ = ("_async_fn", "_cancel_scope", "_name")
    _kind = WorkKind.RESOURCE

    def __init__(
        self, resource: Resource, async_fn: Callable[..., Awaitable[object]], args: tuple[Any, ...]
    ) -> None:
        super().__init__(resource._scope, async_fn, args)
        self._refd = False
        self._async_fn = async_fn
        self._name = resource.kind
        self._cancel_scope = trio.CancelScope()

    @property
    def active(self) -> bool:
        return False  # Users see only its resource.

    def cancel(self) -> None:
        if self._fn is not None:
            self._fn = None
            self._scope.ensure_cancel_watcher()
            self.ref()
            self._cancel_scope.cancel()

    def _enqueue(self) -> None:
        self._scope.loop.phase_tasks.start_soon(
            Phase.POLL, self._context.copy(), self._main, self._name
        )

    def _notify_observers(self) -> None:
        pass

    @own_task
    @enable_ki_protection
    async def _main(self) -> None:
        try:
            with self._cancel_scope:
                await self._async_fn(*self._args)
        except Exception as error:
            self._scope.drain.add_microtask(
                Report(self._scope, error, self._error_notes(self._async_fn))
            )
        self._fn = None
        self._release()
