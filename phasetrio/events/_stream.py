"""`on`: events for ``async for``.

The obvious way is to hand each event straight to a waiting reader. But that reader may be
cancelled before it runs, and the event would be lost. So a reader is only given a *claim* on a
buffered event, in order, and takes the event when it runs. A cancelled reader's claim passes on.

The water marks and `close` treat a claimed event as delivered already.
"""

from __future__ import annotations

import math
from collections import OrderedDict, deque
from typing import TYPE_CHECKING, Any, Self, final

import outcome
from trio.lowlevel import enable_ki_protection

from ._waiting import Subscription, Wait, new_wait

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable

    from ._emitter import EventEmitter
    from ._signals import Signal


class _Buffer:
    """The inside of an `EventStream`: all that the emitter's listeners refer to."""

    def __init__(self, subscription: Subscription, emitter: Any, high: float, low: float) -> None:
        self._subscription = subscription
        self._emitter = emitter
        self._high, self._low = high, low
        self._events: deque[list[Any]] = deque()
        self._waiting: OrderedDict[Wait, None] = OrderedDict()
        self._claims: set[Wait] = set()
        self._error: BaseException | None = None
        self._ended = self._paused = False

    def put(self, *args: object) -> None:
        if self._ended:
            return
        self._events.append(list(args))
        self._serve_readers()
        if self._unclaimed() > self._high and not self._paused:
            self._paused = True
            self._emitter.pause()

    def end(self, error: BaseException | None = None) -> None:
        if not self._ended:
            self._ended, self._error = True, error
            self._serve_readers()
            self._subscription.end()

    def source_closed(self) -> None:
        self._paused = False  # It has nothing more to give, and may refuse to be resumed.
        self.end()

    def close(self) -> None:
        for _ in range(self._unclaimed()):
            self._events.pop()
        self.end()
        self._resume_if_low()

    async def take(self) -> list[Any]:
        wait = new_wait(self._subscription.label, lambda: None)
        self._waiting[wait] = None
        try:
            self._serve_readers()
            self._resume_if_low()
            await wait.awaitable
            if wait in self._claims:
                return self._events.popleft()
        finally:
            self._waiting.pop(wait, None)
            self._claims.discard(wait)
            self._serve_readers()  # A cancelled reader's claim passes to the next.
        error, self._error = self._error, None
        raise StopAsyncIteration if error is None else error

    def _unclaimed(self) -> int:
        return len(self._events) - len(self._claims)

    def _serve_readers(self) -> None:
        while self._waiting and (self._unclaimed() or self._ended):
            wait, _ = self._waiting.popitem(last=False)
            if self._unclaimed():
                self._claims.add(wait)
            wait.settle(outcome.Value(None))

    def _resume_if_low(self) -> None:
        if self._paused and self._unclaimed() < self._low:
            self._paused = False
            self._emitter.resume()


@final
class EventStream:
    """An async iterator over an event's argument lists. Made by `on`."""

    def __init__(self, buffer: _Buffer) -> None:
        self._buffer = buffer

    def __del__(self) -> None:
        # Python does not tell an iterator of a `break`. Being dropped is the only sign.
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Any]:
        return await self._buffer.take()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    @enable_ki_protection
    def close(self) -> None:
        """Remove the listeners, drop what is buffered, and end the iteration.

        A reader that was waiting when an event came still gets it. An emitter that was
        paused by ``high_water_mark`` is resumed, unless a ``close`` event has ended the iteration.
        """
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
    subscription = Subscription(emitter, name, signal)
    if high_water_mark != math.inf and not hasattr(emitter, "pause"):
        raise TypeError(f"high_water_mark needs pause() and resume(), which {emitter!r} lacks")
    if not low_water_mark >= 1:
        raise ValueError(f"low_water_mark must be 1 or more, not {low_water_mark!r}")
    buffer = _Buffer(subscription, emitter, high_water_mark, low_water_mark)
    subscription.begin(
        buffer.put,
        lambda error: buffer.source_closed() if error is None else buffer.end(error),
        [close] if isinstance(close, str) else close,
    )
    return EventStream(buffer)
