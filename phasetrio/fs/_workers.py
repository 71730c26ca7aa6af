"""The file operations that run in a worker thread, and how they are started.

`phasetrio.node.fs` uses them too.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, BinaryIO, TypeAlias, TypeVar

import attrs
from outcome import Outcome

from .. import _core

if TYPE_CHECKING:
    from ..events._signals import Signal

T = TypeVar("T")
Path: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Data: TypeAlias = str | bytes | bytearray | memoryview
Callback: TypeAlias = Callable[[Outcome[T]], object]

REPLACE = os.O_WRONLY | os.O_CREAT | os.O_TRUNC
APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND

_CHUNK = 512 * 1024  # As in Node, a signal is looked at between chunks of this size.
_FIRST_APPEND = threading.Lock()  # Without it, two appends might both find the file empty.


def submit(name: str, work: Callable[[], T], callback: Callback[T] | None) -> Any:
    """Run `work` in a thread. Return a promise, or else give `callback` the outcome."""
    if callback is None:
        return _core.promise_from(name, lambda settle: _core.start_thread_job(settle, work, name))
    _core.start_thread_job(callback, work, f"{name} -> {_core.name_of(callback)}")
    return None


@attrs.frozen
class Content:
    """What to write. Made at the call: bad text must not cost the old file, and buffers change.

    Attributes:
        mark: The encoding's byte order mark, which belongs only at the start of a file.
    """

    body: bytes
    mark: bytes = b""

    @classmethod
    def of(cls, data: Data, encoding: str) -> Content:
        if not isinstance(data, Data):
            raise TypeError(f"data must be text or bytes, not {type(data).__name__}")
        if not isinstance(data, str):
            return cls(bytes(data))
        mark = "".encode(encoding)
        return cls(data.encode(encoding).removeprefix(mark), mark)


def read(path: str, flags: int = os.O_RDONLY, signal: Signal | None = None) -> bytes:
    """The file's bytes, or only some of them if `signal` is aborted."""
    if _is_aborted(signal):
        return b""
    with open(path, "rb", opener=lambda name, _: os.open(name, flags, 0o666)) as file:
        if signal is None:
            return file.read()
        chunks = []
        while not signal.aborted and (chunk := file.read1(_CHUNK)):
            chunks.append(chunk)
        return b"".join(chunks)


def write(
    path: str,
    content: Content,
    flags: int,
    *,
    mode: int = 0o666,
    sync: bool = False,
    signal: Signal | None = None,
) -> bool:
    """Return whether all was written, as it is unless `signal` is aborted."""
    if _is_aborted(signal):
        return False
    with open(path, "wb", opener=lambda name, _: os.open(name, flags, mode)) as file:
        if content.mark:
            _write_mark(file, content.mark, appending=bool(flags & os.O_APPEND))
        body = memoryview(content.body)
        # With no signal it is one write, so that appends from two threads do not mingle.
        step = _CHUNK if signal is not None else max(1, len(body))
        for start in range(0, len(body), step):
            if _is_aborted(signal):
                return False
            file.write(body[start : start + step])
        if sync:
            file.flush()
            os.fsync(file.fileno())
    return True


def make_directories(path: str, mode: int) -> None:
    """Like `os.makedirs`, but the parents get `mode` too."""
    missing = [path]
    while (parent := os.path.dirname(missing[-1])) not in ("", missing[-1]):
        if os.path.exists(parent):
            break
        missing.append(parent)
    for directory in reversed(missing):
        try:
            os.mkdir(directory, mode)
        except OSError:
            if not os.path.isdir(directory):
                raise


def _is_aborted(signal: Signal | None) -> bool:
    return signal is not None and signal.aborted


def _write_mark(file: BinaryIO, mark: bytes, *, appending: bool) -> None:
    if not (appending and file.seekable()):
        file.write(mark)
        return
    with _FIRST_APPEND:
        if file.seek(0, os.SEEK_END) == 0:
            file.write(mark)
            file.flush()
