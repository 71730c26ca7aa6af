"""Which descriptors can be watched, and how to ask which of them are ready."""

from __future__ import annotations

import io
import os
import select
import selectors
import stat
import sys
from selectors import EVENT_READ, EVENT_WRITE, SelectorKey
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trio.lowlevel import RunStatistics

O_SYNC: int = getattr(os, "O_SYNC", 0)  # Windows has none.

_MOST_FOR_SELECT = 512  # `FD_SETSIZE`, as Python is built on Windows.


def open_selector() -> selectors.BaseSelector:
    """The default selector if it has a descriptor of its own, as epoll and kqueue do."""
    selector = selectors.DefaultSelector()
    if hasattr(selector, "fileno"):
        return selector
    selector.close()
    return open_stateless_selector()


def open_stateless_selector() -> selectors.BaseSelector:
    """One that keeps nothing in the kernel, and takes any number of descriptors."""
    # On POSIX, `select` refuses a descriptor numbered 1024 or more, however few it is given.
    poll_selector = getattr(selectors, "PollSelector", None)
    return poll_selector() if poll_selector else _SelectInBatches()


class _SelectInBatches(selectors.SelectSelector):
    """It never blocks, since it could wait for only one batch."""

    def select(self, timeout: float | None = None) -> list[tuple[SelectorKey, int]]:
        assert timeout == 0
        keys = list(self.get_map().values())
        return [
            ready
            for start in range(0, len(keys), _MOST_FOR_SELECT)
            for ready in _select(keys[start : start + _MOST_FOR_SELECT])
        ]


def _select(keys: list[SelectorKey]) -> list[tuple[SelectorKey, int]]:
    readers = [key.fd for key in keys if key.events & EVENT_READ]
    writers = [key.fd for key in keys if key.events & EVENT_WRITE]
    try:
        # Windows reports a connection attempt that has failed in the third list.
        readable, writable, failed = map(set, select.select(readers, writers, writers, 0))
    except OSError:
        # One closed socket fails the whole call. Find it, and report it as ready, as `poll` does.
        if len(keys) == 1:
            return [(keys[0], keys[0].events)]
        return _select(keys[: len(keys) // 2]) + _select(keys[len(keys) // 2 :])
    writable |= failed
    return [
        (key, EVENT_READ * (key.fd in readable) | EVENT_WRITE * (key.fd in writable))
        for key in keys
        if key.fd in readable or key.fd in writable
    ]


def count_io_waits(statistics: RunStatistics) -> int:
    """How many things trio is waiting to hear about from the system."""
    waits: Any = statistics.io_statistics  # Each backend has a class of its own.
    if waits.backend == "kqueue":
        return int(waits.tasks_waiting + waits.monitors)
    count: int = waits.tasks_waiting_read + waits.tasks_waiting_write
    if waits.backend == "windows":
        count += waits.tasks_waiting_overlapped + waits.completion_key_monitors
    return count


if sys.platform == "win32":

    def identify(fd: int) -> object:
        """A socket has no inode here, so we can tell only whether `fd` is an open one."""
        select.select([fd], [], [], 0)
        return None

    def why_unwatchable(source: object, fd: int) -> str | None:
        # Files and sockets are numbered separately, so a file may have a socket's number.
        if not isinstance(source, io.IOBase):
            try:
                identify(fd)
            except OSError:
                pass
            else:
                return None
        return (
            "it is not an open socket, and Windows can watch nothing else. "
            "For a regular file, use phasetrio.fs"
        )

else:

    def identify(fd: int) -> object:
        """A value that changes if `fd` is closed and its number is used again."""
        status = os.fstat(fd)
        return status.st_dev, status.st_ino

    def why_unwatchable(source: object, fd: int) -> str | None:
        mode = os.fstat(fd).st_mode
        if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
            return (
                "a regular file or a directory is always ready. "
                "Use phasetrio.fs to read or write it"
            )
        return None
