"""A TCP relay on loopback, at which the explorer delays, splits and resets real connections."""

from __future__ import annotations

import math
import socket
from contextlib import asynccontextmanager, suppress
from itertools import pairwise
from typing import TYPE_CHECKING, TypeAlias, final

import attrs
import trio

from ..._core import to_seconds
from ..._system.sockets import RESET_ON_CLOSE
from .._runtime.control import current_chooser
from .._runtime.needs_trio import check_in_trio
from .._search.kinds import DELAY, RESET, SPLIT, ChoiceKind

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from ..._core import Delay
    from .._search.chooser import Chooser, Describe

# What was read, and the latest time to send it. Empty is the end of the stream; None is a reset.
_Chunk: TypeAlias = tuple[bytes | None, float]

_DELAYS = 8  # A delay is so many eighths of the longest.
_BACKLOG = 256  # Chunks on their way in one direction, before the sender is made to wait.
_SHORTEST = 1e-7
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
    check_in_trio("open_tcp_relay")
    if not isinstance(port, int) or isinstance(port, bool) or not 0 < port < 65536:
        raise ValueError(f"port must be a whole number from 1 to 65535, not {port!r}")
    if not 0 <= to_seconds(max_delay) < math.inf:
        raise ValueError(f"max_delay must be finite and not negative, not {max_delay!r}")
    link = _Link(host, port, to_seconds(max_delay), split, reset, current_chooser())
    [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    errors: list[BaseException] = []
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.serve_listeners, link.serve, [listener], name="the relay")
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
    chooser: Chooser | None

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
            direction = _Direction(self, sink, to)
            async for data, latest in receiver:
                try:
                    if data is None or not await direction.deliver(data, latest):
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


class _Direction:
    """One way along one connection. Its choices are counted by the byte, however it is read."""

    def __init__(self, link: _Link, sink: trio.SocketStream, to: str) -> None:
        self._link = link
        self._sink = sink
        self._to = to
        self._number = link.chooser.next_id(SPLIT)[2] if link.chooser else 0
        self._sent = 0

    async def deliver(self, data: bytes, latest: float) -> bool:
        """Send `data`, all of it before the time `latest`. False to reset the connection."""
        chooser = self._link.chooser
        cuts = self._choose_cuts(chooser, data) if chooser and self._link.split else []
        for index, (start, end) in enumerate(pairwise([0, *cuts, len(data)])):
            piece = data[start:end]
            if chooser is not None:
                left = len(cuts) + 1 - index if index else 0
                await self._wait(chooser, piece, latest - trio.current_time(), left)
                if self._link.reset and self._choose(
                    chooser, RESET, 2, piece, lambda _: "reset the connection in place of"
                ):
                    return False
            if piece:
                await self._sink.send_all(piece)
            self._sent += len(piece)
        return True

    def _choose_cuts(self, chooser: Chooser, data: bytes) -> list[int]:
        def describe(cut: int) -> str:
            before, after = data[max(0, cut - 12) : cut], data[cut : cut + 12]
            return f"the relay split the bytes to the {self._to} between {before!r} and {after!r}"

        return chooser.choose_some((SPLIT, self._number, self._sent + 1), len(data), describe)

    async def _wait(self, chooser: Chooser, piece: bytes, longest: float, left: int) -> None:
        """If pieces are `left` after a cut, then at least until the last has been read."""
        unit = max(0, longest) / _DELAYS
        eighths = self._choose(
            chooser,
            DELAY,
            _DELAYS if self._link.max_delay else 1,
            piece,
            lambda eighths: f"waited {eighths * unit * 1000:.3g} ms before",
        )
        if (delay := max(eighths * unit, unit / left if left else 0)) > _SHORTEST:
            await trio.sleep(delay)
        elif left:
            for _ in range(_PASSES_TO_READ):
                await trio.lowlevel.checkpoint()

    def _choose(
        self, chooser: Chooser, kind: ChoiceKind, count: int, piece: bytes, did: Describe
    ) -> int:
        def describe(value: int) -> str:
            what = (
                f"{piece[:24]!r}{'...' * (len(piece) > 24)}" if piece else "the end of the stream"
            )
            return f"the relay {did(value)} sending {what} to the {self._to}"

        return chooser.choose((kind, self._number, self._sent + 1), count, describe).value


def _reset(stream: trio.SocketStream) -> None:
    with suppress(OSError):
        stream.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
    stream.socket.close()
