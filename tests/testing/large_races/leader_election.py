"""An observer that finds no leader watches for one, and believes the newest key of the first batch.

The oldest key is the leader's. It needs the choice of two candidates that are near each other, and
two orderings: the observer reads before both stand, and its watch answers only after both have.
https://github.com/etcd-io/etcd/issues/18163
"""

import trio

from phasetrio.testing import choose

from .busy import busy_app, io

DISTANCES = {"oslo": 10, "rome": 26, "lima": 90, "pune": 170}


class Store:
    def __init__(self):
        self.keys = []
        self.changed = trio.lowlevel.ParkingLot()

    async def put(self, name):
        await io(1)
        self.keys.append(name)
        self.changed.unpark_all()
        return len(self.keys)

    async def oldest(self):
        await io(2)
        return (self.keys[0] if self.keys else None), len(self.keys)

    async def watch(self, revision):
        while len(self.keys) <= revision:
            await self.changed.park()
        return self.keys[revision:]


class Candidate:
    def __init__(self, store, name):
        self.store = store
        self.name = name
        self.leading = False

    async def campaign(self):
        await io(DISTANCES[self.name])
        self.leading = await self.store.put(self.name) == 1
        await io(3)


class Router:
    def __init__(self, store):
        self.store = store
        self.leader = None
        self.sent = []

    async def observe(self):
        self.leader, revision = await self.store.oldest()
        if self.leader is None:
            for name in await self.store.watch(revision):
                self.leader = name

    async def forward(self, writes):
        await self.observe()
        for write in writes:
            await io(2)
            self.sent.append((self.leader, write))


async def main(cls=Router):
    async with busy_app(12):
        store = Store()
        names = ["oslo", choose(["lima", "pune", "rome"])]
        candidates = {name: Candidate(store, name) for name in names}
        early, late = cls(store), cls(store)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(early.forward, ["a", "b", "c"])
            for candidate in candidates.values():
                nursery.start_soon(candidate.campaign)
        await late.forward(["d", "e"])
        for name, write in early.sent + late.sent:
            assert candidates[name].leading, f"write {write} went to {name}, a follower"


async def broken():
    await main()


class MendedRouter(Router):
    async def observe(self):
        self.leader, revision = await self.store.oldest()
        if self.leader is None:
            self.leader = (await self.store.watch(revision))[0]


async def mended():
    await main(MendedRouter)
