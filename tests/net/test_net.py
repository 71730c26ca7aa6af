"""Sockets and servers: phases, data, arguments and errors."""

import errno
import gc
import socket as stdlib

import pytest
import trio
import trio.testing
from node_peer.rigs import connected_pair, has_ipv6, listening, read_all, until
from systems import hears_resets, uses_unix_sockets

import phasetrio as pt
from phasetrio import Phase, events, net, timers


def record_phases(emitter, *names):
    phases = {}
    for name in names:
        emitter.on(name, lambda *_, name=name: phases.setdefault(name, pt.current_phase()))
    return phases


async def test_each_event_comes_in_its_phase(shuffled):
    async with pt.open_loop():
        client, accepted = await connected_pair()
        phases = record_phases(accepted, "data", "end", "finish", "close", "timeout")
        accepted.set_timeout(0.001, lambda: client.end("x"))
    assert phases == {
        "timeout": Phase.TIMERS,
        "data": Phase.POLL,
        "end": Phase.POLL,
        "finish": Phase.PENDING,
        "close": Phase.CLOSE,
    }


@uses_unix_sockets
async def test_a_connect_error_known_at_once_comes_in_pending(tmp_path):
    async with pt.open_loop():
        client = net.connect(path=tmp_path / "missing")
        phases = record_phases(client, "error", "close")
        with pytest.raises(FileNotFoundError, match=r"connect to .*missing"):
            await events.once(client, "connect")
    assert phases == {"error": Phase.PENDING, "close": Phase.CLOSE}


async def test_a_refusal_comes_in_poll_and_fails_early_writes():
    results = []
    with stdlib.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        port = unlistening.getsockname()[1]
        async with pt.open_loop():
            client = net.connect(port)
            client.write("early", results.append)
            phases = record_phases(client, "error")
            with pytest.raises(ConnectionRefusedError, match=f"connect to 127.0.0.1:{port}"):
                await events.once(client, "connect")
    assert phases == {"error": Phase.POLL}
    assert [type(error) for error in results] == [ConnectionRefusedError]


@pytest.mark.parametrize(
    "host",
    [
        "127.0.0.1",
        "localhost",
        pytest.param("::1", marks=pytest.mark.skipif(not has_ipv6(), reason="no IPv6")),
    ],
)
async def test_echo_and_addresses(host):
    async with pt.open_loop():
        server = net.create_server(lambda socket: socket.pipe(socket)).listen(0, host).unref()
        await events.once(server, "listening")
        address, port = server.address()
        client = net.connect(port, host, no_delay=True).set_keep_alive(True, 30)
        assert (client.ready_state, client.address()) == ("opening", None)
        (accepted,) = await events.once(server, "connection")
        assert await read_all(client.end("héllo")) == "héllo".encode()
    assert (client.remote_address, client.remote_port) == (address, port) == accepted.address()
    assert (accepted.remote_address, accepted.remote_port) == client.address()
    assert (client.local_address, client.local_port) == client.address()
    assert (client.bytes_read, client.bytes_written, client.ready_state) == (6, 6, "closed")


