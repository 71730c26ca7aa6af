"""Generated sequences of socket calls give the same results on loopback and in the simulation."""

import errno
import random
import socket
import sys
from contextlib import ExitStack, nullcontext

import pytest
import trio
import trio.testing
from sizes import size

from phasetrio._system.sockets import RESET_ON_CLOSE
from phasetrio.testing import open_network

# Linux delivers over loopback before the call returns, so virtual time serves for both.
like_linux = pytest.mark.skipif(sys.platform != "linux", reason="the simulation follows Linux")

BLOCK = bytes(range(256)) * 256


async def result_of(call, *args):
    with trio.move_on_after(1):
        try:
            result = call(*args)
            return await result if hasattr(result, "__await__") else result
        except OSError as error:
            return errno.errorcode[error.errno]
        except (trio.ClosedResourceError, trio.BusyResourceError) as error:
            return type(error).__name__
    return "blocked"


async def cancelled(call, *args):
    with trio.CancelScope() as scope:
        scope.cancel()
        return await call(*args)
    return "cancelled"


class Sockets:
    """Each public method is one step. Ports differ from run to run, so none is a result."""

    def __init__(self, stack, rng):
        self._stack, self._rng = stack, rng
        self._sockets = []

    def _new(self, kind):
        return self._keep(trio.socket.socket(type=kind))

    def _keep(self, sock):
        self._sockets.append(sock)
        self._stack.callback(sock.close)
        return sock

    def _any(self):
        return self._rng.choice(self._sockets[-3:])

    async def receive(self):
        flags = self._rng.choice([0, 0, 0, socket.MSG_PEEK])
        return await self._any().recv(self._rng.choice([1, 3, 100]), flags)

    async def receive_into(self):
        buffer = bytearray(4)
        return await self._any().recv_into(buffer), buffer

    async def send(self):
        return await self._any().send(self._rng.randbytes(self._rng.choice([0, 1, 5, 5, 20])))

    async def cancelled_send(self):
        return await cancelled(self._any().send, b"never")

    async def cancelled_receive(self):
        return await cancelled(self._any().recv, 10)

    def close(self):
        self._any().close()

    def has_peer(self):
        return self._any().getpeername()[0]

    def pending_error(self):
        return self._any().getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)

    def is_readable(self):
        sock = self._any()
        return sock.fileno() != -1 and sock.is_readable()

    async def close_under_a_reader(self):
        sock, results = self._any(), []

        async def read():
            results.append(await result_of(sock.recv, 100))

        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(read)
                await trio.sleep(0.1)
            sock.close()
        return results


class Tcp(Sockets):
    async def _begin(self):
        self._listener = self._new(socket.SOCK_STREAM)
        self._listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        await self._listener.bind(("127.0.0.1", 0))
        self._listener.listen(100)
        self._address = self._listener.getsockname()
        await self.connect()
        await self.accept()
        del self._sockets[0]

    async def connect(self):
        sock = self._stack.enter_context(trio.socket.socket())
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await sock.connect(self._address)
        self._keep(sock)

    async def cancelled_connect(self):
        with trio.socket.socket() as sock:
            return await cancelled(sock.connect, self._address), sock.fileno()

    async def connect_again(self):
        sock = self._any()
        sock.getpeername()
        await result_of(sock.connect, self._address)  # Linux lets one through, as if it were first.
        await sock.connect(self._address)

    async def accept(self):
        sock, (host, _) = await self._listener.accept()
        self._keep(sock).setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return host

    def close_listener(self):
        if self._rng.random() < 0.3:
            self._listener.close()

    async def bind_the_listeners_port(self):
        """A closed connection holds a real port for a minute, which the simulation leaves out."""
        is_listening = self._listener.fileno() != -1
        with trio.socket.socket() as sock:
            reuse = self._rng.random() < 0.5 or not is_listening
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, reuse)
            await sock.bind(self._address)

    async def use_unconnected(self):
        with trio.socket.socket() as sock:
            calls = [sock.recv, 1], [sock.send, b"x"], [sock.accept], [sock.getpeername]
            calls += [sock.shutdown, socket.SHUT_WR], [sock.bind, ("127.0.0.1", 0)]
            return await result_of(*self._rng.choice(calls))

    def shut_down(self):
        sock = self._any()
        sock.shutdown(self._rng.choice([socket.SHUT_WR] * 4 + [socket.SHUT_RD, socket.SHUT_RDWR]))
        return sock.did_shutdown_SHUT_WR

    def abort(self):
        sock = self._any()
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        sock.close()

    async def fill_a_buffer(self):
        """How much fits differs. All of it must arrive, unless the reader closes first."""
        with trio.socket.socket() as listener, trio.socket.socket() as writer:
            await listener.bind(("127.0.0.1", 0))
            listener.listen()
            await writer.connect(listener.getsockname())
            with (await listener.accept())[0] as reader:
                sent = 0
                while sent < 2**26:
                    with trio.move_on_after(0.01) as full:
                        sent += await writer.send(BLOCK[sent % 256 :])
                    if full.cancelled_caught:
                        break
                if self._rng.random() < 0.5:
                    reader.close()
                    await trio.sleep(0.01)
                    return sent < 2**26, [await result_of(writer.send, b"x") for _ in range(2)]
                writer.shutdown(socket.SHUT_WR)
                return sent < 2**26, await read_to_end(reader) == (BLOCK * 1024)[:sent]


