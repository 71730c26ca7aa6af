"""The trio memory channels that carry ticks and microtasks to the drain.

The obvious way is to send each job as a message. But a send and a receive cost about as much as
all the rest of a tick. So a message is a *batch*: a deque that is sent with its first job. Later
jobs join that batch, even while the drain is emptying it, until the drain is done::

    next_tick(a)    # Appends to the batch, and sends it.
    next_tick(b)    # Only appends.
    ...             # The drain receives the batch, runs a and b, and ends the batch.
    next_tick(c)    # Appends, and sends it again.

Code that queues a job uses `batch` and `send`. The drain reaches a job only through what
it has `received`.
"""

from __future__ import annotations

import math
from collections import deque
from typing import Any, Generic, TypeVar

import trio

T = TypeVar("T")

NO_JOBS: deque[Any] = deque(maxlen=0)


class JobChannel(Generic[T]):
    __slots__ = ("_ends", "batch", "received", "sent")

    def __init__(self) -> None:
        self.batch: deque[T] = deque()
        self.sent = False
        self.received: deque[T] = NO_JOBS
        # The channel is opened at the first job, since many loops never have one.
        self._ends: tuple[trio.MemorySendChannel[Any], trio.MemoryReceiveChannel[Any]] | None = None

    def send(self) -> None:
        self.sent = True
        if self._ends is None:
            self._ends = trio.open_memory_channel(math.inf)
        self._ends[0].send_nowait(self.batch)

    def receive(self) -> deque[T]:
        """The batch that is being drained. It is empty if none has been sent."""
        if self.sent and self.received is NO_JOBS:
            assert self._ends is not None
            self.received = self._ends[1].receive_nowait()
        return self.received

    def end_batch(self) -> bool:
        """Have the next job send a new message. False if a finalizer has just added a job."""
        if self.batch:
            return False
        self.sent, self.received = False, NO_JOBS
        return True
