"""What the two halves of a socket share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import trio

from .. import _core
from ._endpoint import ScopedEmitter

if TYPE_CHECKING:
    from ._transport import Transport

HIGH_WATER_MARK = 65536


class Link:
    """The transport, what is being waited for, and the timer that notices no progress."""

    def __init__(self, events: ScopedEmitter, destroy: Callable[..., None]) -> None:
        self.events = events
        self.resource = events.resource
        self.destroy = destroy
        self.transport: Transport | None = None  # From connecting until being destroyed.
        self.idle_timer: _core.Timeout | None = None
        self.error: BaseException | None = None
        self.connecting = self.reading = self.writing = self.destroyed = self.closed = False

    def fail(self, error: BaseException) -> None:
        """Destroy for a reason that is the peer's or the network's, not the program's."""
        self.destroy(error.with_traceback(None), peers_fault=True)

    def set_reading(self, wanted: bool) -> None:
        if wanted != self.reading and self.transport is not None:
            self.reading = wanted
            self.transport.set_reading(wanted)
            self.update_hold()

    def set_writing(self, wanted: bool) -> None:
        if wanted != self.writing and self.transport is not None:
            self.writing = wanted
            self.transport.set_writing(wanted)
            self.update_hold()

    def update_hold(self) -> None:
        if not self.destroyed:
            self.events.hold_scope(self.connecting or self.reading or self.writing)

    def set_idle_timeout(self, seconds: float) -> None:
        _core.clear_timeout(self.idle_timer)
        self.idle_timer = None
        if seconds:
            timer = self.resource.run(_core.set_timeout, self.events.emit, seconds, "timeout")
            self.idle_timer = timer.unref()

    def note_progress(self) -> None:
        if self.idle_timer is not None:
            self.idle_timer.refresh()


class Waiters:
    """One promise for all who wait for the same thing, so that none needs a listener."""

    def __init__(self, resource: _core.Resource) -> None:
        self._resource = resource
        self._waiting: tuple[_core.Promise[Any], Callable[[Any], object], object] | None = None

    def wait(self) -> _core.Promise[Any]:
        if self._waiting is None:
            self._waiting = self._resource.run(_core.Promise.with_resolvers)
        return self._waiting[0]

    def wake(self, value: object = None) -> None:
        if self._waiting is not None:
            (_, resolve, _), self._waiting = self._waiting, None
            resolve(value)


def already(value: object) -> _core.Promise[Any]:
    """A promise of `value`. If the caller has no loop to make one in, a coroutine instead."""

    async def give() -> object:
        await trio.lowlevel.checkpoint()
        return value

    return _core.Promise.resolve(value) if _core.live_loop() else cast("Any", give())