async def read_to_end(sock):
    """Linux may hold the last bytes back for some real time, and so no deadline applies."""
    received = bytearray()
    with trio.CancelScope(shield=True):
        while data := await sock.recv(2**20):
            received += data
    return received


class Udp(Sockets):
    async def _begin(self):
        self._addresses = []
        for _ in range(3):
            await self.open()

    async def open(self):
        sock = self._new(socket.SOCK_DGRAM)
        await sock.bind(("127.0.0.1", 0))
        self._addresses.append(sock.getsockname())

    def _address(self):
        return self._rng.choice(self._addresses[-3:])

    async def send_to(self):
        data = self._rng.randbytes(self._rng.choice([0, 5, 5, 20, 65_507, 65_508]))
        return await self._any().sendto(
            data if self._rng.random() < 0.2 else data[:20], self._address()
        )

    send_to_again = send_to_once_more = send_to

    async def receive_from(self):
        data, address = await self._any().recvfrom(10)
        return data, self._addresses.index(address)

    async def connect(self):
        await self._any().connect(self._address())

    async def bind_a_used_port(self):
        with trio.socket.socket(type=socket.SOCK_DGRAM) as sock:
            await sock.bind(self._any().getsockname())


def play(kind, seed, block):
    async def main():
        rng, results = random.Random(seed), []
        steps = [name for name in dir(kind) if not name.startswith("_")]
        weights = [{"send": 6, "receive": 6, "fill_a_buffer": 0.1}.get(name, 1) for name in steps]
        async with block():
            with ExitStack() as stack:
                sockets = kind(stack, rng)
                await sockets._begin()
                for name in rng.choices(steps, weights, k=25):
                    await trio.sleep(1)
                    results.append((name, await result_of(getattr(sockets, name))))
        return results

    return trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))


@like_linux
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        (Tcp, {"EPIPE", "ECONNRESET", "ECONNREFUSED", "EADDRINUSE", "ENOTCONN", "EISCONN", b""}),
        (Udp, {"ECONNREFUSED", "EADDRINUSE", "EDESTADDRREQ", "EMSGSIZE", "ENOTCONN", b""}),
    ],
)
def test_generated_calls_agree(kind, expected):
    seen = []
    for seed in range(size(200, stress=3000)):
        real = play(kind, seed, nullcontext)
        assert play(kind, seed, open_network) == real, seed
        seen += real
    results = [result for _, result in seen]
    assert all(each in results for each in {*expected, "blocked", "cancelled", "EBADF"})
    assert kind is Udp or ("fill_a_buffer", (True, True)) in seen


async def connected_streams():
    [listener] = await trio.open_tcp_listeners(0)
    async with listener:
        client = await trio.testing.open_stream_to_socket_listener(listener)
        return client, await listener.accept()


async def clogged_streams():
    async def fill(stream):
        while True:
            await stream.send_all(BLOCK)

    streams = await connected_streams()
    async with trio.open_nursery() as nursery:
        for stream in streams:
            nursery.start_soon(fill, stream)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    return streams


@pytest.mark.parametrize("latency", [0, 0.001])
@pytest.mark.parametrize("is_virtual", [False, True])
def test_trios_own_check_of_a_stream(latency, is_virtual, clock):
    async def main():
        async with open_network(latency):
            await trio.testing.check_half_closeable_stream(connected_streams, clogged_streams)

    trio.run(main, clock=clock if is_virtual else None)
