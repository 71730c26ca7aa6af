"""A TCP relay on loopback, at which the explorer delays, splits and resets real connections."""

from __future__ import annotations

import reprlib
import socket
import struct
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias, final

import attrs
import trio

from ._director import DIRECTOR, finite_seconds
from ._schedule import Kind

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from .._core import Delay
    from ._director import Director, Words

# What was read, and the latest time to send it. Empty is the end of the stream; None is a reset.
_Chunk: TypeAlias = tuple[bytes | None, float]

_DELAYS = 8  # A delay is so many eighths of the longest.
_BACKLOG = 16  # Chunks on their way in one direction, before the sender is made to wait.
_PASSES_TO_READ = 8
_PEER_ERRORS = (trio.BrokenResourceError, trio.ClosedResourceError, OSError)


@final
@attrs.frozen
class Relay:
    """What `open_tcp_relay` gives.

    Attributes:
        port: The port to connect to, on 127.0.0.1.
    """

    port: int


@asynccontextmanager
async def open_tcp_relay(
    port: int,
    host: str = "127.0.0.1",
    *,
    max_delay: Delay = 0.05,
    split: bool = True,
    reset: bool = False,
) -> AsyncIterator[Relay]:
    """Pass each connection to ``relay.port`` on to `host` and `port`.

    In the default run, and outside the explorer, bytes go straight on. They are never lost,
    changed or reordered before a reset. Leaving the block closes every connection.

    Args:
        max_delay: The longest that the explorer may hold any byte back, in virtual seconds.
        split: Whether it may deliver one write as several reads.
        reset: Whether it may reset a connection.
    """
    if not isinstance(port, int) or isinstance(port, bool) or not 0 < port < 65536:
        raise ValueError(f"port must be a whole number from 1 to 65535, not {port!r}")
    link = _Link(host, port, finite_seconds("max_delay", max_delay), split, reset, DIRECTOR.get())
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    errors: list[BaseException] = []
    async with trio.open_nursery() as nursery:
        await nursery.start(trio.serve_listeners, link.serve, [listener])
        try:
            yield Relay(listener.socket.getsockname()[1])
        except Exception as error:  # The nursery is no business of the caller's: no group.
            errors.append(error)
        finally:
            nursery.cancel_scope.cancel()
    if errors:
        raise errors.pop()


@attrs.frozen
class _Link:
    """What the connections of one relay share."""

    host: str
    port: int
    max_delay: float
    split: bool
    reset: bool
    director: Director | None

    async def serve(self, client: trio.SocketStream) -> None:
        try:
            server = await trio.open_tcp_stream(self.host, self.port)
        except OSError:
            _reset(client)
            return
        ended: list[str] = []

        async def pass_on(source: trio.SocketStream, sink: trio.SocketStream, to: str) -> None:
            sender, receiver = trio.open_memory_channel[_Chunk](_BACKLOG)
            nursery.start_soon(self._read, source, sender, name="the relay")
            async for data, latest in receiver:
                try:
                    if data is None or not await self._deliver(data, latest, sink, to):
                        break
                    if not data:
                        ended.append(to)
                        await sink.send_eof()
                except _PEER_ERRORS:
                    if data and ended:  # Otherwise, the peer's last words are still on their way.
                        break
                if not data:
                    return
            nursery.cancel_scope.cancel()
            _reset(client)
            _reset(server)

        with server.socket:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(pass_on, client, server, "server", name="the relay")
                nursery.start_soon(pass_on, server, client, "client", name="the relay")

    async def _read(
        self, source: trio.SocketStream, sender: trio.MemorySendChannel[_Chunk]
    ) -> None:
        """Read ahead, so that one delay does not add to the next."""
        while True:
            try:
                data: bytes | None = bytes(await source.receive_some())
            except _PEER_ERRORS:
                data = None
            await sender.send((data, trio.current_time() + self.max_delay))
            if not data:
                return

    async def _deliver(self, data: bytes, latest: float, sink: trio.SocketStream, to: str) -> bool:
        """Send `data` in pieces, all before the time `latest`. False to reset the connection."""
        apart = False
        while True:
            what = f"{reprlib.repr(data[:60]) if data else 'the end of the stream'} to the {to}"
            piece = await self._piece(data, latest, what, apart=apart)
            if piece is None:
                return False
            if piece:
                await sink.send_all(piece)
            data, apart = data[len(piece) :], True
            if not data:
                return True

    async def _piece(self, data: bytes, latest: float, what: str, *, apart: bool) -> bytes | None:
        """Wait for the time to send the next piece, which must be read `apart` from the last."""
        unit = max(0, latest - trio.current_time()) / (_DELAYS + apart)
        eighths = self._choose(
            Kind.DELAY,
            _DELAYS if self.max_delay else 1,
            lambda n: f"the relay delayed {what} by {(n + apart) * unit * 1000:.3g} ms",
        )
        if delay := (eighths + apart) * unit:
            await trio.sleep(delay)
        elif apart:
            for _ in range(_PASSES_TO_READ):
                await trio.lowlevel.checkpoint()
        if self._choose(
            Kind.RESET, 1 + self.reset, lambda _: f"the relay reset, not sending {what}"
        ):
            return None
        size = self._choose(
            Kind.SPLIT,
            len(data) if self.split else 1,
            lambda size: f"the relay split {what} after {size} byte{'s' * (size > 1)}",
        )
        return data[: size or None]

    def _choose(self, kind: Kind, count: int, words: Words) -> int:
        if self.director is None or count < 2:
            return 0
        # The count is no part of the stake: a date or a port may change a message's length.
        return self.director.choose(self.director.next_place(kind), count, words, stake=kind).value


def _reset(stream: trio.SocketStream) -> None:
    with suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    stream.socket.close()