@uses_unix_sockets
async def test_a_unix_server_removes_its_own_file_only(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    async with pt.open_loop():
        server = net.create_server(lambda socket: socket.end("hi")).listen(path="s").unref()
        assert server.address() == "s"
        with pytest.raises(OSError, match="Address already in use: listen on s"):
            await events.once(net.create_server().listen(path="s"), "listening")
        assert await read_all(net.connect(path=b"s").set_no_delay()) == b"hi"
    assert not list(tmp_path.iterdir())


async def test_each_address_of_a_name_is_tried(names):
    with stdlib.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        async with pt.open_loop():
            server = await listening(lambda socket: socket.pipe(socket))
            names["two.test"] = [unlistening.getsockname(), server.address()]
            assert await read_all(net.connect(1, "two.test").end("kept")) == b"kept"


async def test_an_unknown_name_is_an_error_event(names):
    async with pt.open_loop():
        with pytest.raises(stdlib.gaierror, match=r"nowhere\.test"):
            await events.once(net.connect(1, "nowhere.test"), "connect")
        with pytest.raises(stdlib.gaierror, match=r"nowhere\.test"):
            await events.once(net.create_server().listen(0, "nowhere.test"), "listening")


async def test_backpressure_keeps_order_and_copies_buffers():
    order = []
    async with pt.open_loop():
        client, accepted = await connected_pair()
        buffer, expected = bytearray(10_000), bytearray()
        client.on("drain", lambda: order.append("drain"))
        for n in range(10**6):
            buffer[:] = bytes([n % 256]) * len(buffer)
            expected += buffer
            if not client.write(buffer):
                break
        assert 65536 <= client.writable_length < 65536 + len(buffer)
        assert client.writable_need_drain
        client.write(b"", lambda: (order.append("written"), client.end()))
        assert await read_all(accepted) == expected
    assert order == ["drain", "written"]


async def test_more_queued_writes_than_one_system_call_takes():
    async with pt.open_loop():
        server = await listening(lambda socket: socket.pipe(socket))
        client, done = net.connect(server.address()[1]), []
        for n in range(3000):
            client.write(f"{n},", lambda n=n: done.append(n))
        assert await read_all(client.end()) == "".join(f"{n}," for n in range(3000)).encode()
    assert done == list(range(3000))


async def test_destroy_fails_unsent_writes_before_close():
    order = []
    async with pt.open_loop():
        client, _ = await connected_pair()
        for data in (bytes(32 << 20), b"queued"):
            client.write(data, lambda error: order.append((error.errno, pt.current_phase())))
        client.end(lambda error: order.append((error.errno, pt.current_phase())))
        client.on("close", order.append).destroy()
    assert order == [(errno.ECANCELED, Phase.CLOSE)] * 3 + [False]


async def test_a_callback_may_take_the_error_or_not():
    got = []

    async def later(error):
        got.append(("async", error))

    async with pt.open_loop():
        client, _ = await connected_pair()
        client.write("a", got.append)
        client.write("b", lambda: got.append("bare"))
        client.write("c", later)
        await timers.immediate()
        client.destroy().write("d", lambda: got.append("failed"))
    assert got == [None, "bare", ("async", None), "failed"]


async def test_text_survives_being_split_inside_a_character():
    chunks = []
    async with pt.open_loop():
        client, accepted = await connected_pair()
        data = "a€b€".encode()[:-1]
        for n in range(len(data)):
            client.write(data[n : n + 1])
            await until(lambda n=n: accepted.bytes_read > n)
            if n == 1:  # With one and a third characters already buffered.
                accepted.set_encoding("utf8").on("data", chunks.append)
        client.end()
    assert chunks == ["a", "€", "b", "\N{REPLACEMENT CHARACTER}"]


def test_the_idle_timeout_restarts_on_activity_and_closes_nothing():
    clock = trio.testing.MockClock()

    async def main():
        client, accepted = await connected_pair()
        fired = []
        accepted.set_timeout(10).on("timeout", lambda: fired.append(trio.current_time())).resume()

        async def wait(seconds):
            clock.jump(seconds)
            await timers.immediate()
            await timers.immediate()

        await wait(6)
        client.write("x")
        await until(lambda: accepted.bytes_read)
        await wait(6)
        accepted.write("y")
        await wait(9)
        await wait(1)
        await wait(100)  # Once for each idle spell.
        accepted.write("z")
        await wait(10)
        accepted.set_timeout(0).write("!")
        await wait(100)
        assert not accepted.destroyed
        client.destroy()
        accepted.destroy()
        return fired

    assert pt.run(main, clock=clock) == [22, 132]


async def test_a_pipe_goes_at_the_pace_of_its_slowest_destination():
    class Sink(events.EventEmitter):
        def __init__(self, has_room):
            self.has_room, self.chunks, self.ended = has_room, [], False

        def write(self, chunk):
            self.chunks.append(chunk)
            return self.has_room

        def end(self):
            self.ended = True

    async with pt.open_loop():
        client, accepted = await connected_pair()
        fast, slow, gone = accepted.pipe(Sink(True)), Sink(False), Sink(False)
        accepted.pipe(slow, end=False)
        accepted.pipe(gone)
        client.write("a")
        await until(accepted.is_paused)
        client.end("b")
        await until(lambda: accepted.readable_length)
        slow.has_room = True
        slow.emit("drain")
        assert accepted.is_paused()
        accepted.unpipe(gone)
    assert fast.chunks == slow.chunks == [b"a", b"b"]
    assert (fast.ended, slow.ended, gone.chunks) == (True, False, [b"a"])


async def test_a_closed_socket_and_a_closed_server_can_be_used_again():
    async with pt.open_loop():
        server, client = net.create_server(lambda socket: socket.end("hi")), net.Socket()
        for _ in range(2):
            await events.once(server.listen(), "listening")
            closed = events.once(client.connect(server.address()[1]), "close")
            with pytest.raises(RuntimeError, match="in use"):
                client.connect(1)
            with pytest.raises(RuntimeError, match="already listening"):
                server.listen(0)
            assert await read_all(client) == b"hi"
            await closed
            await events.once(server.close(), "close")


async def test_breaking_out_of_async_for_loses_nothing():
    chunks = []
    async with pt.open_loop():
        client, accepted = await connected_pair()
        for n, letter in enumerate("abc", 1):
            client.write(letter)
            await until(lambda n=n: accepted.bytes_read == n)
        async for chunk in accepted:
            chunks.append(chunk)
            break
        assert accepted.event_names() == []
        client.end("d")
        await until(lambda: accepted.bytes_read == 4)
        accepted.on("data", chunks.append)
    assert chunks == [b"a", b"b", b"c", b"d"]


@pytest.mark.parametrize("start", [pt.spawn, lambda fn: pt.async_function(fn)()])
@pytest.mark.parametrize(
    "when",
    [
        *[pytest.param(each, marks=hears_resets) for each in ("waiting", "in the body")],
        "by the body",
    ],
)
async def test_async_for_raises_the_sockets_error(start, when):
    async def read():
        async for _ in client:
            if when == "by the body":
                client.destroy(ConnectionResetError())
            accepted.reset_and_destroy()
            if when == "in the body":
                await until(lambda: client.closed)

    async with pt.open_loop(debug=True):
        client, accepted = await connected_pair()
        accepted.write("x")
        for _ in ("now", "afterwards"):
            with pytest.raises(ConnectionResetError) as caught:
                await start(read)
    assert client.errored is caught.value


async def test_closing_before_the_bind_tick_never_binds():
    async with pt.open_loop():
        server = net.create_server().listen(0)
        phases = record_phases(server.close(), "listening", "close")
    assert (list(phases), server.listening) == (["close"], False)


async def test_max_connections():
    async with pt.open_loop():
        server = await listening(lambda socket: socket.pipe(socket))
        server.max_connections = 1
        first = net.connect(server.address()[1])
        await events.once(server, "connection")
        dropped = events.once(server, "drop")
        second = net.connect(server.address()[1])
        assert await read_all(second) == b""
        assert await dropped == [second.address()]
        assert await read_all(first.end("in")) == b"in"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda s: net.connect(), TypeError, "port must be an int"),
        (lambda s: net.connect("/tmp/x"), TypeError, "pass path="),
        (lambda s: net.connect(70000), ValueError, "from 0 to 65535"),
        (lambda s: net.connect(1, path="x"), TypeError, "not both"),
        (lambda s: net.connect(1, None), TypeError, "host must be a string"),
        pytest.param(
            lambda s: net.connect(path="a\0b"), ValueError, "not the path", marks=uses_unix_sockets
        ),
        (lambda s: net.create_server().listen(0, ""), ValueError, "every interface"),
        (lambda s: net.create_server().listen(backlog="5"), TypeError, "backlog must be an int"),
        (lambda s: net.create_server(5), TypeError, "expected a function"),
        (lambda s: s.write(5), TypeError, "bytes or text, not int"),
        (lambda s: s.write("x", "utf8"), TypeError, "expected a function"),
        (lambda s: s.end(5), TypeError, "bytes or text"),
        (lambda s: s.destroy("oops"), TypeError, "exception or None"),
        (lambda s: s.set_timeout(-1), ValueError, "0 or more"),
        (lambda s: s.set_encoding("hex"), LookupError, "not a text encoding"),
        (lambda s: s.pipe([]), TypeError, "pipe needs a socket"),
    ],
)
async def test_bad_arguments_fail_at_the_call_and_harm_nothing(call, kind, message):
    async with pt.open_loop():
        client, accepted = await connected_pair()
        with pytest.raises(kind, match=message):
            call(client)
        client.end("fine")
        assert await read_all(accepted) == b"fine"


