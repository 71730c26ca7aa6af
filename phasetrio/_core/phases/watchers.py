"""Watchers on users' own descriptors. `poller.py` says why each has a task.

The hard case is a descriptor that the user closes without closing its watcher. The system may
give the same number to a new socket, and the old callback must never be called for that. So a
watcher remembers what it was given, and checks that it is not *stale* before and after each call.
"""

from __future__ import annotations

import inspect
from selectors import EVENT_READ, EVENT_WRITE
from typing import TYPE_CHECKING, Any, Protocol, TypeVarTuple, final

import trio
from trio.lowlevel import enable_ki_protection

from ..._simulation import FIRST_SIMULATED_FILENO
from ..._system.descriptors import identify, why_unwatchable
from ..base.calling import check_callable
from ..base.kinds import WorkKind
from ..base.origins import name_of
from ..base.safety import check_stack_room
from ..scheduling.current import scope_here
from ..scheduling.jobs import Report
from .callbacks import CloseCallback, async_close_callback_error, gets_close_callback
from .poller import Descriptor, Poller
from .waking import WakingTask

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..scheduling.scope import ScopeState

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
        ValueError: if `fd` is closed, or is a regular file. On Windows, if it is not a socket.
    """
    return _watch(fn, args, fd, EVENT_READ, on_close)


@enable_ki_protection
def watch_writable(
    fd: int | HasFileno,
    fn: Callable[[*Ts], object],
    *args: *Ts,
    on_close: Callable[[], object] | None = None,
) -> Watcher:
    """Like `watch_readable`, for every poll phase that finds `fd` writable."""
    return _watch(fn, args, fd, EVENT_WRITE, on_close)


def _watch(
    fn: Callable[..., object],
    args: tuple[Any, ...],
    source: int | HasFileno,
    event: int,
    on_close: Callable[[], object] | None,
) -> Watcher:
    check_callable(fn)
    scope = scope_here()
    scope.check_can_schedule()
    if on_close is not None:
        check_callable(on_close)
        if inspect.iscoroutinefunction(on_close):
            raise async_close_callback_error(on_close)
    watcher = Watcher(scope, fn, args, source, event, on_close)
    poller = scope.queues[Poller]
    poller.close_stale_watchers(watcher._fd)
    if (rival := poller.watched.get((watcher._fd, event))) is not None:
        raise trio.BusyResourceError(
            f"descriptor {watcher._fd} is already watched, by {rival!r}. Close that watcher first"
        )
    with scope.loop.crash_on_error:
        try:
            poller.add(watcher)
        except OSError as error:
            refusal = error
        else:
            return watcher._start()
    raise ValueError(f"cannot watch {source!r}: the system says {refusal}") from refusal


def _identify(source: int | HasFileno) -> tuple[int, object]:
    if not isinstance(source, int) and not hasattr(source, "fileno"):
        raise TypeError(
            f"expected a file descriptor or an object with fileno(), not {source!r}. "
            "The descriptor comes first, and then the function"
        )
    try:
        fd = source if isinstance(source, int) else source.fileno()
        if fd >= FIRST_SIMULATED_FILENO:
            why: str | None = "a simulated socket has no real descriptor"
        else:
            why = "it is closed" if fd < 0 else why_unwatchable(source, fd)
        if why is None:
            return fd, identify(fd)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot watch {source!r}: it is closed") from error
    raise ValueError(f"cannot watch {source!r}: {why}")


@final
class Watcher(Descriptor):
    """A callback for the poll phase. Made by `watch_readable` and `watch_writable`."""

    __slots__ = ("_close_callback", "_identity", "_poller", "_source", "_task")
    _kind = WorkKind.WATCHER

    def __init__(
        self,
        scope: ScopeState,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        source: int | HasFileno,
        event: int,
        on_close: Callable[[], object] | None,
    ) -> None:
        fd, self._identity = _identify(source)
        super().__init__(scope, fn, args, fd, event)
        self._source = source
        self._poller = scope.queues[Poller]
        self._close_callback = None
        if on_close is not None and gets_close_callback(scope):
            self._close_callback = CloseCallback(scope, on_close, (), self._context)

    def close(self) -> None:
        """The same as `~Handle.cancel`."""
        self.cancel()

    @enable_ki_protection
    def cancel(self) -> None:
        """Stop watching. ``on_close`` is then called in the close phase."""
        if self._fn is not None and self._close_callback is not None:
            self._scope.loop.check_thread()
            check_stack_room()
            self._close_callback.queue(self._origin)
        super().cancel()

    def _enqueue(self) -> None:
        self._poller.watched[self._fd, self._event] = self
        self._task = WakingTask(self, f"watcher {name_of(self._fn)}", self._wait_failed)

    def _withdraw(self) -> None:
        if self._polled:
            self._poller.remove(self)
        del self._poller.watched[self._fd, self._event]
        self._task.stop()
        self._source = self._fd

    def _is_stale(self) -> bool:
        try:
            if isinstance(self._source, int):
                return identify(self._fd) != self._identity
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
            self.cancel()  # The callback closed the descriptor, and trio won't wake our task.
        elif task is not None and self._polled:
            # The async callback has yet to read, so every poll would start another task. Pause.
            self._poller.remove(self)
            task._when_finished(self._resume)

    def _resume(self) -> None:
        if self._fn is not None and self._is_stale():
            self.cancel()
        elif self._fn is not None:
            self._poller.add(self)
            self._task.resume()

    def _wait_failed(self, error: Exception | None) -> None:
        # Cancelling one wait on a closed descriptor makes trio fail the others. That is no error.
        if error is not None and self._fn is not None and not self._is_stale():
            self._scope.drain.add_microtask(Report(self._scope, error, self._error_notes(self._fn)))
        self.cancel()
