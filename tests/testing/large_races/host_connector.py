"""A connector wakes a waiter when a slot is free, and the waiter takes it without looking again.

A newcomer can get in first, so the limit is passed. It needs two timers, 1 ms apart, to expire
together, and an ordering: the newcomer arrives after the release and before the waiter resumes.
https://github.com/aio-libs/aiohttp/issues/4936
"""

from collections import deque

import trio

from .busy import busy_app, io

LOOKUP = 12


class Host:
    def __init__(self, limit):
        self.limit = limit
        self.active = []

    async def serve(self, path, ready):
        if len(self.active) == self.limit:
            raise ConnectionRefusedError(f"{path} came while serving {self.active}")
        self.active.append(path)
        await trio.sleep_until(ready)
        await io(3)
        self.active.remove(path)
        return f"200 {path}"


class Connector:
    def __init__(self, host, metrics):
        self.host = host
        self.metrics = metrics
        self.free = host.limit
        self.waiters = deque()

    async def wait_for_slot(self):
        waiter = trio.Event()
        self.waiters.append(waiter)
        self.metrics.bump("queued")
        await waiter.wait()

    async def acquire(self):
        if self.free <= 0:
            await self.wait_for_slot()
        self.free -= 1

    def release(self):
        self.free += 1
        if self.waiters:
            self.waiters.popleft().set()

    async def get(self, path, ready):
        await io(LOOKUP)
        await self.acquire()
        try:
            return await self.host.serve(path, ready)
        finally:
            self.release()
            self.metrics.bump("requests")


async def download(connector, path, start, ready):
    await trio.sleep_until(start)
    assert await connector.get(path, ready) == f"200 {path}"
    await io(2)


async def main(cls=Connector):
    async with busy_app(15) as app:
        connector = cls(Host(2), app.metrics)
        now = app.started
        await download(connector, "/index", now, now)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(download, connector, "/video", now + 0.1, now + 1.3)
            nursery.start_soon(download, connector, "/report", now + 0.2, now + 0.5)
            nursery.start_soon(download, connector, "/logo", now + 0.3, now + 0.7)
            nursery.start_soon(download, connector, "/style", now + 0.501, now + 0.8)
        await download(connector, "/done", now, now)
        assert connector.free == 2


async def broken():
    await main()


class MendedConnector(Connector):
    async def acquire(self):
        while self.free <= 0:
            await self.wait_for_slot()
        self.free -= 1


async def mended():
    await main(MendedConnector)
