"""Sockets over trio's streams."""

import errno
import random

import pytest
import trio
from node_peer.rigs import client_context, listening, read_all, record, server_context, until
from systems import hears_resets
from trio.testing import lockstep_stream_pair, memory_stream_one_way_pair, memory_stream_pair

import phasetrio as pt
from phasetrio import Phase, events, net, timers

MESSAGE = random.Random(1).randbytes(300_001)


class Stream(trio.abc.Stream):
    """It has no ``send_eof``, never receives, and fails to send if told to."""

    def __init__(self, error=None):
        self.error, self.sent, self.closed = error, b"", False

    async def send_all(self, data):
        if self.error is not None:
            raise self.error
        self.sent += data

    async def wait_send_all_might_not_block(self):
        raise NotImplementedError

    async def receive_some(self, max_bytes=None):
        await trio.sleep_forever()

    async def aclose(self):
        self.closed = True
        await trio.lowlevel.checkpoint()


def socket_stream_pair():
    return map(trio.SocketStream, trio.socket.socketpair())


@pytest.mark.parametrize("pair", [memory_stream_pair, lockstep_stream_pair, socket_stream_pair])
async def test_echo(pair, shuffled):
    phases = []
    async with pt.open_loop():
        client, other = map(net.from_stream, pair())
        other.pipe(other)
        for name in ("finish", "end", "close"):
            client.on(name, lambda *_, name=name: phases.append((name, pt.current_phase())))
        for start in range(0, len(MESSAGE), 7000):
            client.write(MESSAGE[start : start + 7000])
        chunks = []
        client.on("data", chunks.append).end()
    assert b"".join(chunks) == MESSAGE
    assert sorted(phases) == [
        ("close", Phase.CLOSE),
        ("end", Phase.POLL),
        ("finish", Phase.PENDING),
    ]


async def test_half_open():
    ours, theirs = memory_stream_pair()
    async with pt.open_loop():
        socket = net.from_stream(ours, allow_half_open=True)
        await theirs.send_eof()
        assert await read_all(socket) == b""
        await timers.immediate()
        assert socket.ready_state == "write_only"
        socket.end("late")
    assert await read_all(theirs) == b"late"


async def test_end_closes_a_stream_that_cannot_half_close(shuffled):
    stream = Stream()
    async with pt.open_loop():
        heard = record(net.from_stream(stream).end("last"), "finish", "end", "error", "close")
    assert (stream.sent, stream.closed, heard) == (b"last", True, ["finish", "end", "close"])


async def test_an_ssl_stream_talks_to_our_server():
    async with pt.open_loop():
        server = await listening(lambda socket: socket.pipe(socket), ssl_context=server_context())
        stream = await trio.open_ssl_over_tcp_stream(
            *server.address(), ssl_context=client_context()
        )
        client = net.from_stream(stream)
        client.write("hello")
        assert await events.once(client, "data") == [b"hello"]
        heard = record(client.end(), "finish", "end", "error", "close")
    assert heard == ["finish", "end", "close"]


@hears_resets
async def test_a_tcp_stream_keeps_its_addresses_and_its_resets():
    async with pt.open_loop():
        server = await listening(
            lambda socket: socket.on("data", lambda _: socket.reset_and_destroy())
        )
        client = net.from_stream(await trio.open_tcp_stream(*server.address())).set_no_delay()
        assert (client.remote_address, client.remote_port) == server.address()
        client.write("x")
        with pytest.raises(ConnectionResetError):
            await read_all(client)


async def test_a_stream_with_one_direction():
    async with pt.open_loop():
        sender, receiver = map(net.from_stream, memory_stream_one_way_pair())
        assert (sender.ready_state, receiver.ready_state) == ("write_only", "read_only")
        sender.end("one way")
        assert await read_all(receiver) == b"one way"
    assert (sender.closed, sender.errored, receiver.closed) == (True, None, True)


@pytest.mark.parametrize(
    ("raised", "kind", "code"),
    [
        (trio.BrokenResourceError(), BrokenPipeError, errno.EPIPE),
        (trio.ClosedResourceError(), OSError, errno.EBADF),
        (KeyError(), KeyError, None),
    ],
)
async def test_a_streams_failure_is_the_sockets_error(raised, kind, code):
    stream, written = Stream(raised), []
    async with pt.open_loop():
        socket = net.from_stream(stream)
        socket.write("x", written.append)
        (error,) = await events.once(socket, "error")
    assert (type(error), getattr(error, "errno", None)) == (kind, code)
    assert (written, stream.closed) == ([error], True)


async def test_backpressure_holds_in_both_directions():
    ours, theirs = lockstep_stream_pair()
    async with pt.open_loop():
        socket, sender = net.from_stream(ours), net.from_stream(theirs)
        socket.pipe(socket)
        assert not sender.write(bytes(4 << 20))
        await until(lambda: socket.readable_length >= 65536)
        for _ in range(100):
            await timers.immediate()
        assert socket.readable_length + socket.writable_length + sender.readable_length <= 5 * 65536
        sender.end().resume()
    assert sender.bytes_read == 4 << 20


@pytest.mark.parametrize("how", ["destroy", "cancel", "cancel first", "cancel the loop", "unref"])
async def test_the_stream_is_closed_before_the_one_close(how, shuffled):
    stream, closes = Stream(), []
    async with pt.open_loop() as loop:
        async with pt.open_scope() as scope:
            if how == "cancel first":
                scope.cancel_scope.cancel()
            socket = net.from_stream(stream)
            socket.on("close", lambda _: closes.append(stream.closed))
            await timers.immediate()
            {
                "destroy": socket.destroy,
                "cancel": scope.cancel_scope.cancel,
                "cancel the loop": loop.root_scope.cancel_scope.cancel,
                "unref": socket.unref,
            }[how]()
    assert closes == [True]


async def test_only_a_stream_will_do():
    async with pt.open_loop():
        with pytest.raises(TypeError, match="expected a trio stream"):
            net.from_stream(b"bytes")


@pytest.mark.parametrize("how", ["destroy", "end", "cancel"])
async def test_an_error_from_closing_the_stream_goes_to_the_error_listener(how):
    class Unclosable(Stream):
        async def aclose(self):
            raise OSError("could not close")

    heard = []
    async with pt.open_nursery() as nursery:
        socket = net.from_stream(Unclosable())
        socket.on("error", lambda error: heard.append(str(error))).on("close", heard.append)
        await timers.immediate()
        {"destroy": socket.destroy, "end": socket.end, "cancel": nursery.cancel_scope.cancel}[how]()
    assert heard == ["could not close", True]
