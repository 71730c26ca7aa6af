"""A cancelled command puts its connection back in the pool while the reply is still to come.

The pool refuses a connection with unread data, but cannot see a reply that is on its way. It needs
a cancellation after the send, and an ordering: the next borrower comes before the reply does.
https://github.com/redis/redis-py/issues/2624
"""

import trio

from phasetrio.testing import cancel_anywhere

from .busy import busy_app, io

PREVIEW, CHECKOUT = 3, 20


class Connection:
    def __init__(self, nursery):
        self.nursery = nursery
        self.incoming, self.replies = trio.open_memory_channel(8)

    async def answer(self, key):
        await io(3)
        self.incoming.send_nowait(f"value of {key}")

    async def send(self, key):
        await io(1)
        self.nursery.start_soon(self.answer, key)

    def can_read(self):
        return self.replies.statistics().current_buffer_used > 0


class Cache:
    def __init__(self, nursery, metrics):
        self.nursery = nursery
        self.metrics = metrics
        self.idle = []

    def borrow(self):
        while self.idle:
            connection = self.idle.pop()
            if not connection.can_read():
                return connection
            self.metrics.bump("discarded")
        self.metrics.bump("connections")
        return Connection(self.nursery)

    async def get(self, key):
        connection = self.borrow()
        try:
            await connection.send(key)
            return await connection.replies.receive()
        finally:
            self.idle.append(connection)


async def show(cache, key, routing):
    await io(routing)
    value = await cache.get(key)
    assert value == f"value of {key}", f"asked for {key} and got the {value}"
    await io(2)


async def preview(cache):
    await io(PREVIEW)
    with cancel_anywhere():
        await show(cache, "preview", 0)


async def main(cls=Cache):
    async with busy_app(13) as app, trio.open_nursery() as network:
        cache = cls(network, app.metrics)
        await show(cache, "settings", 1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(preview, cache)
            nursery.start_soon(show, cache, "basket", CHECKOUT)
        await show(cache, "receipt", 4)


async def broken():
    await main()


class MendedCache(Cache):
    async def get(self, key):
        connection = self.borrow()
        await connection.send(key)
        value = await connection.replies.receive()
        self.idle.append(connection)
        return value


async def mended():
    await main(MendedCache)
