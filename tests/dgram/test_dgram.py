"""Datagram sockets."""

import errno
import socket as stdlib

import pytest
from node_peer.rigs import has_ipv6, record, until
from systems import WINDOWS, hears_refused_datagrams, open_descriptors

import phasetrio as pt
from phasetrio import Phase, dgram, events


def collector(kind="udp4"):
    """An unref'd socket, its port, and the list of what it has received."""
    received = []
    sock = dgram.create_socket(kind, lambda data, _: received.append(data)).bind().unref()
    return sock.address()[1], received


def sender():
    return dgram.create_socket("udp4").bind().unref()


@pytest.mark.parametrize(
    "kind", ["udp4", pytest.param("udp6", marks=pytest.mark.skipif(not has_ipv6(), reason="IPv6"))]
)
async def test_a_reply_finds_an_unbound_sender(kind):
    async with pt.open_loop():
        server = dgram.create_socket(
            kind, lambda data, address: server.send(data * 2, *address[::-1])
        )
        await events.once(server.bind(), "listening")
        client = dgram.create_socket(kind)
        heard = record(client, "listening", "message", "close")
        client.send("é", *reversed(server.address()))
        assert await events.once(client, "message") == ["éé".encode(), server.address()]
        client.close(server.close)
    assert (heard, client.address(), client.closed) == (
        ["listening", "message", "close"],
        None,
        True,
    )


async def test_datagrams_keep_their_bounds_and_their_order_behind_a_look_up(names):
    names["peer.test"] = [("127.0.0.1", 0)]
    messages = [b"first", b"", bytes(60_000), *[b"%d" % n for n in range(70)]]
    async with pt.open_loop():
        (port, received), client = collector(), sender()
        for n, message in enumerate(messages):
            client.send(bytearray(message), port, "127.0.0.1" if n % 2 else "peer.test")
        assert client.send_queue_size == sum(map(len, messages))
        await until(lambda: len(received) == len(messages))
    assert (received, client.send_queue_size) == (messages, 0)


async def test_a_full_kernel_queues_datagrams(monkeypatch):
    def sendto(*args, real=stdlib.socket.sendto):
        if pt.current_phase() is not Phase.POLL:
            raise BlockingIOError
        real(*args)

    phases = []
    async with pt.open_loop():
        (port, received), client = collector(), sender()
        monkeypatch.setattr(stdlib.socket, "sendto", sendto)
        client.send("a", port, lambda: phases.append(pt.current_phase()))
        client.send("b", port)
        await until(lambda: len(received) == 2)
    assert (received, phases) == ([b"a", b"b"], [Phase.POLL])


async def test_a_callback_takes_what_it_has_room_for():
    got = []
    async with pt.open_loop():
        (port, _), client = collector(), sender()
        client.send("abc", port, lambda: got.append("bare"))
        client.send("abc", port, got.append)
        client.send("abc", port, "127.0.0.1", lambda error, size: got.append((error, size)))
        client.send(bytes(70_000), port, lambda error, size: got.append((error.errno, size)))
    assert got == ["bare", None, (None, 3), (errno.EMSGSIZE, 0)]


async def test_an_error_without_a_callback_is_an_event_and_closes_nothing(names):
    errors = []
    async with pt.open_loop():
        (port, received), client = collector(), sender().on("error", errors.append)
        client.send(bytes(70_000), port)
        client.send("lost", port, "nowhere.test")
        client.send("kept", port)
        await until(lambda: received)
    assert [error.errno for error in errors] == [errno.EMSGSIZE, stdlib.EAI_NONAME]
    assert f"send to 127.0.0.1:{port}" in str(errors[0])
    assert received == [b"kept"]


async def test_a_failed_bind_can_be_tried_again_and_sends_nothing_meanwhile():
    got = []
    async with pt.open_loop():
        port, received = collector()
        sock = dgram.create_socket("udp4").bind(port, lambda: got.append("first"))
        sock.send("early", port, lambda error: got.append(str(error)))
        with pytest.raises(OSError, match=r"INUSE\): bind to" if WINDOWS else "in use: bind to"):
            await events.once(sock, "listening")
        sock.bind(lambda: (got.append("second"), sock.close()))
    assert got == [f"the socket could not be bound: send to 127.0.0.1:{port}", "second"]
    assert received == []


async def test_a_connected_socket_sends_to_its_peer():
    async with pt.open_loop():
        peer = sender()
        client = sender().connect(peer.address()[1])
        await events.once(client, "connect")
        client.send("hello")
        assert await events.once(peer, "message") == [b"hello", client.address()]


@hears_refused_datagrams
async def test_a_connected_socket_hears_a_refusal():
    async with pt.open_loop():
        peer = sender()
        client = sender().connect(peer.address()[1])
        await events.once(client, "connect")
        peer.close()
        client.send("anybody?", lambda: None)
        with pytest.raises(ConnectionRefusedError):
            await events.once(client, "message")


async def test_options():
    async with pt.open_loop():
        first = dgram.create_socket("udp4", reuse_address=True).set_broadcast().bind().unref()
        second = dgram.create_socket("udp4", reuse_address=True).bind(first.address()[1]).unref()
        await events.once(second, "listening")
        with pytest.raises(OSError, match="Invalid"):
            first.setsockopt(stdlib.IPPROTO_IP, stdlib.IP_TTL, 1000)


