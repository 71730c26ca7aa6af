"""What the workloads share, so that every runtime does the same work."""

from itertools import cycle, islice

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
