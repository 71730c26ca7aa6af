"""A lookup by name takes the read lock, and then calls a method that takes it again.

A writer that queues between the two waits for the reader, who waits for the writer: a deadlock.
It needs one ordering: the refresh, which is well behind by default, must land in that one step.
https://github.com/temporalio/temporal/pull/2076
"""

from contextlib import asynccontextmanager

import trio

from .busy import busy_app, io

LISTING = 24


class ReadWriteLock:
    """Writers go first, so that a stream of readers cannot starve them."""

    def __init__(self):
        self.readers = 0
        self.writers = 0
        self.turn = trio.Lock()
        self.changed = trio.lowlevel.ParkingLot()

    @asynccontextmanager
    async def read(self):
        await io(1)
        while self.writers:
            await self.changed.park()
        self.readers += 1
        try:
            yield
        finally:
            self.readers -= 1
            self.changed.unpark_all()

    @asynccontextmanager
    async def write(self):
        self.writers += 1
        try:
            async with self.turn:
                while self.readers:
                    await self.changed.park()
                yield
        finally:
            self.writers -= 1
            self.changed.unpark_all()


class Registry:
    def __init__(self):
        self.lock = ReadWriteLock()
        self.ids = {}
        self.entries = {}

    async def by_id(self, key):
        async with self.lock.read():
            return self.entries[key]

    async def by_name(self, name):
        async with self.lock.read():
            return await self.by_id(self.ids[name])

    async def refresh(self, names):
        await io(LISTING)
        async with self.lock.write():
            self.ids = {name: key for key, name in enumerate(names)}
            await io(1)
            self.entries = dict(enumerate(names))


async def route_task(registry, key):
    for _ in range(5):
        await io(4)
        assert await registry.by_id(key)


async def start_workflow(registry, name):
    await io(5)
    assert await registry.by_name(name) == name
    await io(6)


async def main(cls=Registry):
    registry = cls()
    await registry.refresh(["billing", "mail"])
    async with busy_app(12):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(route_task, registry, 0)
            nursery.start_soon(route_task, registry, 1)
            nursery.start_soon(start_workflow, registry, "mail")
            nursery.start_soon(registry.refresh, ["billing", "mail", "search"])
        await start_workflow(registry, "search")


async def broken():
    await main()


class MendedRegistry(Registry):
    async def by_name(self, name):
        async with self.lock.read():
            return self.entries[self.ids[name]]


async def mended():
    await main(MendedRegistry)
