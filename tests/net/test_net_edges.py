"""Idle timeouts, encodings, forks, addresses and abort signals, at their edges."""

import contextlib
import errno
import os
import socket as stdlib
import sys
import warnings

import pytest
import trio
import trio.testing
from node_peer.rigs import connected_pair, has_ipv6, listening, read_all, record, tls_pair, until
from systems import PYTHON, WINDOWS, forks, python_arguments

import phasetrio as pt
from phasetrio import child_process, dgram, events, net, timers
from phasetrio.node import AbortController, AbortSignal


async def stream_pair():
    return map(net.from_stream, trio.testing.lockstep_stream_pair())


@pytest.mark.parametrize("pair", [connected_pair, tls_pair, stream_pair])
def test_a_write_that_only_queues_is_not_activity(pair):
    clock = trio.testing.MockClock()

    async def main():
        client, _ = await pair()
        client.write(bytes(32 << 20))
        heard = record(client.set_timeout(0.15), "timeout")
        for _ in range(1000):
            client.write("more")
            clock.jump(0.03)
            await timers.immediate()
        pt.current_scope().cancel_scope.cancel()
        results.extend(heard)

    results = []
    with contextlib.suppress(pt.AbortError):
        pt.run(main, clock=clock)
    assert results


@pytest.mark.parametrize("earlier", [None, "utf-8", "utf-8-sig"])
async def test_half_a_character_is_not_lost_to_a_late_set_encoding(earlier):
    async with pt.open_loop():
        client, accepted = await connected_pair()
        if earlier:
            accepted.set_encoding(earlier)
        client.write("abc€".encode()[:-1])
        await until(lambda: accepted.bytes_read)
        if not earlier:
            await events.once(client.end(), "finish")
            for _ in range(5):
                await timers.immediate()
        accepted.set_encoding()
        client.end()
        assert "".join([text async for text in accepted]) == "abc\N{REPLACEMENT CHARACTER}"


async def test_strict_decoding_fails_the_socket_however_late_it_is_set():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.write(b"\xff")
        await until(lambda: accepted.bytes_read)
        with pytest.raises(UnicodeDecodeError):
            await read_all(accepted.set_encoding(errors="strict"))


@contextlib.contextmanager
def forked(action=lambda: None):
    """A worker that has done `action`, and lives until the block ends."""
    ours, theirs = stdlib.socketpair()
    with ours, theirs, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        if not (pid := os.fork()):
            try:
                ours.close()
                action()
                theirs.send(b"!")
                theirs.recv(1)
            finally:
                os._exit(0)
        theirs.close()
        try:
            assert ours.recv(1) == b"!"
            yield
        finally:
            ours.close()
            os.waitpid(pid, 0)


@pytest.mark.parametrize("how", ["end", "end after the peer", "destroy"])
@forks
async def test_a_fork_does_not_keep_a_connection_open(how):
    async with pt.open_loop():
        client, accepted = await connected_pair()
        with forked():
            {"end": accepted.end, "end after the peer": client.end, "destroy": accepted.destroy}[
                how
            ]()
            assert await read_all(client) == b""


@forks
async def test_a_fork_keeps_no_port_and_no_childs_stdin():
    async with pt.open_loop():
        server, udp = await listening(), dgram.create_socket("udp4").bind()
        ports = server.address()[1], udp.address()[1]
        cat = child_process.spawn("cat")
        await events.once(cat, "spawn")
        with forked():
            server.close()
            udp.close()
            cat.stdin.end()
            await events.once(cat, "close")
            await events.once(server.listen(ports[0]), "listening")
            udp = dgram.create_socket("udp4").bind(ports[1]).unref()
            await events.once(udp, "listening")
            assert (server.address()[1], udp.address()[1], cat.exit_code) == (*ports, 0)


@forks
async def test_closing_in_a_fork_leaves_the_parent_untouched(tmp_path):
    async with pt.open_loop():
        server = net.create_server(lambda socket: socket.pipe(socket)).listen(path=tmp_path / "s")
        early = net.connect(path=tmp_path / "s")
        await events.once(early, "connect")
        with forked(lambda: (server.close(), early.write("stray"), early.destroy())):
            for client in (early, net.connect(path=tmp_path / "s")):
                assert await read_all(client.end("served")) == b"served"
        server.close()


