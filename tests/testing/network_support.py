"""Small servers and clients for the tests of the simulated network."""

from contextlib import suppress
from functools import partial

import trio


async def echo(stream):
    with suppress(trio.BrokenResourceError):
        async for data in stream:
            await stream.send_all(data)


async def serve(host, handler=echo, port=80, /, **options):
    return await host.start(partial(trio.serve_tcp, handler, port, **options))


async def on(host, async_fn, *args):
    """The result of a call that is made on `host`."""

    async def call(task_status):
        task_status.started(await async_fn(*args))

    return await host.start(call)


async def ask(name, request=b"x", port=80):
    async with await trio.open_tcp_stream(name, port) as stream:
        await stream.send_all(request)
        await stream.send_eof()
        return b"".join([chunk async for chunk in stream])


async def udp_socket(port=0):
    sock = trio.socket.socket(type=trio.socket.SOCK_DGRAM)
    await sock.bind(("0.0.0.0", port))
    return sock


async def is_silent(async_fn, *args):
    with trio.move_on_after(100) as scope:
        await async_fn(*args)
    return scope.cancelled_caught
