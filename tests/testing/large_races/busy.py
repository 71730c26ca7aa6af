"""The rest of an application: tasks that are correct in every order, and that all end."""

from collections import Counter, deque
from contextlib import asynccontextmanager

import trio


async def io(steps):
    """Stands for I/O that takes this many passes of the scheduler."""
    for _ in range(steps):
        await trio.lowlevel.checkpoint()


class Metrics:
    def __init__(self):
        self.counts = Counter()
        self.total = 0

    def bump(self, name):
        self.counts[name] += 1
        self.total += 1


class Service:
    def __init__(self, app, number):
        self.app = app
        self.name = f"{type(self).__name__.lower()}-{number}"
        self.pace = 2 + number % 3
        self.done = 0


class Crawler(Service):
    async def run(self):
        self.frontier = deque(["/"])
        while self.done < 12:
            page = self.frontier.popleft()
            await io(self.pace)
            self.frontier.extend([f"{page}a/", f"{page}b/"])
            self.done += 1
            self.app.jobs.append(page)
            self.app.metrics.bump("pages")


class Indexer(Service):
    async def run(self):
        self.index = {}
        for _ in range(12):
            await io(self.pace)
            if self.app.jobs:
                page = self.app.jobs.popleft()
                self.index[page] = len(page)
                self.app.log.append(f"{self.name} indexed {page}")


class Checksummer(Service):
    async def run(self):
        self.digest = 1
        for block in range(40):
            await io(1)
            self.digest = (self.digest * 31 + block) % 65521


class Heartbeat(Service):
    async def run(self):
        for beat in range(1, 4):
            await io(self.pace + 2)
            self.done += 1
            self.app.metrics.bump("beats")
            await trio.sleep_until(self.app.started + beat / 2)


class Shipper(Service):
    async def run(self):
        self.shipped = []
        for _ in range(3):
            for _ in range(3):
                await io(self.pace)
                batch = self.app.log[self.done :]
                self.done += len(batch)
                self.shipped.extend(batch)
            await trio.sleep(0.5)


class App:
    def __init__(self):
        self.metrics = Metrics()
        self.log = []
        self.jobs = deque()
        self.started = trio.current_time()


KINDS = [Crawler, Indexer, Checksummer, Heartbeat, Shipper]


@asynccontextmanager
async def busy_app(size):
    """Run `size` services beside the block, and wait for them at its end."""
    app = App()
    async with trio.open_nursery() as nursery:
        for number in range(size):
            service = KINDS[number % len(KINDS)](app, number)
            nursery.start_soon(service.run, name=service.name)
        yield app
