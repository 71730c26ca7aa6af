"""What the tests of `net` share."""

import os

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


def open_descriptors():
    return len(os.listdir("/dev/fd"))
