"""`Transport`: what a socket needs of whatever carries its bytes. None of its methods blocks."""

from collections.abc import Callable
from typing import Protocol

import attrs

CHUNK = 65536


@attrs.frozen
class Receiver:
    """What a transport calls, in the poll phase. `on_closed` comes last, in the close phase."""

    on_data: Callable[[bytes], None]
    on_eof: Callable[[], None]
    on_writable: Callable[[], None]
    on_error: Callable[[BaseException], None]
    on_closed: Callable[[Exception | None], None]  # With the error from closing, if any.


class Transport(Protocol):
    def start(self, receiver: Receiver) -> None: ...

    def set_reading(self, wanted: bool) -> None: ...

    def set_writing(self, wanted: bool) -> None:
        """Ask for `on_writable` whenever a write or a shutdown is worth trying again."""

    def write(self, data: bytes, /) -> int:
        """How many bytes have gone, or `BlockingIOError`. The rest must be offered again."""

    def write_many(self, buffers: list[memoryview], /) -> int: ...

    def shut_down(self, *, may_wait_for_close: bool) -> bool:
        """Tell the peer that no more is coming. False means: try again when writable."""

    def close(self, *, abruptly: bool) -> None:
        """With `abruptly`, something went wrong or unsent, so do not claim a proper ending."""


def first_chunk(buffers: list[memoryview]) -> bytes:
    chunk = bytearray()
    for buffer in buffers:
        chunk += buffer[: CHUNK - len(chunk)]
        if len(chunk) == CHUNK:
            break
    return bytes(chunk)