async def test_many_tasks_may_wait_on_one_socket():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.write(bytes(16 << 20))
        writers = [pt.spawn(lambda: wait(client.drained())) for _ in range(2000)]
        readers = [pt.spawn(read_all, client) for _ in range(20)]
        await timers.immediate()
        accepted.resume()
        assert all(await pt.Promise.all(writers))
        accepted.end("once")
        assert b"".join(await pt.Promise.all(readers)) == b"once"


async def wait(promise):
    return await promise


async def test_those_who_wait_from_outside_hear_that_the_sockets_scope_was_cancelled():
    async with pt.open_loop() as loop:
        async with pt.open_scope() as scope:
            client, _ = await connected_pair()
            client.write(bytes(16 << 20))
            writer = loop.root_scope.run(pt.spawn, lambda: wait(client.drained()))
            reader = loop.root_scope.run(pt.spawn, read_all, client).catch(type)
            await timers.immediate()
            scope.cancel_scope.cancel()
        assert (await writer, await reader) == (False, ConnectionAbortedError)


async def test_a_listener_takes_over_from_a_cancelled_async_for():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        with trio.move_on_after(0.001):
            await read_all(accepted)
        client.write("heard")
        assert await events.once(accepted, "data") == [b"heard"]
        client.end("taken")
        assert await anext(aiter(accepted)) == b"taken"


@pytest.mark.parametrize("release", ["close", "drop"])
@pytest.mark.parametrize("read", ["anext", "break"])
@pytest.mark.parametrize("then", ["listen", "pipe", "resume"])
async def test_the_rest_flows_once_an_iterator_is_closed_or_dropped(read, release, then):
    async with pt.open_nursery():
        client, accepted = await connected_pair()
        client.write("header")
        chunks, body = aiter(accepted), bytes(1 << 20)
        if read == "anext":
            header = await anext(chunks)
        else:
            async for header in chunks:  # noqa: B007
                break
        assert header == b"header"
        if release == "close":
            await chunks.aclose()
        else:
            del chunks
        if then == "listen":
            accepted.on("data", accepted.write)
        elif then == "pipe":
            accepted.pipe(accepted)
        else:
            accepted.resume()
        assert await read_all(client.end(body)) == (b"" if then == "resume" else body)


async def test_an_iterator_behind_a_wrapper_gets_every_chunk_beside_a_listener():
    class Wrapper:
        def __aiter__(self):
            return accepted.__aiter__()

    async with pt.open_nursery():
        client, accepted = await connected_pair()
        client.write("a")
        got, heard = [], []
        async for chunk in Wrapper():
            got.append(chunk)
            if chunk == b"a":
                accepted.on("data", heard.append)
                client.end("b")
                await until(lambda: accepted.bytes_read == 2)
    assert (got, heard) == ([b"a", b"b"], [b"b"])


async def test_async_for_over_a_kept_iterator_gets_every_chunk():
    async with pt.open_nursery():
        client, accepted = await connected_pair()
        client.write("a")
        chunks, got, rest = aiter(accepted), [], [b"c", b"b"]
        async for chunk in chunks:
            got.append(chunk)
            accepted.pause().resume()
            if rest:
                client.write(rest.pop())
                await until(lambda: accepted.bytes_read > len(got))
            else:
                client.end()
    assert got == [b"a", b"b", b"c"]


async def test_closing_a_kept_iterator_lets_listeners_take_over():
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.write("header")
        async with contextlib.aclosing(aiter(accepted)) as chunks:
            assert await anext(chunks) == b"header"
        client.end("body")
        assert await events.once(accepted, "data") == [b"body"]


async def test_the_backlog_is_not_the_one_that_python_was_built_with(monkeypatch):
    backlogs, listen = [], stdlib.socket.listen
    monkeypatch.setattr(stdlib.socket, "listen", lambda s, n: (backlogs.append(n), listen(s, n)))
    async with pt.open_loop():
        await listening()
    assert backlogs == [65535]


