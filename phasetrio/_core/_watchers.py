"""Watchers on users' own descriptors, each with a task in the poll phase's nursery."""

from __future__ import annotations

import inspect
import os
import stat
from selectors import EVENT_READ, EVENT_WRITE
from typing import TYPE_CHECKING, Any, Protocol, TypeVarTuple, final

import trio
from trio.lowlevel import enable_ki_protection

from ._current import check_callable, unchecked_owner
from ._drain import Report
from ._handles import async_close_callback_error, is_stillborn, queue_close, start_carefully
from ._observing import blame, name_of, own_task
from ._poller import Descriptor
from ._token import Bed, Phase

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._owner import Owner

Ts = TypeVarTuple("Ts")


class HasFileno(Protocol):
    def fileno(self) -> int: ...


@enable_ki_protection
def watch_readable(
    fd: int | HasFileno,
    fn: Callable[[*Ts], object],
    *args: *Ts,
    on_close: Callable[[], object] | None = None,
) -> Watcher:
    """Call ``fn(*args)`` in every poll phase that finds `fd` readable.

    `on_close` is called once, in the close phase, after the watcher is closed or its
    scope ends. The descriptor stays yours to close.

    Raises:
        trio.BusyResourceError: if this loop already watches `fd` for reading.
        ValueError: if `fd` is closed, or is a regular file.
    """
    return start_carefully(Watcher, unchecked_owner(), fn, args, fd, EVENT_READ, on_close)


@enable_ki_protection
def watch_writable(
    fd: int | HasFileno,
    fn: Callable[[*Ts], object],
    *args: *Ts,
    on_close: Callable[[], object] | None = None,
) -> Watcher:
    """Like `watch_readable`, for every poll phase that finds `fd` writable."""
    return start_carefully(Watcher, unchecked_owner(), fn, args, fd, EVENT_WRITE, on_close)


def _identify(source: int | HasFileno) -> tuple[int, os.stat_result]:
    if not isinstance(source, int) and not hasattr(source, "fileno"):
        raise TypeError(
            f"expected a file descriptor or an object with fileno(), not {source!r}. "
            "The descriptor comes first, and then the function"
        )
    try:
        fd = source if isinstance(source, int) else source.fileno()
        status = os.fstat(fd)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot watch {source!r}: it is closed") from error
    if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode):
        raise ValueError(
            f"cannot watch {source!r}: a regular file or a directory is always ready. "
            "Use phasetrio.fs to read or write it"
        )
    return fd, status


@final
class Watcher(Descriptor):
    """A callback for the poll phase. Made by `watch_readable` and `watch_writable`."""

    __slots__ = ("_bed", "_on_close", "_source", "_status", "_waiting")
    _kind = "watcher"

    def __init__(
        self,
        owner: Owner,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        source: int | HasFileno,
        event: int,
        on_close: Callable[[], object] | None,
    ) -> None:
        if on_close is not None:
            check_callable(on_close)
            if inspect.iscoroutinefunction(on_close):
                raise async_close_callback_error(on_close)
        fd, self._status = _identify(source)
        engine = owner.engine
        poller = engine.poller
        poller.evict_stale(fd)
        if (rival := poller.watched.get((fd, event))) is not None:
            raise trio.BusyResourceError(
                f"descriptor {fd} is already watched, by {rival!r}. Close that watcher first"
            )
        super().__init__(owner, fn, args, fd, event)
        try:
            poller.add(self)
        except OSError as error:
            owner.release(self)
            raise ValueError(f"cannot watch {source!r}: the system says {error}") from error
        poller.watched[fd, event] = self
        self._source: int | HasFileno = source
        self._on_close = None if is_stillborn(owner) else on_close
        self._bed = Bed()
        self._waiting = trio.CancelScope()
        engine.nurseries[Phase.POLL].start_soon(self._wait, name=f"watcher {name_of(fn)}")

    def close(self) -> None:
        """The same as `~Handle.cancel`."""
        self.cancel()

    @enable_ki_protection
    def cancel(self) -> None:
        if self._fn is not None and self._on_close is not None:
            self._owner.engine.check_thread()
            queue_close(self, self._context, self._on_close)
            self._on_close = None
        super().cancel()

    def _withdraw(self) -> None:
        poller = self._owner.engine.poller
        if self._polled:
            poller.remove(self)
        del poller.watched[self._fd, self._event]
        poller.resting.pop(self, None)
        self._source = self._fd
        self._waiting.cancel()

    def _is_stale(self) -> bool:
        try:
            if isinstance(self._source, int):
                return not os.path.samestat(os.fstat(self._fd), self._status)
            return self._source.fileno() != self._fd
        except (OSError, ValueError):
            return True

    def _is_due(self) -> bool:
        if self._polled and self._is_stale():
            self.cancel()
        return self._polled

    def _fire(self, fn: Callable[..., object]) -> None:
        task = self._call(self._context, fn, self._args)
        if self._polled and self._is_stale():
            self.cancel()  # The callback closed it, and a task waiting on it would never hear.
        elif task is not None and self._polled:
            # It would be ready again at once, and start task after task.
            self._owner.engine.poller.remove(self)
            task._handle._on_finish = self._resume

    def _resume(self) -> None:
        if self._fn is not None and self._is_stale():
            self.cancel()
        elif self._fn is not None:
            self._owner.engine.poller.add(self)
            self._bed.wake()

    @own_task
    @enable_ki_protection
    async def _wait(self) -> None:
        engine = self._owner.engine
        lowlevel = trio.lowlevel
        wait = lowlevel.wait_readable if self._event == EVENT_READ else lowlevel.wait_writable
        with self._waiting:
            while self._fn is not None and not self._is_stale():
                if self._polled:
                    try:
                        await wait(self._fd)
                    except trio.ClosedResourceError:
                        break
                    except (trio.BusyResourceError, OSError) as error:
                        self._report(error)
                        break
                    engine.poller.resting[self] = None
                    engine.wake()
                await self._bed.sleep()
        self.cancel()

    def _report(self, error: Exception) -> None:
        # Trio fails every wait on a closed descriptor when any one of them is cancelled.
        if self._fn is not None and not self._is_stale():
            self._owner.drain.add_microtask(Report(self._owner, error, blame(self, self._fn)))
