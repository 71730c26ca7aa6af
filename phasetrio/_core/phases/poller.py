"""The poll phase's queue: ready descriptors, then completed work, then signals.

Node serves every descriptor that is ready when its poll phase begins. Trio could tell us which
those are, by waking a task for each. But those tasks would step some passes later, in a shuffled
order, and an immediate might have run by then.

So we use trio only to *sleep*. To learn what is ready, poll asks a selector of our own, without
blocking. There are two ways to be woken:

- A user's descriptor has a task that waits in `trio.lowlevel.wait_readable` or `wait_writable`,
  and then wakes the loop. That is also how it learns of `notify_closing`. See `waking.py`.
- Our own sockets need no tasks, since poll waits in `wait_readable` on the selector's own
  descriptor. Where the selector has none, as on Windows, each of them gets a task too.
"""

from __future__ import annotations

import selectors
from itertools import count
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import trio

from ..._system.descriptors import open_selector, open_stateless_selector
from ..scheduling.handle import Handle

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from ..base.parking import ParkingSpot
    from ..scheduling.scope import ScopeState
    from .dispatcher import PollPhase

# A waking task pauses once its descriptor is ready, and goes back to trio's wait when poll next
# sleeps. Only there can it learn of `notify_closing`. A busy loop may never sleep, so it also sends
# them back after this many polls.
_POLLS_BETWEEN_WAITS = 100

# Without epoll or kqueue, each poll takes time for every descriptor that it asks about. Beyond
# this many, our own sockets leave the selector while their waking tasks wait for them in trio.
_MOST_ASKED_ABOUT = 64

_SERIALS = count()


class Completion(Handle):
    """Runs once, in the first poll phase after it is queued."""

    __slots__ = ()

    def _enqueue(self) -> None:
        self._scope.queues[Poller].completions[self] = None
        self._scope.loop.wake()

    def _withdraw(self) -> None:
        self._scope.queues[Poller].completions.pop(self, None)


class Descriptor(Handle):
    """A callback for whenever a descriptor is ready for one kind of event."""

    __slots__ = ("_again", "_event", "_fd", "_polled", "_serial")

    def __init__(
        self,
        scope: ScopeState,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        fd: int,
        event: int,
    ) -> None:
        super().__init__(scope, fn, args)
        self._fd = fd
        self._event = event
        self._polled = False
        self._again = False  # Set by a callback that wants another run in this poll.
        self._serial = next(_SERIALS)

    def _is_due(self) -> bool:
        return self._polled

    def _is_stale(self) -> bool:
        """Whether the user has closed the descriptor without closing its watcher."""
        return False


def with_repeats(ready: Iterable[Handle]) -> Iterator[Handle]:
    for handle in ready:
        yield handle
        while isinstance(handle, Descriptor) and handle._again:
            handle._again = False
            yield handle