async def test_an_error_tells_of_every_address(names, monkeypatch):
    def connect(sock, address):
        raise OSError({"127.0.0.1": errno.ECONNREFUSED}.get(address[0], errno.ENETUNREACH), "")

    names["two.test"] = [("127.0.0.1", 1), ("127.0.0.2", 1)]
    monkeypatch.setattr(stdlib.socket, "connect", connect)
    unreachable = "WSAENETUNREACH" if WINDOWS else "unreachable"
    message = rf"two\.test:1.*refused.*127\.0\.0\.1:1.*{unreachable}.*127\.0\.0\.2:1"
    async with pt.open_loop():
        with pytest.raises(ConnectionRefusedError, match=message) as caught:
            await events.once(net.connect(1, "two.test"), "connect")
    causes = caught.value.__cause__.exceptions
    assert [each.errno for each in causes] == [errno.ECONNREFUSED, errno.ENETUNREACH]


async def test_listen_passes_over_an_address_that_this_machine_lacks(names, monkeypatch):
    def bind(sock, address, real=stdlib.socket.bind):
        if address[0] != "127.0.0.1":
            raise OSError(errno.EADDRNOTAVAIL, "")
        real(sock, address)

    names["some.test"] = [("127.0.0.2", 0), ("127.0.0.1", 0)]
    names["none.test"] = [("127.0.0.2", 0), ("127.0.0.3", 0)]
    monkeypatch.setattr(stdlib.socket, "bind", bind)
    async with pt.open_loop():
        await events.once(net.create_server().listen(0, "some.test").unref(), "listening")
        with pytest.raises(OSError, match=r"127\.0\.0\.2.*127\.0\.0\.3"):
            await events.once(net.create_server().listen(0, "none.test"), "listening")


async def test_a_client_with_no_address_is_served(monkeypatch):
    def getsockname(sock):
        raise OSError(errno.EINVAL, "")

    accept = stdlib.socket.accept
    async with pt.open_loop():
        server = await listening(
            lambda socket: socket.end(f"{socket.remote_port} {socket.address()}")
        )
        monkeypatch.setattr(stdlib.socket, "accept", lambda sock: (accept(sock)[0], None))
        monkeypatch.setattr(stdlib.socket, "getsockname", getsockname)
        assert await read_all(net.connect(server.address()[1])) == b"None None"
        server.max_connections = 0
        net.connect(server.address()[1])
        assert await events.once(server, "drop") == [None]


@pytest.mark.parametrize("code", [errno.ECONNABORTED, errno.EBADF])
async def test_only_a_broken_listener_stops_a_server(code, monkeypatch):
    def accept(sock):
        monkeypatch.undo()
        raise OSError(code, "")

    async with pt.open_loop():
        server = await listening(lambda socket: socket.end())
        heard = record(server, "connection", "error", "close")
        monkeypatch.setattr(stdlib.socket, "accept", accept)
        net.connect(server.address()[1]).on("error", lambda _: None)
        await until(lambda: heard)
        server.remove_all_listeners("close") if server.listening else await timers.immediate()
    assert heard == (["error", "close"] if code == errno.EBADF else ["connection"])


@pytest.mark.skipif(not has_ipv6(), reason="no IPv6")
async def test_every_interface_takes_ipv4_whatever_the_systems_default(monkeypatch):
    def ipv6_only_by_default(sock, *args, real=stdlib.socket.__init__, **options):
        real(sock, *args, **options)
        if sock.family == stdlib.AF_INET6 and "fileno" not in options:
            sock.setsockopt(stdlib.IPPROTO_IPV6, stdlib.IPV6_V6ONLY, True)

    monkeypatch.setattr(stdlib.socket, "__init__", ipv6_only_by_default)
    async with pt.open_loop():
        server = net.create_server(lambda socket: socket.end("hi")).listen(0, "::").unref()
        await events.once(server, "listening")
        assert await read_all(net.connect(server.address()[1])) == b"hi"
        udp = dgram.create_socket("udp6").bind(0, "::").unref()
        dgram.create_socket("udp4").bind().unref().send("hi", udp.address()[1])
        assert (await events.once(udp, "message"))[0] == b"hi"


async def test_nodes_spelling_of_an_attribute_is_refused():
    async with pt.open_loop():
        server, socket = net.create_server(), net.Socket()
        for target, theirs, ours in [
            (server, "maxConnections", "max_connections"),
            (server, "pauseOnConnect", "pause_on_connect"),
            (socket, "allowHalfOpen", "allow_half_open"),
        ]:
            with pytest.raises(AttributeError, match=f"Here it is {ours}"):
                setattr(target, theirs, 1)
        socket.userName = "the program's own"
        assert socket.userName == "the program's own"


