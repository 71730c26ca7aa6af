"""A pool's waiter that is cancelled just after it was woken does not pass the wake-up on.

Whoever is behind it then waits for ever beside a free slot. It needs a cancellation in that step,
and two orderings: the holder is slow, so that two queue up, and the later of those gets in first.
https://github.com/aio-libs/aiohttp/issues/9670
"""

from collections import deque

import trio

from phasetrio.testing import cancel_anywhere

from .busy import busy_app, io

REPORT, ORDER, SUGGESTION = 4, 7, 9


class Pool:
    def __init__(self, size):
        self.idle = [f"connection-{number}" for number in range(size)]
        self.waiters = deque()
        self.trace = []

    async def emit(self, event):
        await io(1)
        self.trace.append(event)

    async def queue_up(self):
        waiter = trio.Event()
        self.waiters.append(waiter)
        try:
            await waiter.wait()
            await self.emit("left the queue")
        except trio.Cancelled:
            self.abandon(waiter)
            raise

    def abandon(self, waiter):
        if waiter in self.waiters:
            self.waiters.remove(waiter)

    def wake_next(self):
        if self.waiters:
            self.waiters.popleft().set()

    async def query(self, text, rows):
        while not self.idle:
            await self.queue_up()
        connection = self.idle.pop()
        try:
            await io(rows)
            return f"result of {text}"
        finally:
            self.idle.append(connection)
            self.wake_next()


class Shop:
    def __init__(self, pool):
        self.pool = pool
        self.served = []

    async def handle(self, name, parsing, rows):
        await io(parsing)
        assert await self.pool.query(name, rows) == f"result of {name}"
        self.served.append(name)

    async def suggest(self):
        await io(SUGGESTION)
        with cancel_anywhere():
            await self.handle("suggestion", 0, 2)


async def main(cls=Pool):
    async with busy_app(12):
        shop = Shop(cls(1))
        await shop.handle("login", 1, 3)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(shop.handle, "report", 1, REPORT)
            nursery.start_soon(shop.handle, "order", ORDER, 3)
            nursery.start_soon(shop.suggest)
        await shop.handle("logout", 1, 3)
        assert {"report", "order"} <= set(shop.served)


async def broken():
    await main()


class MendedPool(Pool):
    def abandon(self, waiter):
        super().abandon(waiter)
        if waiter.is_set():
            self.wake_next()


async def mended():
    await main(MendedPool)
