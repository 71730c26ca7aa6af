"""The pipes to a child. On Windows a selector takes only sockets, so there trio does their I/O."""

import io
import os
import sys
from typing import Any

from .._trio_internals.pipes import open_trio_pipe


class PipeEnd(io.FileIO):
    """One end of a POSIX pipe, with the few socket methods that we use."""

    def recv(self, size: int) -> bytes:
        return os.read(self.fileno(), size)

    def send(self, data: bytes, /) -> int:
        return os.write(self.fileno(), data)

    if sys.platform != "win32":

        def sendmsg(self, buffers: list[memoryview], /) -> int:
            return os.writev(self.fileno(), buffers)

    def shutdown(self, how: int) -> None:
        """Nothing to do: a pipe has one direction, so it is about to be closed."""


def open_child_pipe(*, to_child: bool) -> tuple[Any, int]:
    """Our end, which is a `PipeEnd` or else a trio stream, and the child's descriptor."""
    if sys.platform == "win32":
        return open_trio_pipe(to_child=to_child)
    reader, writer = os.pipe()
    ours, theirs = (writer, reader) if to_child else (reader, writer)
    os.set_blocking(ours, False)
    return PipeEnd(ours, "r+"), theirs
