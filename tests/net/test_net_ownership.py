"""Sockets and servers in scopes, and under stress."""

import errno
import gc
import logging
import signal
import socket as stdlib
import weakref
from contextvars import ContextVar

import pytest
import trio
from node_peer.rigs import connected_pair, listening, read_all, until
from systems import WINE, allow_descriptors, hears_resets, open_descriptors

import phasetrio as pt
from phasetrio import Phase, events, net, timers
from phasetrio._system.sockets import RESET_ON_CLOSE


def echo(socket):
    socket.pipe(socket)


@pytest.mark.parametrize("how", ["cancel", "outer", "error", "exit"])
async def test_an_ending_scope_closes_everything_once(how, shuffled):
    closes = []

    async def body(outer):
        async with pt.open_scope() as scope:
            server = await listening()
            client = net.connect(server.address()[1])
            (accepted,) = await events.once(server, "connection")
            late = net.connect(server.address()[1], "localhost")
            server.on("close", lambda: closes.append("server"))
            for each in (client, accepted, late):
                each.on("close", lambda _: closes.append(pt.current_phase())).unref()
                each.on("error", lambda _: None)
            if how == "error":
                pt.next_tick(lambda: 1 / 0)
            elif how != "exit":
                (outer if how == "outer" else scope.cancel_scope).cancel()
                assert (client.destroyed, accepted.destroyed, server.listening) == (1, 1, 0)
                server.close()

    async with pt.open_loop() as loop:
        await connected_pair_and_close()  # So that the loop has opened its selector.
        before = open_descriptors()
        with trio.CancelScope() as outer:
            try:
                await body(outer)
            except* ZeroDivisionError:
                assert how == "error"
        assert closes == ["server", Phase.CLOSE, Phase.CLOSE, Phase.CLOSE]
        assert loop.handles() == []
        assert open_descriptors() <= before + 1  # The abandoned look-up may have a file open.


async def connected_pair_and_close():
    async with pt.open_scope():
        for socket in await connected_pair():
            socket.destroy()


async def test_a_nursery_owns_a_server(shuffled):
    closes = []
    async with pt.open_loop(), trio.open_nursery() as nursery:
        server = pt.scope_of(nursery).run(net.create_server(echo).listen, 0)
        await events.once(server.on("close", lambda: closes.append(1)), "listening")
        assert await read_all(net.connect(server.address()[1]).end("hi")) == b"hi"
        nursery.cancel_scope.cancel()
    assert closes == [1]


async def test_reconnecting_on_close_ends_under_cancellation():
    made = []

    def dial(*_):
        made.append(net.connect(port).on("close", dial))

    async with pt.open_loop():
        port = (await listening()).address()[1]
        async with pt.open_scope() as scope:
            scope.cancel_scope.cancel()
            dial()
    assert [socket.destroyed for socket in made] == [True, True]


async def test_listeners_run_in_the_sockets_scope_whoever_calls():
    scopes = []
    async with pt.open_loop() as loop:
        client, accepted = await connected_pair()
        async with pt.open_scope() as caller:
            client.on("finish", lambda: scopes.append(pt.current_scope()))
            client.write("kept", lambda: scopes.append(pt.current_scope()))
            client.end()
            caller.cancel_scope.cancel()
        assert await read_all(accepted) == b"kept"
    assert scopes == [loop.root_scope] * 2


async def test_one_connections_context_does_not_reach_the_next():
    user = ContextVar("user", default="nobody")

    def on_connection(socket):
        socket.end(user.get())
        user.set("somebody")

    async with pt.open_loop():
        port = (await listening(on_connection)).address()[1]
        assert [await read_all(net.connect(port)) for _ in range(2)] == [b"nobody"] * 2


async def test_only_a_socket_that_waits_for_something_holds_its_scope():
    async with pt.open_loop():
        server = await listening(lambda socket: socket.end(), allow_half_open=True)
        async with pt.open_scope():
            client = net.connect(server.address()[1], allow_half_open=True)
        assert (client.readable_ended, client.writable_ended, client.closed) == (True, False, True)


async def test_a_listeners_error_names_it():
    def parse_request(data):
        raise KeyError(data)

    with pytest.raises(ExceptionGroup) as caught:  # noqa: PT012
        async with pt.open_loop():
            client, accepted = await connected_pair()
            accepted.on("data", parse_request)
            client.write("x")
    (error,) = caught.value.exceptions
    assert error.__notes__[0].startswith("Raised by parse_request, a listener for 'data' of <Sock")
    assert error.__notes__[0].endswith("in the poll phase")
    assert accepted.closed


async def test_an_unheard_error_fails_the_scope():
    with stdlib.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        with pytest.raises(ExceptionGroup) as caught:
            async with pt.open_loop():
                net.connect(unlistening.getsockname()[1])
    message = "Nothing listened for 'error' of <Sock"
    assert caught.group_contains(ConnectionRefusedError, match=message)


