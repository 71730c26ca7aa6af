"""TLS, against itself and against trio's ``SSLStream``."""

import random
import ssl

import pytest
import trio
import trio.testing
import trustme
from node_peer.rigs import (
    authority,
    client_context,
    listening,
    read_all,
    record,
    server_context,
    tls_pair,
    until,
)
from systems import hears_resets, uses_unix_sockets

import phasetrio as pt
from phasetrio import Phase, events, net, timers

MESSAGE = random.Random(1).randbytes(3_000_001)


def echo(socket):
    socket.pipe(socket)


async def assert_serves(server):
    client = net.connect(server.address()[1], ssl_context=client_context())
    assert await read_all(client.end("still here")) == b"still here"


async def trio_client(server):
    stream = await trio.open_tcp_stream(*server.address())
    return trio.SSLStream(stream, client_context(), server_hostname="localhost")


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("message", [b"", b"x", MESSAGE], ids=len)
async def test_end_before_the_handshake_half_closes_after_it(version, message):
    async def reply_at_the_end(socket):
        socket.end(b"<" + await read_all(socket) + b">")

    context = client_context()
    context.maximum_version = version
    async with pt.open_loop():
        server = await listening(
            reply_at_the_end, ssl_context=server_context(), allow_half_open=True
        )
        client = net.connect(server.address()[1], ssl_context=context).end(message)
        heard = record(client, "connect", "ready", "secure_connect", "finish", "end", "close")
        assert await read_all(client) == b"<" + message + b">"
    assert heard == ["connect", "ready", "secure_connect", "finish", "end", "close"]
    assert (client.bytes_written, client.bytes_read) == (len(message), len(message) + 2)


async def test_the_ssl_object_has_the_certificate_and_the_protocol():
    ours, theirs, seen = client_context(), server_context(), []
    authority().issue_cert("client.test").configure_cert(ours)
    authority().configure_trust(theirs)
    theirs.verify_mode = ssl.CERT_REQUIRED
    for context in (ours, theirs):
        context.set_alpn_protocols(["h2"])

    def look(socket):
        names = socket.ssl_object.getpeercert()["subjectAltName"]
        seen.append((names[-1][1], socket.ssl_object.selected_alpn_protocol(), pt.current_phase()))
        socket.end()

    async with pt.open_loop():
        port = (await listening(look, ssl_context=theirs)).address()[1]
        client = net.connect(port, lambda: look(client), ssl_context=ours)
        assert net.Socket().ssl_object is None
    assert seen == [("service.test", "h2", Phase.POLL), ("client.test", "h2", Phase.POLL)]


async def test_a_trio_client_is_served():
    async with pt.open_loop():
        server = await listening(echo, ssl_context=server_context())
        errors = record(server, "client_error")
        received = bytearray()
        async with await trio_client(server) as stream, trio.open_nursery() as nursery:
            nursery.start_soon(stream.send_all, MESSAGE)
            while len(received) < len(MESSAGE):
                received += await stream.receive_some()
    assert (received, errors) == (MESSAGE, [])


async def test_a_trio_server_can_answer_after_our_end():
    async def reverse(stream):
        await stream.send_all(b"".join([chunk async for chunk in stream])[::-1])
        await stream.aclose()

    (listener,) = await trio.open_ssl_over_tcp_listeners(0, server_context(), host="127.0.0.1")
    async with pt.open_loop(), listener:
        port = listener.transport_listener.socket.getsockname()[1]
        client = net.connect(port, ssl_context=client_context(), server_hostname="service.test")
        received = pt.spawn(read_all, client.end(MESSAGE))
        await reverse(await listener.accept())
        assert await received == MESSAGE[::-1]


@pytest.mark.parametrize("fault", ["wrong name", "unknown authority"])
async def test_a_certificate_that_fails_is_an_error_at_both_ends(fault):
    context, written = client_context(), []
    if fault == "unknown authority":
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trustme.CA().configure_trust(context)
    async with pt.open_loop():
        server = await listening(echo, ssl_context=server_context())
        heard, refused = record(server, "connection"), events.once(server, "client_error")
        name = "other.test" if fault == "wrong name" else None
        client = net.connect(server.address()[1], ssl_context=context, server_hostname=name)
        client.write("secret", written.append)
        reason = "mismatch" if fault == "wrong name" else "issuer"
        with pytest.raises(ssl.SSLCertVerificationError, match=reason) as caught:
            await events.once(client, "secure_connect")
        error, socket = await refused
        assert (type(error), "ALERT" in error.reason, heard) == (ssl.SSLError, True, [])
        assert socket.remote_port == client.local_port
        await assert_serves(server)
    assert written == [caught.value]


