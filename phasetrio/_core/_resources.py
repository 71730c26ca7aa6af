"""What `net` needs from the loop to own a socket, and `events` to own a subscription."""

from __future__ import annotations

from selectors import EVENT_READ, EVENT_WRITE
from traceback import walk_tb
from typing import TYPE_CHECKING, Any, TypeVar, final

import trio

from ._current import unchecked_owner
from ._errors import is_our_frame
from ._handles import Handle, is_stillborn, queue_close, start_carefully
from ._observing import blame, find_origin, name_of, own_task
from ._poller import Descriptor
from ._promise import Promise
from ._scheduling import queue_tick
from ._threads import Completion
from ._token import Phase

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    import outcome

    from ._owner import Owner

T = TypeVar("T")


@final
class Resource(Handle):
    """Something open, such as a socket, that belongs to the scope it was made in.

    Cancelling it, as the scope does when it ends, calls `on_cancel`. That may happen
    inside trio's cancellation machinery, so it must not run user code: it should
    close what it holds, and leave the rest to `tick` and `on_close`.
    """

    __slots__ = ("_home", "_label", "_promise", "_silent")
    _kind = "resource"

    def __init__(self, kind: str, label: Callable[[], str], on_cancel: Callable[[], object]):
        owner = unchecked_owner()
        owner.admit()
        super().__init__(owner, on_cancel, ())
        self._home = self._context
        self._label = kind, label
        self._promise: Promise[Any] | None = None
        self._silent = is_stillborn(owner)
        if owner.engine.watched:
            self._origin = find_origin()

    @property
    def kind(self) -> str:
        return self._label[0]

    @property
    def stopped(self) -> bool:
        """Whether the scope has stopped. If it is so from the start, call `cancel`."""
        return self._owner.stopped

    def cancel(self) -> None:
        on_cancel = self._fn
        if on_cancel is not None:
            self.check_thread()
            self._fn = None
            on_cancel()
            if self._promise is not None:
                self._promise._abort(f"{self._subject()} was cancelled")
            self._owner.release(self)

    def promise(self) -> Promise[Any]:
        """A promise for `settle`. Cancelling its last await cancels this, which aborts it."""
        promise: ResourcePromise = object.__new__(ResourcePromise)
        promise._begin(self._owner)
        promise._resource = self
        self._promise = promise
        return promise

    def settle(self, result: outcome.Outcome[object]) -> None:
        """Settle the promise, and leave the scope without calling `on_cancel`."""
        self.check_thread()
        promise, self._promise = self._promise, None
        if promise is None or self._fn is None:
            return
        self._fn = None
        try:
            promise._resolve(result.unwrap())
        except Exception as error:
            promise._reject(error, (f"Raised by {self._subject()}",))
        self._owner.release(self)

    def check_thread(self) -> None:
        owner = self._owner
        if not owner.gate._is_owned() and not owner.engine.ended:
            owner.engine.check_thread()

    def run(self, fn: Callable[..., T], *args: object) -> T:
        """Call `fn` in the context that made this, so that what it schedules is our scope's."""
        return self._home.copy().run(fn, *args)

    def tick(self, fn: Callable[..., object], *args: object) -> None:
        """Like `next_tick` in our scope, from anywhere, and dropped if the loop has ended."""
        if not self._silent and not self._owner.engine.ended:
            queue_tick(self._owner, fn, args, self._home.copy())

    def on_close(self, fn: Callable[..., object], *args: object) -> None:
        """Call `fn` in the next close phase, come what may. Ask before `cancel` returns."""
        if not self._silent:
            queue_close(self, self._home.copy(), fn, args)

    def call(self, fn: Callable[..., object], *args: object) -> None:
        """Call a user's callback now. An async one is spawned, and an error is reported."""
        self._call(self._home.copy(), fn, args)

    def report(self, error: BaseException, event: str, *, unheard: bool = False) -> None:
        """Give the scope a listener's error, or an `unheard` one that had no listener."""
        frames = (frame for frame, _ in walk_tb(error.__traceback__) if not is_our_frame(frame))
        listener = next(frames, None)
        where = f"{event!r} of {self._subject()} in the {self._owner.engine.phase.value} phase"
        if unheard:
            note = f"Nothing listened for {where}"
        elif listener is not None:
            note = f"Raised by {name_of(listener.f_code.co_qualname)}, a listener for {where}"
        else:
            note = f"Raised on calling a listener for {where}"
        self._owner.report(error, (note, f"Made at {self._origin}") if self._origin else (note,))

    def post(self, fn: Callable[..., object], *args: object) -> Handle:
        """Call `fn` in the next poll phase, after the descriptors. For a task of `start_task`."""
        posted: Handle = self.run(start_carefully, Posted, self._owner, fn, args)
        return posted

    def start_task(self, async_fn: Callable[..., Awaitable[object]], *args: object) -> Handle:
        """Run a task in the poll phase's nursery, until it ends or the handle is cancelled.

        It does not hold the scope open. But once it is cancelled, as it is when the scope
        ends, the scope waits for it to unwind. Its error is the scope's.
        """
        return self.run(ResourceTask, self, async_fn, args)

    def reader(self, fd: int, fn: Callable[[], object]) -> Readiness:
        return self.run(Readiness, self, fn, fd, EVENT_READ)

    def writer(self, fd: int, fn: Callable[[], object]) -> Readiness:
        return self.run(Readiness, self, fn, fd, EVENT_WRITE)

    def _subject(self) -> object:
        return self._label[1]()


