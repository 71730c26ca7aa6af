"""A plain trio echo server, with a heartbeat and an idle timeout for each connection.

Run it with ``python heartbeat_server.py 8000``, and talk to it with ``nc localhost 8000``.
"""

import sys
from contextlib import suppress
from functools import partial

import trio

import phasetrio as pt


async def echo(stream, heartbeat=5.0, idle_timeout=30.0):
    sending = trio.Lock()

    async def send(data):
        async with sending:
            try:
                await stream.send_all(data)
            except trio.BrokenResourceError:
                nursery.cancel_scope.cancel()

    # However the block ends, both timers end with it.
    async with pt.open_nursery() as nursery:
        pt.set_interval(send, heartbeat, b"ping\n").unref()
        idle = pt.set_timeout(nursery.cancel_scope.cancel, idle_timeout).unref()
        with suppress(trio.BrokenResourceError):
            async for data in stream:
                idle.refresh()
                await send(data)


async def serve(port, task_status=trio.TASK_STATUS_IGNORED, **timings):
    await trio.serve_tcp(partial(echo, **timings), port, host="127.0.0.1", task_status=task_status)


if __name__ == "__main__":
    try:
        trio.run(serve, int(sys.argv[1]) if len(sys.argv) > 1 else 8000)
    except* KeyboardInterrupt:
        pass
