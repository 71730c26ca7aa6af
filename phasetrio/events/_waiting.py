"""Events for async code: `once` and `on`."""

from __future__ import annotations

import math
import weakref
from collections import deque
from typing import TYPE_CHECKING, Any, Protocol, Self, cast, final

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from .. import _core
from ._emitter import EventEmitter, Listener, UnhandledErrorEvent

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Hashable, Iterable


class Signal(Protocol):
    """What is needed of `phasetrio.node.AbortSignal`, which is in a later layer."""

    @property
    def aborted(self) -> bool: ...
    @property
    def reason(self) -> object: ...
    def on(self, name: Hashable, listener: Listener) -> object: ...
    def off(self, name: Hashable, listener: Listener) -> object: ...


class _Subscription:
    """Listeners that leave together, and that turn ``"error"`` and an abort into `fail`."""

    def __init__(self, emitter: EventEmitter, fail: Callable[[BaseException], None]) -> None:
        self._emitter = emitter
        self._fail = fail
        self._added: list[tuple[EventEmitter | Signal, Hashable, Listener]] = []

    def begin(self, listeners: dict[Hashable, Listener], signal: Signal | None) -> None:
        if signal is not None and signal.aborted:
            self._aborted(signal)
            return
        self._added = [(self._emitter, name, each) for name, each in listeners.items()]
        if "error" not in listeners:
            self._added.append((self._emitter, "error", self._on_error))
        if signal is not None:
            self._added.append((signal, "abort", lambda *_: self._aborted(signal)))
        for source, name, listener in self._added:
            source.on(name, listener)

    def end(self) -> None:
        added, self._added = self._added, []
        for source, name, listener in added:
            source.off(name, listener)

    def _on_error(self, error: object = None, *_: object) -> None:
        self._fail(error if isinstance(error, Exception) else UnhandledErrorEvent(error))

    def _aborted(self, signal: Signal) -> None:
        error = _core.AbortError("the operation was aborted")
        if isinstance(signal.reason, BaseException):
            error.__cause__ = signal.reason
        self._fail(error)


class _ScopedWait:
    """A promise that is aborted when its scope ends, or its last await is cancelled."""

    def __init__(self, label: str, on_abandoned: Callable[[], object]) -> None:
        # On a tick, since removing a listener may call a user's "remove_listener".
        self._resource: _core.Resource = _core.Resource(
            "event", lambda: label, lambda: self._resource.tick(on_abandoned)
        )
        self.awaitable = self._resource.unref().promise()
        self.settle = self._resource.settle
        if self._resource.stopped:
            self._resource.cancel()

    @property
    def active(self) -> bool:
        return self._resource.active


class _BareWait:
    """The same for a trio task outside any loop, where there can be no promise."""

    active = True

    def __init__(self, on_abandoned: Callable[[], object]) -> None:
        self._on_abandoned = on_abandoned
        self._settled = trio.Event()
        self._result: outcome.Outcome[object] | None = None

    @property
    def awaitable(self) -> _core.Promise[Any]:
        return cast("_core.Promise[Any]", self)

    def settle(self, result: outcome.Outcome[object]) -> None:
        if self._result is None:
            self._result = result
            self._settled.set()

    def __await__(self) -> Generator[Any, Any, object]:
        try:
            yield from self._settled.wait().__await__()
        except BaseException:
            self.settle(outcome.Error(_core.routine_abort("the wait for an event was cancelled")))
            self._on_abandoned()
            raise
        if isinstance(self._result, outcome.Error):
            raise self._result.error
        return cast("outcome.Value[object]", self._result).value


def _wait(label: str, on_abandoned: Callable[[], object]) -> _ScopedWait | _BareWait:
    if _core.live_engine() is None:
        return _BareWait(on_abandoned)
    return _ScopedWait(label, on_abandoned)


def _check_emitter(emitter: object) -> None:
    if not isinstance(emitter, EventEmitter):
        raise TypeError(f"expected an EventEmitter, and then an event's name, not {emitter!r}")