async def test_options_may_be_set_later():
    async with pt.open_loop():
        server = await listening()
        server.allow_half_open = server.pause_on_connect = server.no_delay = True
        client = net.connect(server.address()[1])
        client.allow_half_open = True
        (accepted,) = await events.once(server, "connection")
        assert (accepted.allow_half_open, accepted.is_paused()) == (True, True)
        accepted.end()
        await read_all(client)
        await timers.immediate()
        assert await read_all(accepted.on("end", client.end("late").resume)) == b"late"


@pytest.mark.parametrize("when", ["before", "connecting", "connected"])
async def test_a_signal_destroys_a_client(when):
    controller, reason = AbortController(), KeyError()
    async with pt.open_loop():
        server = await listening()
        if when == "before":
            controller.abort(reason)
        client = net.connect(server.address()[1], signal=controller.signal)
        heard = record(client, "connect", "error", "close")
        if when == "connected":
            await events.once(client, "connect")
        controller.abort(reason)
    assert heard == ["connect"] * (when == "connected") + ["error", "close"]
    assert (type(client.errored), client.errored.__cause__) == (pt.AbortError, reason)


async def test_a_signal_closes_a_server_and_a_datagram_socket():
    controller = AbortController()
    async with pt.open_loop():
        heard = [
            record(each, "close")
            for signal in (controller.signal, AbortSignal.abort())
            for each in (
                net.create_server().listen(0, signal=signal),
                dgram.create_socket("udp4", signal=signal),
            )
        ]
        pt.set_immediate(controller.abort)
    assert heard == [["close"]] * 4


async def test_whatever_has_closed_leaves_its_signal():
    signal = AbortController().signal
    async with pt.open_loop():
        server = net.create_server(lambda socket: socket.end()).listen(0, signal=signal).unref()
        await events.once(server, "listening")
        net.connect(server.address()[1], signal=signal)
        dgram.create_socket("udp4", signal=signal)
        child_process.spawn(PYTHON, python_arguments(""), signal=signal)
        assert signal.listener_count("abort") == 4
        with pytest.raises(TypeError, match="must be an AbortSignal"):
            net.connect(1, signal=AbortController())
    assert signal.listener_count("abort") == 0


async def test_what_comes_too_early_or_too_late_is_answered():
    got = []
    async with pt.open_loop():
        net.Socket().on("error", lambda error: got.append(error.errno)).write("unconnected")
        net.create_server().close(lambda error: got.append(error.errno))
        with pytest.raises(RuntimeError, match="is closing"):
            net.Socket().destroy().connect(1)
        async with pt.open_scope() as scope:
            scope.cancel_scope.cancel()
            server = net.create_server().listen(lambda: got.append("listening"))
        server.close(lambda error: got.append(error.errno))
    assert got == [errno.ENOTCONN, errno.EBADF, errno.EBADF]


async def test_a_pipe_from_an_ended_socket_ends_its_destination():
    async with pt.open_loop():
        (client, source), (destination, reader) = await connected_pair(), await connected_pair()
        await read_all(source.on("end", client.end().resume))
        source.pipe(destination)
        assert await read_all(reader) == b""


async def test_a_socket_that_connects_again_keeps_its_listeners_and_its_encoding():
    texts = []
    async with pt.open_loop():
        server = await listening(lambda socket: socket.end("é"))
        client = net.Socket().set_encoding().prepend_listener("data", texts.append)
        for _ in range(2):
            await events.once(client.connect(server.address()[1]), "close")
    assert texts == ["é", "é"]


async def test_a_callbacks_annotations_are_not_evaluated():
    """From Python 3.14, they may name what only a type checker has imported."""
    got, scope = [], {}
    annotation = "Missing" if sys.version_info >= (3, 14) else "'Missing'"
    exec(f"def written(error: {annotation}): got.append(error)", {"got": got}, scope)
    async with pt.open_loop():
        client, accepted = await connected_pair()
        client.end("x", scope["written"])
        accepted.resume()
    assert got == [None]
