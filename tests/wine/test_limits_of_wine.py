"""Plain trio fails in each way that we give as a reason to skip. If not, remove that mark."""

import socket

import pytest
import trio
from systems import WINE

from phasetrio._system.sockets import RESET_ON_CLOSE

pytestmark = pytest.mark.skipif(not WINE, reason="about Wine")


async def test_a_reset_is_read_as_an_ordinary_end():
    first, second = trio.socket.socketpair()
    with second:
        first.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        first.close()
        assert await second.recv(1) == b""


async def test_a_refused_datagram_is_never_reported():
    with trio.socket.socket(type=socket.SOCK_DGRAM) as sock:
        with socket.socket(type=socket.SOCK_DGRAM) as gone:
            gone.bind(("127.0.0.1", 0))
            await sock.connect(gone.getsockname())
        await sock.send(b"anybody?")
        with trio.move_on_after(0.2) as waiting:
            await sock.recv(1)
    assert waiting.cancelled_caught
