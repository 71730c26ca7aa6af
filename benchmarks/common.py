"""What the workloads share, so that every runtime does the same work."""

from itertools import cycle, islice

import trio

IN_FLIGHT = 1000
CONNECTIONS = 100
MESSAGE = b"x" * 32


class Tally:
    __slots__ = ("done",)

    def __init__(self):
        self.done = 0

    def add(self):
        self.done += 1


def delays(count):
    """1 to 20 milliseconds, round and round."""
    return islice(cycle([ms / 1000 for ms in range(1, 21)]), count)


def nothing():
    pass


async def serve_requests(request, count):
    """Await `request` that many times, CONNECTIONS at once."""
    tally = Tally()

    async def connection():
        for _ in range(count // CONNECTIONS):
            await request()
            tally.done += 1

    async with trio.open_nursery() as nursery:
        for _ in range(CONNECTIONS):
            nursery.start_soon(connection)
    return tally.done
