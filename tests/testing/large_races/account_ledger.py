"""A table of locks drops a key's lock when its holder leaves, even if it has just been handed on.

The next caller then makes a second lock for the key, and an update is lost. It needs three tasks
in turn: the second queues while the first holds, and the third reads before the second writes.
https://github.com/MCSManager/MCSManager/issues/2242
"""

from contextlib import asynccontextmanager

import trio

from .busy import busy_app, io

DEPOSITS = [("ann", 2), ("ann", 9), ("ann", 16), ("bob", 5), ("cat", 12)]


class Database:
    def __init__(self):
        self.rows = {"ann": 0, "bob": 0, "cat": 0}

    async def read(self, key):
        await io(1)
        return self.rows[key]

    async def write(self, key, value):
        await io(2)
        self.rows[key] = value


class Ledger:
    def __init__(self, database):
        self.database = database
        self.locks = {}
        self.receipts = []

    @asynccontextmanager
    async def locked(self, key):
        lock = self.locks.setdefault(key, trio.Lock())
        try:
            async with lock:
                yield
        finally:
            self.locks.pop(key, None)

    async def deposit(self, key, amount):
        async with self.locked(key):
            balance = await self.database.read(key)
            await self.database.write(key, balance + amount)
        self.receipts.append((key, amount))

    async def audit(self):
        for key in self.database.rows:
            paid = sum(amount for payer, amount in self.receipts if payer == key)
            balance = await self.database.read(key)
            assert balance == paid, f"{key} paid {paid} and has {balance}"


async def customer(ledger, key, card_check):
    await io(card_check)
    await ledger.deposit(key, 10)
    await io(4)


async def main(cls=Ledger):
    async with busy_app(13):
        ledger = cls(Database())
        await ledger.deposit("ann", 100)
        async with trio.open_nursery() as nursery:
            for key, card_check in DEPOSITS:
                nursery.start_soon(customer, ledger, key, card_check)
        await ledger.deposit("bob", 5)
        await ledger.audit()


async def broken():
    await main()


class MendedLedger(Ledger):
    @asynccontextmanager
    async def locked(self, key):
        lock, users = self.locks.get(key, (trio.Lock(), 0))
        self.locks[key] = lock, users + 1
        try:
            async with lock:
                yield
        finally:
            _, users = self.locks.pop(key)
            if users > 1:
                self.locks[key] = lock, users - 1


async def mended():
    await main(MendedLedger)