def test_sockets_need_a_loop_and_its_thread():
    with pytest.raises(pt.NoLoopError):
        net.connect(1)
    with pytest.raises(pt.NoLoopError):
        net.create_server().listen(0)

    async def main():
        client, _ = await connected_pair()
        for call in (lambda: client.write("x"), client.end, client.destroy):
            with pytest.raises(pt.NoLoopError, match="call_threadsafe"):
                await pt.run_in_thread(call)
        client.end()

    pt.run(main)


async def test_async_for_does_not_pass_half_a_message_off_as_whole():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        accepted.resume().write("half a mess")
        chunks = aiter(client)
        assert await anext(chunks) == b"half a mess"
        client.destroy()
        with pytest.raises(ConnectionAbortedError, match="before the peer had finished"):
            await anext(chunks)


@pytest.mark.parametrize("peer_reads", [True, False])
async def test_drained_settles_however_the_wait_ends(peer_reads):
    async with pt.open_loop() as loop:
        client, accepted = await connected_pair()
        assert await client.drained()
        assert not client.write(bytes(16 << 20))
        pt.set_immediate(accepted.resume if peer_reads else client.destroy)
        assert await client.drained() is peer_reads
        assert client.event_names() == []
        with pytest.raises(TypeError, match="encoding='utf8'"):
            client.write("x", "utf8")
        loop.root_scope.cancel_scope.cancel()