class Poller:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._selector: selectors.BaseSelector | None = None
        self._polled: dict[int, list[Descriptor]] = {}
        self._left_over: list[Descriptor] = []  # Beyond the limit last time, so first next time.
        self._left_to_trio: set[Descriptor] = set()  # Polled, but not in the selector just now.
        self._polls = 0
        # These were closed before we had unregistered them. If a duplicate of one is still open,
        # epoll goes on reporting it, and can no longer be told to stop. The only cure is a new
        # selector.
        self._closed_too_soon: set[int] = set()

        self.watched: dict[tuple[int, int], Descriptor] = {}  # Users' descriptors.
        self.paused_tasks: dict[ParkingSpot, None] = {}  # Waking tasks that are paused.
        self.own_descriptors = 0  # Polled descriptors with no waking task.
        self.completions: dict[Handle, None] = {}
        self.signals: list[Handle] = []
        self.phase: PollPhase | None = None  # A test tool's, in place of the usual one.

    def open(self) -> selectors.BaseSelector:
        if self._selector is None:
            self._selector = open_selector()
        return self._selector

    def can_wait_on_selector(self) -> bool:
        return hasattr(self.open(), "fileno")

    def close(self) -> None:
        if self._selector is not None:
            self._selector.close()

    def add(self, descriptor: Descriptor) -> None:
        selector, fd = self.open(), descriptor._fd
        others = self._polled.get(fd)
        if others is None:
            entry = [descriptor]
            selector.register(fd, descriptor._event, entry)
            self._polled[fd] = entry
        else:
            selector.modify(fd, others[0]._event | descriptor._event, others)
            others.append(descriptor)
        descriptor._polled = True

    def remove(self, descriptor: Descriptor) -> None:
        descriptor._polled = False
        if descriptor in self._left_to_trio:
            self._left_to_trio.remove(descriptor)
            return
        selector, fd = self.open(), descriptor._fd
        entry = self._polled[fd]
        entry.remove(descriptor)
        if descriptor._is_stale():
            self._closed_too_soon.add(fd)
        if entry and not entry[0]._is_stale():
            selector.modify(fd, entry[0]._event, entry)
        elif not entry:
            del self._polled[fd]
            selector.unregister(fd)

    def task_is_waiting(self, descriptor: Descriptor) -> None:
        """Its waking task is about to wait in trio. See `_MOST_ASKED_ABOUT`."""
        is_ours = (descriptor._fd, descriptor._event) not in self.watched
        if is_ours and len(self._polled) > _MOST_ASKED_ABOUT:
            self.remove(descriptor)
            descriptor._polled = True
            self._left_to_trio.add(descriptor)

    def task_has_woken(self, descriptor: Descriptor, pause: ParkingSpot) -> None:
        self.paused_tasks[pause] = None
        if descriptor in self._left_to_trio:
            self._left_to_trio.remove(descriptor)
            self.add(descriptor)

    def close_stale_watchers(self, fd: int) -> None:
        """Close the watchers of an earlier descriptor that had this number."""
        for event in (selectors.EVENT_READ, selectors.EVENT_WRITE):
            watcher = self.watched.get((fd, event))
            if watcher is not None and watcher._is_stale():
                watcher.cancel()

    def has_work(self) -> bool:
        if self.completions or self.signals:
            return True
        if not self._polled:
            return False
        self._count_poll()
        return bool(self.open().select(0))

    def take(self) -> list[Handle]:
        self._count_poll()
        ready: list[Handle] = [*self._ready_descriptors()] if self._polled else []
        if self.completions or self.signals:
            completions, self.completions = self.completions, {}
            signals, self.signals = self.signals, []
            ready += (*completions, *signals)
        return ready

    def _ready_descriptors(self) -> list[Descriptor]:
        events = self.open().select(0)
        suspects = self._closed_too_soon
        if suspects and any(key.fd in suspects and not _is_ready(key) for key, _ in events):
            self._replace_selector()
            events = self.open().select(0)
        ready = [each for key, mask in events for each in key.data if mask & each._event]
        ready.sort(key=attrgetter("_serial"))
        if self._left_over:
            still_ready = dict.fromkeys(ready)
            first = dict.fromkeys(each for each in self._left_over if each in still_ready)
            ready = list(first | still_ready)
        self._left_over = ready[self._limit :]
        del ready[self._limit :]
        return ready

    def _replace_selector(self) -> None:
        for fd in list(self._polled):
            self.close_stale_watchers(fd)
        keys = list(self.open().get_map().values())
        self.close()
        self._selector = None
        self._closed_too_soon.clear()
        for key in keys:
            self.open().register(key.fd, key.events, key.data)

    def _count_poll(self) -> None:
        if self.paused_tasks:
            self._polls += 1
            if self._polls >= _POLLS_BETWEEN_WAITS:
                self._send_tasks_to_wait()

    def _send_tasks_to_wait(self) -> None:
        self._polls = 0
        paused_tasks, self.paused_tasks = self.paused_tasks, {}
        for spot in paused_tasks:
            spot.unpark()

    async def wait(self) -> None:
        """Sleep until a descriptor with no waking task is ready. Those tasks cancel this."""
        self._send_tasks_to_wait()
        if not self.own_descriptors:
            await trio.sleep_forever()
        await trio.lowlevel.wait_readable(self.open().fileno())  # type: ignore[attr-defined]
        if self._closed_too_soon and not self.open().select(0):
            self._replace_selector()


def _is_ready(key: selectors.SelectorKey) -> bool:
    """Ask about the descriptor that has this number now."""
    with open_stateless_selector() as selector:
        selector.register(key.fd, key.events)
        return bool(selector.select(0))