async def test_a_connection_runs_its_course_though_every_listener_raises():
    errors = []

    def fail_on(emitter, *names):
        for name in names:
            emitter.on(name, lambda *_, name=name: {}[name])

    async with pt.open_loop(on_error=lambda error: errors.append(error.args[0])):
        server = await listening(lambda socket: fail_on(socket, "data", "end", "finish", "close"))
        fail_on(server, "connection")
        client = net.connect(server.address()[1])
        fail_on(client, "connect", "ready")
        client.end("x", lambda: {}["ended"])
    assert errors == ["connection", "connect", "ready", "ended", "data", "end", "finish", "close"]
    assert client.closed


def test_ctrl_c_stops_a_blocking_listener():
    order = []

    def block(_):
        signal.raise_signal(signal.SIGINT)
        order.append("not interrupted")

    async def main():
        client, accepted = await connected_pair()
        accepted.on("data", block).on("close", lambda _: order.append("close"))
        client.write("x")

    with pytest.raises(KeyboardInterrupt):
        pt.run(main)
    assert order == ["close"]


@pytest.mark.parametrize("handler", [echo, lambda socket: socket.write(bytes(32 << 20))])
@hears_resets
async def test_resets_are_client_errors_and_the_server_carries_on(handler):
    async with pt.open_loop():
        server = await listening(handler)
        for _ in range(3):
            client = net.connect(server.address()[1])
            client.write("x")
            await events.once(client, "data")
            client.reset_and_destroy()
            error, socket = await events.once(server, "client_error")
            assert isinstance(error, ConnectionError)
            assert socket.remote_port == client.local_port
        # And with nobody listening, before the accept.
        with stdlib.create_connection(server.address()) as rude:
            rude.setsockopt(stdlib.SOL_SOCKET, stdlib.SO_LINGER, RESET_ON_CLOSE)
        await events.once(server, "connection")
        await until(lambda: not server.connections)
        assert server.listening


async def test_a_peer_that_never_reads_costs_bounded_memory():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        echo(accepted)
        client.pause().write(bytes(64 << 20))
        await until(lambda: accepted.readable_length >= 65536)
        for _ in range(200):
            await timers.immediate()
            assert accepted.readable_length + accepted.writable_length <= 4 * 65536
        assert client.writable_length
        client.end().resume()
    assert client.bytes_read == 64 << 20


async def test_a_closed_socket_is_freed():
    async with pt.open_loop():
        sockets = weakref.WeakSet()
        server = await listening(lambda socket: sockets.add(socket.set_timeout(60).pipe(socket)))
        async with pt.open_scope():
            for _ in range(5):
                net.connect(server.address()[1]).end("x").resume()
        await timers.immediate()
        gc.collect()
        assert not sockets


@pytest.mark.posix("Windows has no limit on descriptors")
async def test_running_out_of_descriptors_neither_spins_nor_loses(caplog):
    async with pt.open_loop() as loop:
        server = await listening(lambda socket: socket.end("served"))
        with stdlib.create_connection(server.address()) as waiting:
            with allow_descriptors(3):
                await until(lambda: caplog.records)
                start, began = loop.iteration, trio.current_time()
                await timers.sleep(0.25)
                attempts = (trio.current_time() - began) / 0.1
                assert loop.iteration - start <= 3 * attempts + 5
                with pytest.raises(OSError, match="connect to") as caught:
                    await events.once(net.connect(server.address()[1]), "connect")
            await events.once(server, "connection")
            assert waiting.recv(100) == b"served"
    assert caught.value.errno == errno.EMFILE
    (record,) = caplog.records
    assert (record.levelno, "Too many open files" in record.message) == (logging.ERROR, True)


@pytest.fixture
def enough_descriptors():
    with allow_descriptors(10_500):
        yield


@pytest.mark.timeout(600 if WINE else 120)  # There, each call takes longer with every socket.
async def test_5000_connections_lose_no_byte_and_leak_no_descriptor(enough_descriptors):
    count = 5000
    before = open_descriptors()
    received = [bytearray() for _ in range(count)]
    async with pt.open_loop():
        server = await listening(echo)
        clients = []
        while len(clients) < count:
            for n in range(len(clients), len(clients) + 100):  # No more than any backlog holds.
                clients.append(net.connect(server.address()[1]).on("data", received[n].extend))
            await until(lambda: server.connections == len(clients))
        for n, client in enumerate(clients):
            client.end(f"{n}," * 100)
    assert received == [f"{n},".encode() * 100 for n in range(count)]
    assert open_descriptors() == before


async def test_a_plain_task_with_no_loop_can_use_a_nurserys_sockets(shuffled):
    async with trio.open_nursery() as nursery:
        scope = pt.scope_of(nursery)
        server = scope.run(net.create_server(echo).listen, 0)
        await events.once(server, "listening")
        client = scope.run(net.connect, server.address()[1])
        client.write("hi")
        assert await client.drained()
        assert await read_all(client.end()) == b"hi"
        nursery.cancel_scope.cancel()
    assert (await read_all(client), await client.drained()) == (b"", False)