@pytest.mark.parametrize("meddling", ["pause and resume", "resume", "listen", "pipe"])
async def test_async_for_gets_every_chunk_whatever_its_body_does(meddling):
    chunks, overheard = [], []
    sink = events.EventEmitter()
    sink.write, sink.end = overheard.append, lambda: None
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.write("a")
        async for chunk in accepted:
            chunks.append(chunk)
            if chunk != b"a":
                continue
            if meddling == "listen":
                accepted.on("data", overheard.append)
            elif meddling == "pipe":
                accepted.pipe(sink)
            else:
                (accepted if meddling == "resume" else accepted.pause()).resume()
            for n, letter in enumerate("bc", 2):
                client.write(letter)
                await until(lambda n=n: accepted.bytes_read == n)
            client.end()
    assert chunks == [b"a", b"b", b"c"]
    assert overheard == ([] if "resume" in meddling else [b"b", b"c"])


async def test_a_listener_takes_over_when_async_for_is_left():
    chunks = []
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.write("a")
        async for _ in accepted:
            accepted.on("data", chunks.append)
            client.end("b")
            await until(lambda: accepted.readable_length)
            break
    assert chunks == [b"b"]


async def test_async_for_does_not_grow_when_the_peer_stays_ahead():
    def lists():
        return sum(type(each) is list for each in gc.get_objects())

    counts = []
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.set_no_delay().write("x")
        async for _ in accepted:
            if accepted.bytes_read in (10, 510):
                gc.collect()
                counts.append(lists())
            if accepted.bytes_read == 510:
                client.end()
            else:
                client.write("x")
                await until(lambda: accepted.readable_length)
    assert counts[1] - counts[0] < 100


async def test_where_there_are_no_unix_sockets_a_path_fails_at_the_call(monkeypatch):
    monkeypatch.delattr(stdlib, "AF_UNIX", raising=False)
    async with pt.open_loop():
        for call in (net.connect, net.create_server().listen):
            with pytest.raises(NotImplementedError, match="Unix socket"):
                call(path="a.sock")