@enable_ki_protection
def once(
    emitter: EventEmitter, name: Hashable, *, signal: Signal | None = None
) -> _core.Promise[list[Any]]:
    """A promise of the list of arguments of the next `name` event, counting from this call.

    An ``"error"`` event rejects it. So does `~phasetrio.AbortError`, if its scope ends,
    its last ``await`` is cancelled, or the `~phasetrio.node.AbortSignal` is aborted. In
    every case its listeners are removed. It does not hold its scope open.

    In a trio task outside any loop, the result can be awaited, but is not a promise.
    """
    _check_emitter(emitter)

    def settle(result: outcome.Outcome[object]) -> None:
        wait.settle(result)
        subscription.end()

    subscription = _Subscription(emitter, lambda error: settle(outcome.Error(error)))
    wait = _wait(f"the wait for {name!r}", subscription.end)
    if wait.active:
        subscription.begin({name: lambda *args: settle(outcome.Value(list(args)))}, signal)
    return wait.awaitable


class _Buffer:
    """The inside of an `EventStream`: all that the emitter's listeners refer to."""

    def __init__(self, emitter: Any, high: float, low: float) -> None:
        self.subscription = _Subscription(emitter, self.end)
        self._emitter = emitter
        self._high, self._low = high, low
        self._items: deque[list[Any]] = deque()
        self._waits: list[_ScopedWait | _BareWait] = []
        self._error: BaseException | None = None
        self._ended = self._paused = False

    def put(self, *args: object) -> None:
        if self._ended:
            return
        self._items.append(list(args))
        self._wake()
        if len(self._items) > self._high and not self._paused:
            self._paused = True
            self._emitter.pause()

    def end(self, error: BaseException | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._wake()
            self.subscription.end()

    def close(self) -> None:
        self._items.clear()
        self.end()
        self._resume()

    async def take(self, label: str) -> list[Any]:
        # An item leaves the buffer only after the wait, so that cancellation loses none.
        while True:
            wait = _wait(label, lambda: None)
            self._waits.append(wait)
            if self._items or self._ended:
                self._wake()
            try:
                await wait.awaitable
            finally:
                if wait in self._waits:
                    self._waits.remove(wait)
            if self._items:
                item = self._items.popleft()
                if len(self._items) < self._low:
                    self._resume()
                return item
            if self._ended:
                error, self._error = self._error, None
                raise StopAsyncIteration if error is None else error

    def _wake(self) -> None:
        waits, self._waits = self._waits, []
        for wait in waits:
            wait.settle(outcome.Value(None))

    def _resume(self) -> None:
        if self._paused:
            self._paused = False
            self._emitter.resume()


@final
class EventStream:
    """An async iterator over an event's argument lists. Made by `on`."""

    def __init__(self, buffer: _Buffer, label: str) -> None:
        self._buffer = buffer
        self._label = label
        # Python does not tell an iterator of a `break`. Being dropped is the only sign.
        weakref.finalize(self, buffer.subscription.end).atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Any]:
        return await self._buffer.take(self._label)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @enable_ki_protection
    def close(self) -> None:
        """Remove the listeners, drop what is buffered, and end the iteration."""
        self._buffer.close()

    async def aclose(self) -> None:
        """The same as `close`, for `contextlib.aclosing`."""
        self.close()


@enable_ki_protection
def on(
    emitter: EventEmitter,
    name: Hashable,
    *,
    close: Iterable[Hashable] = (),
    high_water_mark: float = math.inf,
    low_water_mark: float = 1,
    signal: Signal | None = None,
) -> EventStream:
    """Buffer every `name` event from now on, for ``async for``.

    Use it as ``async with on(emitter, name) as events``, which removes the listeners
    when the block ends. An ``"error"`` event is raised, after what was buffered before it.

    Args:
        emitter: What to listen to.
        name: The event.
        close: Names of events that end the iteration.
        high_water_mark: Call ``emitter.pause()`` when more events than this are buffered.
        low_water_mark: Then call ``emitter.resume()`` when fewer than this are.
        signal: A `~phasetrio.node.AbortSignal`, whose abort raises `~phasetrio.AbortError`.
    """
    _check_emitter(emitter)
    if isinstance(close, str):
        close = [close]
    if high_water_mark != math.inf and not hasattr(emitter, "pause"):
        raise TypeError(f"high_water_mark needs pause() and resume(), which {emitter!r} lacks")
    if low_water_mark < 1:
        raise ValueError(f"low_water_mark must be 1 or more, not {low_water_mark!r}")
    buffer = _Buffer(emitter, high_water_mark, low_water_mark)
    listeners: dict[Hashable, Listener] = dict.fromkeys(close, lambda *_: buffer.end())
    buffer.subscription.begin({name: buffer.put} | listeners, signal)
    return EventStream(buffer, f"the wait for {name!r}")
