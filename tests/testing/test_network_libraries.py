"""Published libraries, and our own `net` and `dgram`, run on the simulated network unchanged."""

import errno
import socket
import ssl
import sys
from functools import partial

import anyio
import httpx
import hypercorn.trio
import pytest
import trio
import trio_websocket
import trustme
from anyio.abc import SocketAttribute
from network_support import ask, is_silent, on, serve
from sizes import size

import phasetrio as pt
from phasetrio.testing import explore, open_network

binds_any_loopback = pytest.mark.skipif(
    sys.platform == "darwin", reason="a real socket there can bind only 127.0.0.1"
)


def check(main, clock, runs=10):
    """It passes in plain trio, and with the explorer's delays and splits."""
    trio.run(main, clock=clock)
    found = explore(main, max_runs=size(runs, stress=10 * runs), patch_time=True)
    assert not found.failures, found.failures[0].details
    assert "socket" not in str(found)
    return found


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


def trusting(authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority.configure_trust(context)
    return context


def serving_as(name, authority):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    return context


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        await send({"type": "lifespan.startup.complete"})
        await trio.sleep_forever()
    body, message = b"", {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        body += message.get("body", b"")
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": scope["server"][0].encode() + body})


def hypercorn_on(bind, **options):
    config = hypercorn.Config.from_mapping(bind=bind, errorlog=None, **options)
    return partial(hypercorn.trio.serve, app, config)


@binds_any_loopback
@pytest.mark.parametrize("scheme", ["http", "https"])
@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_hypercorn_and_httpx(scheme, version, authority, tmp_path, clock, free_tcp_port):
    authority.issue_cert("a", "b").private_key_and_cert_chain_pem.write_to_path(tmp_path / "pem")
    files = dict.fromkeys(["certfile", "keyfile"], str(tmp_path / "pem"))
    protocols = {"http1": version == "HTTP/1.1", "http2": version == "HTTP/2"}
    body = bytes(100_000)

    async def main():
        async with open_network() as network:
            hosts = network.host("a"), network.host("b")
            for host in hosts:
                bind = f"{host.address}:{free_tcp_port}"
                urls = await host.start(hypercorn_on(bind, **files if scheme == "https" else {}))
                assert urls == [f"{scheme}://{bind}"]
            client = httpx.AsyncClient(verify=trusting(authority), trust_env=False, **protocols)
            async with client:
                for host in hosts * 2:
                    url = f"{scheme}://{host.name}:{free_tcp_port}"
                    response = await client.post(url, content=body)
                    assert response.http_version == version
                    assert response.content == host.address.encode() + body

    check(main, clock)


async def test_hypercorn_releases_the_real_port_and_restarts(autojump_clock, authority):
    client = httpx.AsyncClient(verify=trusting(authority), trust_env=False)
    async with open_network() as network, client:
        web = network.host("web")
        port = httpx.URL(*await web.start(hypercorn_on("0.0.0.0:0"))).port
        with socket.socket() as real:
            real.bind(("127.0.0.1", port))
        assert (await client.get(f"http://web:{port}")).is_success
        web.crash()
        for expected in httpx.ReadError, httpx.ConnectError:
            with pytest.raises(expected):
                await client.get(f"http://web:{port}")
        await web.start(hypercorn_on(f"0.0.0.0:{port}"))
        assert (await client.get(f"http://web:{port}")).is_success


def test_trio_websocket(clock):
    async def handler(request):
        connection = await request.accept()
        await connection.send_message((await connection.get_message()).upper())

    async def main():
        async with open_network() as network:
            await network.host("chat").start(
                trio_websocket.serve_websocket, handler, None, 80, None
            )
            async with trio_websocket.open_websocket_url("ws://chat/") as connection:
                await connection.send_message("hello")
                assert await connection.get_message() == "HELLO"

    check(main, clock, 30)


@pytest.mark.parametrize(
    "local_host", [None, "0.0.0.0", pytest.param("db", marks=binds_any_loopback)]
)
def test_anyios_tcp(local_host, clock):
    async def handler(stream):
        async with stream:
            await stream.send(stream.extra(SocketAttribute.remote_address)[0].encode())

    async def server(task_status):
        async with await anyio.create_tcp_listener(local_host=local_host) as listener:
            task_status.started(listener.extra(SocketAttribute.local_port))
            await listener.serve(handler)

    async def main():
        async with open_network() as network:
            port = await network.host("db").start(server)
            async with await anyio.connect_tcp("db", port) as stream:
                assert stream.extra(SocketAttribute.remote_port) == port
                reply = b"".join([chunk async for chunk in stream])
            assert reply.decode() == network.host("main").address

    check(main, clock, 30)


async def test_anyios_udp(autojump_clock):
    async with open_network() as network:
        create = partial(anyio.create_udp_socket, local_host="db", local_port=53)
        server = await on(network.host("db"), create)
        async with server, await anyio.create_connected_udp_socket("db", 53) as client:
            await client.send(b"question")
            data, address = await server.receive()
            await server.sendto(data.upper(), *address)
            assert await client.receive() == b"QUESTION"


@pytest.mark.parametrize("has_tls", [False, True])
def test_net(has_tls, authority, clock):
    message = bytes(range(256)) * 10_000  # More than the buffers hold.
    contexts = (serving_as("db", authority), trusting(authority)) if has_tls else (None, None)

    async def server(task_status):
        async with pt.open_scope():
            listener = pt.net.create_server(lambda each: each.pipe(each), ssl_context=contexts[0])
            listener.listen(80, "db", task_status.started)

    async def main():
        async with open_network() as network:
            await network.host("db").start(server)
            async with pt.open_scope():
                client = pt.net.connect(80, "db", ssl_context=contexts[1]).end(message)
                assert b"".join([chunk async for chunk in client]) == message
                assert client.remote_address == network.host("db").address

    check(main, clock, 5)


async def test_net_and_trio_are_peers_and_errors_name_their_cause(autojump_clock):
    async with open_network() as network, pt.open_scope():
        await serve(network.host("db"))
        assert [chunk async for chunk in pt.net.connect(80, "db").end(b"hi")] == [b"hi"]
        with pytest.raises(ConnectionRefusedError, match="connect to db:81"):
            await pt.events.once(pt.net.connect(81, "db"), "connect")
        with pytest.raises(socket.gaierror, match="no host 'bd'"):
            await pt.events.once(pt.net.connect(80, "bd"), "connect")
        client = pt.net.connect(80, "db")
        await pt.events.once(client, "connect")
        network.host("db").crash()
        client.write(b"x")
        [error] = await pt.events.once(client, "error")
        assert error.errno == errno.ECONNRESET


async def test_dgram(autojump_clock):
    async def server():
        async with pt.open_scope():
            sock = pt.dgram.create_socket("udp4").bind(53, "0.0.0.0")
            sock.on("message", lambda data, peer: sock.send(data.upper(), peer[1], peer[0]))

    async with open_network() as network, pt.open_scope():
        network.host("dns").start_soon(server)
        await trio.sleep(1)
        client = pt.dgram.create_socket("udp4")
        client.send(b"question", 53, "dns")
        reply = await pt.events.once(client, "message")
        assert tuple(reply) == (b"QUESTION", (network.host("dns").address, 53))
        client.close()


@pytest.mark.phasetrio
async def test_a_crash_ends_a_hosts_timers_and_servers(shuffled):
    ticks = []

    async def node():
        pt.set_interval(lambda: ticks.append(trio.current_time()), 1)
        pt.net.create_server(lambda each: each.pipe(each)).listen(80, "0.0.0.0")

    async with open_network() as network:
        db = network.host("db")
        db.start_soon(node)
        await trio.sleep(1)
        stream = await trio.open_tcp_stream("db", 80)
        await trio.sleep(1.5)
        db.crash()
        assert await is_silent(stream.receive_some)
        assert len(ticks) == 2
        db.start_soon(node)
        await trio.sleep(1)
        assert await ask("db") == b"x"


async def test_a_hosts_timers_outlive_the_loop_of_the_host_that_started_it(autojump_clock):
    ticks = []

    async def second():
        pt.set_interval(ticks.append, 1, None)

    async def first():
        async with pt.open_loop():
            network.host("b").start_soon(second)
            await trio.sleep_forever()

    async with open_network() as network:
        network.host("a").start_soon(first)
        await trio.sleep(1.5)
        network.host("a").crash()
        await trio.sleep(3)
    assert len(ticks) == 4


async def test_leaving_ends_a_shielded_read_of_anyios_quietly(autojump_clock):
    async def client():
        stream = await anyio.connect_tcp("db", 80)
        with anyio.CancelScope(shield=True):
            await stream.receive()

    async with open_network() as network:
        await serve(network.host("db"))
        network.host("web").start_soon(client)
        await trio.sleep(1)
    assert trio.current_time() == 1


async def test_leaving_closes_the_blocks_own_servers(autojump_clock):
    async with pt.open_scope():
        async with open_network():
            server = pt.net.create_server().listen(80)
            await pt.events.once(server, "listening")
        assert not server.listening