@final
class ResourcePromise(Promise[Any]):
    __slots__ = ("_resource",)

    _resource: Resource

    def _await_cancelled(self) -> None:
        super()._await_cancelled()
        if not self._handlers:
            self._resource.cancel()


@final
class Readiness(Descriptor):
    """Calls `fn` in poll whenever a resource's descriptor is ready, from `start` to `stop`.

    It has no task, and does not hold the scope open. Stop it before closing the descriptor.
    """

    __slots__ = ("_resource",)
    _kind = "io"

    def __init__(self, resource: Resource, fn: Callable[[], object], fd: int, event: int) -> None:
        owner: Owner = resource._owner
        super().__init__(owner, fn, (), fd, event)
        owner.release(self)
        self._resource = resource
        self._origin = resource._origin
        owner.engine.poller.open()  # Now, in case descriptors have run out by `start`.

    @property
    def active(self) -> bool:
        return self._polled

    def start(self) -> None:
        if not self._polled:
            engine = self._owner.engine
            engine.poller.evict_stale(self._fd)
            engine.poller.add(self)
            engine.poller.taskless += 1
            engine.drain.tell_queued(self)
            engine.wake()

    def stop(self) -> None:
        if self._polled:
            poller = self._owner.engine.poller
            poller.remove(self)
            poller.taskless -= 1

    def _fire(self, fn: Callable[..., object]) -> None:
        # `fn` is never a user's, which spares two calls for every message.
        try:
            self._context.run(fn)
        except BaseException as error:
            self._owner.report(error, blame(self, fn))

    def _subject(self) -> Any:
        return self._resource._subject()


class Posted(Completion):
    __slots__ = ()
    _kind = "io"

    def __init__(self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...]) -> None:
        super().__init__(owner, fn, args)
        self._complete()


class ResourceTask(Handle):
    __slots__ = ("_cancel_scope",)
    _kind = "resource"

    def __init__(
        self, resource: Resource, async_fn: Callable[..., Awaitable[object]], args: tuple[Any, ...]
    ) -> None:
        owner = resource._owner
        super().__init__(owner, async_fn, ())
        self._cancel_scope = trio.CancelScope()
        self.unref()
        nursery = owner.engine.nurseries[Phase.POLL]
        nursery.start_soon(self._main, async_fn, args, name=resource._subject())
        if owner.stopped:
            self.cancel()

    @property
    def active(self) -> bool:
        return False

    def cancel(self) -> None:
        if self._fn is not None:
            self._fn = None
            self.ref()
            self._cancel_scope.cancel()

    @own_task
    async def _main(
        self, async_fn: Callable[..., Awaitable[object]], args: tuple[Any, ...]
    ) -> None:
        try:
            with self._cancel_scope:
                await async_fn(*args)
        except BaseException as error:
            self._owner.report(error, blame(self, async_fn))
        self._fn = None
        self._owner.release(self)
