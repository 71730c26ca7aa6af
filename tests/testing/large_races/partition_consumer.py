"""A consumer's prefetch checks that its batch is still wanted a step before it buffers the batch.

A seek in that step is undone, and old records are delivered after it. It needs one ordering: the
prefetch, well ahead by default, is late enough to pass its check just before the seek.
https://github.com/thomhurst/Dekaf/issues/1722
"""

from collections import deque

import trio

from .busy import busy_app, io

CHECKPOINT_LOAD = 22


class Broker:
    async def fetch(self, partition, offset):
        await io(4)
        return [(partition, offset), (partition, offset + 1)]


class Partition:
    def __init__(self, number):
        self.number = number
        self.position = 0
        self.epoch = 0
        self.buffer = deque()


class Consumer:
    def __init__(self, broker):
        self.broker = broker
        self.partitions = [Partition(number) for number in range(3)]
        self.memory = trio.Semaphore(16)

    async def fetch(self, partition):
        epoch = partition.epoch
        records = await self.broker.fetch(partition.number, partition.position)
        if epoch == partition.epoch:
            await self.store(partition, records)

    async def store(self, partition, records):
        async with self.memory:
            partition.buffer.extend(records)
            partition.position = records[-1][1] + 1

    async def prefetch(self, partition):
        for _ in range(2):
            await self.fetch(partition)

    def seek(self, partition, offset):
        partition.epoch += 1
        partition.position = offset
        partition.buffer.clear()

    async def take(self, partition):
        while not partition.buffer:
            await self.fetch(partition)
        return partition.buffer.popleft()[1]


async def restore(consumer, partition, offset):
    await io(CHECKPOINT_LOAD)
    consumer.seek(partition, offset)
    await io(2)


async def main(cls=Consumer):
    async with busy_app(16):
        consumer = cls(Broker())
        assert await consumer.take(consumer.partitions[0]) == 0
        async with trio.open_nursery() as nursery:
            for partition in consumer.partitions:
                nursery.start_soon(consumer.prefetch, partition)
            nursery.start_soon(restore, consumer, consumer.partitions[1], 50)
        offsets = [await consumer.take(partition) for partition in consumer.partitions]
        assert offsets == [1, 50, 0], f"read offsets {offsets}"


async def broken():
    await main()


class MendedConsumer(Consumer):
    async def store(self, partition, records):
        epoch = partition.epoch
        async with self.memory:
            if epoch == partition.epoch:
                partition.buffer.extend(records)
                partition.position = records[-1][1] + 1


async def mended():
    await main(MendedConsumer)