@pytest.mark.parametrize(
    ("sent", "kind"), [(b"GET / HTTP/1.1\r\n\r\n", ssl.SSLError), (b"", ssl.SSLEOFError)]
)
async def test_plain_text_on_a_tls_port_is_a_client_error(sent, kind):
    async with pt.open_loop():
        server = await listening(echo, ssl_context=server_context())
        net.connect(server.address()[1]).end(sent).resume()
        error, _ = await events.once(server, "client_error")
        assert type(error) is kind
        await assert_serves(server)


async def test_a_plain_server_is_an_error_for_a_tls_client():
    async with pt.open_loop():
        server = await listening(lambda socket: socket.resume().end("220 ready for mail\r\n"))
        with pytest.raises(ssl.SSLError):
            await read_all(net.connect(server.address()[1], ssl_context=client_context()))


def test_a_silent_client_times_out_and_holds_up_nobody():
    clock = trio.testing.MockClock()

    async def main():
        server = await listening(echo, ssl_context=server_context(), handshake_timeout=30)
        silent = net.connect(server.address()[1])
        await until(lambda: server.connections)
        patient = net.connect(server.address()[1], ssl_context=client_context())
        await events.once(server, "connection")
        clock.jump(31)
        error, _ = await events.once(server, "client_error")
        assert (type(error), await read_all(silent)) == (TimeoutError, b"")
        assert await read_all(patient.end("no limit now")) == b"no limit now"

    pt.run(main, clock=clock)


async def test_a_silent_client_does_not_delay_a_shutdown():
    async with pt.open_loop():
        server = (await listening(ssl_context=server_context())).ref()
        net.connect(server.address()[1]).unref()
        await until(lambda: server.connections)
        heard = record(server.close(), "close")
    assert heard == ["close"]


async def test_hanging_up_without_close_notify_is_an_ending_that_can_be_told_apart():
    async with pt.open_loop():
        server = await listening(ssl_context=server_context(), allow_half_open=True)
        connection, stream = events.once(server, "connection"), await trio_client(server)
        async with stream.transport_stream:
            await stream.send_all(b"half a mess")
            await stream.transport_stream.send_eof()
            (accepted,) = await connection
            assert (await read_all(accepted), accepted.missed_close_notify) == (
                b"half a mess",
                True,
            )
            accepted.end("still writable")
            assert await stream.receive_some() == b"still writable"


@pytest.mark.parametrize("notifies", [True, False])
async def test_a_client_of_trios_server_ends_however_that_closes(notifies):
    async def answer(stream):
        await stream.send_all(await stream.receive_some())
        assert not await stream.receive_some()
        if notifies:  # Left to itself, `serve_listeners` closes forcefully.
            await stream.aclose()

    async with pt.open_nursery() as nursery:
        (listener,) = await trio.open_ssl_over_tcp_listeners(0, server_context(), host="127.0.0.1")
        await nursery.start(trio.serve_listeners, answer, [listener])
        _, port = listener.transport_listener.socket.getsockname()
        client = net.connect(port, ssl_context=client_context()).end("hello")
        assert (await read_all(client), client.missed_close_notify) == (b"hello", not notifies)
        nursery.cancel_scope.cancel()


async def test_a_forged_record_is_an_error():
    async with pt.open_loop():
        server = await listening(echo, ssl_context=server_context())
        failure = events.once(server, "client_error")
        async with await trio_client(server) as stream:
            await stream.do_handshake()
            await stream.transport_stream.send_all(b"\x17\x03\x03\x00\x20" + bytes(32))
            error, _ = await failure
    assert (type(error), "RECORD" in str(error).upper()) == (ssl.SSLError, True)