async def test_close_answers_what_is_queued_and_then_refuses_all():
    got = []
    async with pt.open_loop():
        (port, _), sock = collector(), sender()
        sock.send("x", port, "localhost", lambda error: got.append(error.errno))
        sock.close(lambda: got.append("close"))
        for call in (sock.close, sock.bind, sock.set_broadcast, lambda: sock.send("x", port)):
            with pytest.raises(OSError, match="is closed"):
                call()
    assert got == [errno.ECANCELED, "close"]


@pytest.mark.parametrize("first", [True, False])
async def test_a_cancelled_scope_closes_it_once_and_clean_up_may_close_it_again(first):
    got = []
    async with pt.open_loop():
        port, _ = collector()
        before = open_descriptors()
        async with pt.open_scope() as scope:
            if first:
                scope.cancel_scope.cancel()
            sock = dgram.create_socket("udp4").bind().on("close", lambda: got.append("close"))
            scope.cancel_scope.cancel()
            sock.send("x", port, lambda error: got.append(error.errno))
            sock.set_broadcast().close(lambda: got.append("callback"))
        assert (got, open_descriptors()) == (["close", errno.ECANCELED, "callback"], before)


async def test_only_a_bound_socket_holds_its_scope():
    async with pt.open_loop():
        async with pt.open_scope():
            unbound = dgram.create_socket("udp4")
        async with pt.open_scope():
            bound = dgram.create_socket("udp4").bind()
            timer = pt.set_timeout(lambda: (fired.append(1), bound.unref()), 0.01).unref()
            fired = []
    assert (unbound.closed, bound.closed, fired, timer.active) == (True, True, [1], False)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda s: dgram.create_socket("udp"), ValueError, "'udp4' or 'udp6'"),
        (lambda s: dgram.create_socket("udp4", 5), TypeError, "expected a function"),
        (lambda s: s.bind(), RuntimeError, "already bound"),
        (lambda s: s.send(5, 1), TypeError, "bytes or text"),
        (lambda s: s.send("x"), TypeError, "port must be an int"),
        (lambda s: s.send("x", 0), ValueError, "port 0"),
        (lambda s: s.send("x", 70000), ValueError, "0 to 65535"),
        (lambda s: s.send("x", 1, ""), ValueError, "not a host"),
    ],
)
async def test_bad_arguments_fail_at_the_call(call, kind, message):
    async with pt.open_loop():
        with pytest.raises(kind, match=message):
            call(sender())


@pytest.mark.parametrize("host", ["unknown.test", "refused.test"])
async def test_after_a_failed_connect_the_earlier_peer_gets_what_is_sent(host, names, monkeypatch):
    def connect(sock, address, real=stdlib.socket.connect):
        if address[0] == "127.0.0.2":
            raise OSError(errno.ENETUNREACH, "")
        real(sock, address)

    names["refused.test"] = [("127.0.0.2", 0)]
    monkeypatch.setattr(stdlib.socket, "connect", connect)
    async with pt.open_loop():
        port, received = collector()
        client = sender().connect(port).connect(9, host)
        client.send("queued")
        await events.once(client, "error")
        client.send("later")
        await until(lambda: len(received) == 2)
    assert received == [b"queued", b"later"]


async def test_with_no_earlier_peer_a_send_after_a_failed_connect_fails(names):
    errors = []
    async with pt.open_loop():
        client = sender().connect(9, "unknown.test").on("error", errors.append)
        client.send("lost", errors.append)
        await until(lambda: len(errors) == 2)
    assert (type(errors[0]), errors[1].errno) == (stdlib.gaierror, errno.ENOTCONN)


async def test_connecting_to_port_0_fails_at_the_call():
    async with pt.open_loop():
        with pytest.raises(ValueError, match="port 0"):
            sender().connect(0)


@pytest.mark.skipif(not has_ipv6(), reason="IPv6")
async def test_a_link_local_sender_keeps_its_zone_and_can_be_answered(monkeypatch):
    def recvfrom(sock, size, real=stdlib.socket.recvfrom):
        return real(sock, size)[0], ("fe80::1", 5000, 0, index)

    (index, name), answered = stdlib.if_nameindex()[0], []
    async with pt.open_loop():
        sock = dgram.create_socket("udp6").bind().unref()
        sock.send("hello", sock.address()[1])
        monkeypatch.setattr(stdlib.socket, "recvfrom", recvfrom)
        _, (host, port) = await events.once(sock, "message")
        monkeypatch.setattr(stdlib.socket, "sendto", lambda _, __, to: answered.append(to))
        sock.send("answer", port, host)
        await until(lambda: answered)
    assert host == f"fe80::1%{index if WINDOWS else name}"
    assert answered[0][1:] == (5000, 0, index)


@pytest.mark.skipif(not WINDOWS, reason="about Windows")
@pytest.mark.parametrize("connected", [False, True])
async def test_windows_reset_is_a_refusal_and_only_for_a_connected_socket(connected, monkeypatch):
    def recvfrom(sock, size):
        monkeypatch.undo()
        raise ConnectionResetError(errno.ECONNRESET, "")

    heard = []
    async with pt.open_loop():
        peer, sock = sender(), sender()
        sock.on("error", lambda error: heard.append(type(error)))
        if connected:
            sock.connect(peer.address()[1])
        monkeypatch.setattr(stdlib.socket, "recvfrom", recvfrom)
        peer.send("hello", sock.address()[1])
        await until(lambda: stdlib.socket.recvfrom is not recvfrom)
    assert heard == [ConnectionRefusedError] * connected
