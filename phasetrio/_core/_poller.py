"""What the poll phase serves: ready descriptors, then work that other threads completed.

Poll *sleeps* in `trio.lowlevel.wait_readable` and `wait_writable`. But it learns what
is ready by asking a selector, without blocking, when it begins: trio's own answer
would arrive some passes later, in shuffled order.
"""

from __future__ import annotations

import selectors
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import trio

from ._handles import Handle

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner
    from ._threads import ThreadJob
    from ._watchers import Watcher

# A loop too busy to sleep still sends its watchers back to waiting after this many
# polls, since that is where they hear of `notify_closing`.
_POLLS_BETWEEN_WAITS = 100


class Descriptor(Handle):
    """A callback for whenever a descriptor is ready for one kind of event."""

    __slots__ = ("_event", "_fd", "_polled", "_serial")

    def __init__(
        self, owner: Owner, fn: Callable[..., object], args: tuple[Any, ...], fd: int, event: int
    ) -> None:
        super().__init__(owner, fn, args)
        self._fd = fd
        self._event = event
        self._polled = False
        self._serial = owner.engine.poller.next_serial()

    def _is_due(self) -> bool:
        return self._polled

    def _fire(self, fn: Callable[..., object]) -> None:
        self._call(self._context, fn, self._args)

    def _is_stale(self) -> bool:
        """Whether the descriptor was closed behind our back."""
        return False


class Poller:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._selector: selectors.BaseSelector | None = None
        self._serial = 0
        self._left_over: list[Descriptor] = []
        self._polls = 0
        self.polled: dict[int, list[Descriptor]] = {}
        self.watched: dict[tuple[int, int], Watcher] = {}
        self.resting: dict[Watcher, None] = {}  # Their tasks have seen readiness, and paused.
        self.taskless = 0  # Polled descriptors with no task of their own: our own sockets.
        self.completions: dict[Handle, None] = {}

    def next_serial(self) -> int:
        self._serial += 1
        return self._serial

    def open(self) -> selectors.BaseSelector:
        if self._selector is None:
            self._selector = selectors.DefaultSelector()
        return self._selector

    def close(self) -> None:
        if self._selector is not None:
            self._selector.close()

    def add(self, descriptor: Descriptor) -> None:
        selector, fd = self.open(), descriptor._fd
        others = self.polled.get(fd)
        if others is None:
            entry = [descriptor]
            selector.register(fd, descriptor._event, entry)
            self.polled[fd] = entry
        else:
            selector.modify(fd, others[0]._event | descriptor._event, others)
            others.append(descriptor)
        descriptor._polled = True

    def remove(self, descriptor: Descriptor) -> None:
        descriptor._polled = False
        selector, fd = self.open(), descriptor._fd
        entry = self.polled[fd]
        entry.remove(descriptor)
        if entry and not entry[0]._is_stale():
            selector.modify(fd, entry[0]._event, entry)
        elif not entry:
            del self.polled[fd]
            selector.unregister(fd)

    def evict_stale(self, fd: int) -> None:
        """Close the watchers of an earlier descriptor that had this number."""
        for event in (selectors.EVENT_READ, selectors.EVENT_WRITE):
            watcher = self.watched.get((fd, event))
            if watcher is not None and watcher._is_stale():
                watcher.cancel()

    def launch(self, job: ThreadJob) -> None:
        job.start()

    def has_work(self) -> bool:
        if self.completions:
            return True
        if not self.polled:
            return False
        self._count_poll()
        return bool(self.open().select(0))

    def collect(self) -> list[Handle]:
        self._count_poll()
        ready: list[Handle] = [*self._ready_descriptors()] if self.polled else []
        if self.completions:
            ready += self.completions
            self.completions = {}
        return ready

    def _ready_descriptors(self) -> list[Descriptor]:
        ready = [
            descriptor
            for key, events in self.open().select(0)
            for descriptor in key.data
            if events & descriptor._event
        ]
        ready.sort(key=attrgetter("_serial"))
        if self._left_over:
            still_ready = dict.fromkeys(ready)
            first = dict.fromkeys(each for each in self._left_over if each in still_ready)
            ready = list(first | still_ready)
        self._left_over = ready[self._limit :]
        del ready[self._limit :]
        return ready

    def _count_poll(self) -> None:
        if self.resting:
            self._polls += 1
            if self._polls >= _POLLS_BETWEEN_WAITS:
                self._rouse_watchers()

    def _rouse_watchers(self) -> None:
        self._polls = 0
        resting, self.resting = self.resting, {}
        for watcher in resting:
            watcher._bed.wake()

    async def wait(self) -> None:
        """Sleep until one of our own sockets is ready. Watchers' tasks cancel this."""
        self._rouse_watchers()
        if self.taskless:
            await trio.lowlevel.wait_readable(self.open().fileno())  # type: ignore[attr-defined]
        else:
            await trio.sleep_forever()