@pytest.mark.parametrize(
    "how", ["plain", "error", "unsent", pytest.param("reset", marks=hears_resets)]
)
async def test_destroy_sends_close_notify_only_if_nothing_went_wrong(how):
    async with pt.open_loop():
        client, accepted = await tls_pair()
        accepted.on("error", lambda _: None).write(bytes(32 << 20 if how == "unsent" else 1))
        if how == "reset":
            accepted.reset_and_destroy()
        accepted.destroy(KeyError() if how == "error" else None)
        heard = record(client.resume(), "end", "error")
    assert heard == ["error" if how == "reset" else "end"]
    assert client.missed_close_notify == (how in ("error", "unsent"))


async def test_a_peer_that_never_reads_costs_bounded_memory():
    written = []
    async with pt.open_loop():
        client, accepted = await tls_pair()
        echo(accepted)
        assert not client.pause().write(bytes(48 << 20), written.append)
        await until(lambda: accepted.readable_length >= 65536 and client.readable_length >= 65536)
        for _ in range(200):
            await timers.immediate()
            assert accepted.readable_length + accepted.writable_length <= 5 * 65536
        assert (client.writable_length > 0, written) == (True, [])
        client.end().resume()
    assert (client.bytes_read, written) == (48 << 20, [None])


async def test_a_write_callback_means_that_destroy_loses_nothing():
    async with pt.open_loop():
        client, accepted = await tls_pair()
        accepted.write(MESSAGE * 4, lambda: accepted.destroy())
        assert await read_all(client) == MESSAGE * 4


async def test_a_write_waits_while_the_peer_renegotiates():
    class Renegotiating(ssl.SSLObject):
        busy, attempts = True, 0

        def read(self, size):
            data, self.busy = super().read(size), False
            return data

        def write(self, data):
            self.attempts += 1
            if self.busy:
                raise ssl.SSLWantReadError
            return super().write(data)

    context = client_context()
    context.sslobject_class = Renegotiating
    async with pt.open_loop():
        client, accepted = await tls_pair(context)
        client.resume().end("held")
        for _ in range(50):
            await timers.immediate()
        assert (accepted.bytes_read, client.ssl_object.attempts < 5) == (0, True)
        accepted.write("go on")
        assert await read_all(accepted) == b"held"


@uses_unix_sockets
async def test_a_unix_socket_needs_a_name_to_check(tmp_path):
    async with pt.open_loop():
        path = tmp_path / "s"
        net.create_server(echo, ssl_context=server_context()).listen(path=path).unref()
        with pytest.raises(ValueError, match="give server_hostname"):
            net.connect(path=path, ssl_context=client_context())
        client = net.connect(path=path, ssl_context=client_context(), server_hostname="localhost")
        assert await read_all(client.end("hi")) == b"hi"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: net.connect(1, ssl_context=True), TypeError, "must be an ssl.SSLContext"),
        (lambda: net.connect(1, server_hostname="a"), ValueError, "needs an ssl_context"),
        (lambda: net.connect(1, ssl_context=server_context()), ssl.SSLError, "client socket"),
        (lambda: net.create_server(ssl_context=client_context()), ValueError, "a client's context"),
        (lambda: net.create_server(handshake_timeout=0), ValueError, "more than 0"),
    ],
)
async def test_bad_arguments_fail_at_the_call(call, kind, message):
    async with pt.open_loop() as loop:
        with pytest.raises(kind, match=message):
            call()
        assert "socket" not in [handle.kind for handle in loop.handles()]


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
@pytest.mark.parametrize("leaver", ["client", "server"])
async def test_what_is_written_just_before_a_destroy_at_the_handshake_arrives(leaver, version):
    def leave(socket):
        socket.write("bye")
        socket.destroy()

    context = client_context()
    context.maximum_version = version
    async with pt.open_loop():
        server = await listening(
            leave if leaver == "server" else None, ssl_context=server_context()
        )
        client = net.connect(server.address()[1], ssl_context=context)
        if leaver == "client":
            client.on("secure_connect", lambda: leave(client))
        (accepted,) = await events.once(server, "connection")
        assert await read_all(accepted if leaver == "client" else client) == b"bye"


async def test_a_name_with_a_final_dot_matches_the_certificate():
    async with pt.open_loop():
        server = await listening(echo, ssl_context=server_context())
        options = {"ssl_context": client_context(), "server_hostname": "service.test."}
        assert await read_all(net.connect(server.address()[1], **options).end("hi")) == b"hi"
