"""An informer's relist looks for vanished objects in its store, but not among its queued events.

A short-lived pod then stays in the store for ever. It needs three orderings: the pod is made before
the watch drops, it is deleted between that and the relist, and the worker has not yet reached it.
https://github.com/kubernetes/kubernetes/pull/115620
"""

from collections import deque

import trio

from .busy import busy_app, io

JOB_START, JOB_LENGTH = 8, 2
WATCH_LENGTH, RECONNECT = 14, 3
HANDLER = 5


class ApiServer:
    def __init__(self):
        self.pods = set()
        self.watchers = []

    async def change(self, kind, name):
        await io(1)
        if kind == "added":
            self.pods.add(name)
        else:
            self.pods.remove(name)
        for watcher in self.watchers:
            watcher(kind, name)


class Informer:
    def __init__(self, server, metrics):
        self.server = server
        self.metrics = metrics
        self.queue = deque()
        self.store = set()
        self.wakeup = trio.lowlevel.ParkingLot()
        self.stopped = False

    def enqueue(self, kind, name):
        self.queue.append((kind, name))
        self.wakeup.unpark_all()

    def known(self):
        return set(self.store)

    def relist(self):
        for name in sorted(self.known() - self.server.pods):
            self.enqueue("deleted", name)
        for name in sorted(self.server.pods):
            self.enqueue("added", name)
        self.server.watchers.append(self.enqueue)

    async def reflect(self):
        await io(WATCH_LENGTH)
        self.server.watchers.remove(self.enqueue)
        await io(RECONNECT)
        self.relist()

    async def work(self):
        while self.queue or not self.stopped:
            if not self.queue:
                await self.wakeup.park()
                continue
            kind, name = self.queue.popleft()
            if kind == "added":
                self.store.add(name)
            else:
                self.store.discard(name)
            self.metrics.bump("events")
            await io(HANDLER)

    def stop(self):
        self.stopped = True
        self.wakeup.unpark_all()


async def run_job(server, name):
    await io(JOB_START)
    await server.change("added", name)
    await io(JOB_LENGTH)
    await server.change("deleted", name)


async def main(cls=Informer):
    server = ApiServer()
    async with busy_app(14) as app, trio.open_nursery() as workers:
        informer = cls(server, app.metrics)
        informer.relist()
        workers.start_soon(informer.work)
        await server.change("added", "web")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(informer.reflect)
            nursery.start_soon(run_job, server, "backup")
            nursery.start_soon(server.change, "added", "cache")
        await server.change("deleted", "web")
        informer.stop()
    assert informer.store == server.pods, f"the store has {sorted(informer.store)}"


async def broken():
    await main()


class MendedInformer(Informer):
    def known(self):
        return self.store | {name for _, name in self.queue}


async def mended():
    await main(MendedInformer)
