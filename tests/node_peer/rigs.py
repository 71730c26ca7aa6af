"""What the tests of sockets and children share."""

import functools
import socket
import ssl

import trustme

from phasetrio import events, net, timers


async def listening(on_connection=None, **options):
    """An unref'd server on a free port."""
    server = net.create_server(on_connection, **options).listen(0).unref()
    await events.once(server, "listening")
    return server


async def connected_pair(**options):
    """``(client, accepted)``, whose server has been closed."""
    server = await listening(**options)
    client = net.connect(server.address()[1])
    connection = events.once(server, "connection")
    await events.once(client, "connect")
    (accepted,) = await connection
    server.close()
    return client, accepted


async def read_all(socket):
    return b"".join([chunk async for chunk in socket])


async def until(condition):
    while not condition():
        await timers.immediate()


@functools.cache
def authority():
    return trustme.CA()


@functools.cache
def certificate():
    return authority().issue_cert("127.0.0.1", "localhost", "service.test")


def server_context():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    certificate().configure_cert(context)
    return context


def client_context():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authority().configure_trust(context)
    return context


async def tls_pair(client_side=None, **options):
    """``(client, accepted)``, after the handshake."""
    server = await listening(**{"ssl_context": server_context(), **options})
    client = net.connect(server.address()[1], ssl_context=client_side or client_context())
    (accepted,) = await events.once(server, "connection")
    server.close()
    return client, accepted


def record(emitter, *names):
    """A list that gets the name of each event that comes."""
    heard = []
    for name in names:
        emitter.on(name, lambda *_, name=name: heard.append(name))
    return heard


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True
