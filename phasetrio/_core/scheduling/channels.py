"""Jobs, and the memory channels that carry them to the drain."""

from __future__ import annotations

import math
from collections import deque
from typing import TYPE_CHECKING, Generic, TypeVar

import trio

if TYPE_CHECKING:
    from collections.abc import Callable


T = TypeVar("T")


class JobChannel(Generic[T]):
    """A memory channel that carries jobs a batch at a time.

    A send and a receive cost ten times an append, so a batch is sent with its
    first job, and later jobs join it until the drain is done.
    """

    __slots__ = ("batch", "receive", "received", "send", "sent")

    receive: Callable[[], deque[T]]

    def __init__(self) -> None:
        self.batch: deque[T] = deque()
        self.sent = False
        self.received: deque[T] | None = None
        self.send: Callable[[deque[T]], None] | None = None  # Until `open`.

    def open(self) -> Callable[[deque[T]], None]:
        """Left until the first job, since a loop that is there for a timer may have none."""
        ends: tuple[trio.MemorySendChannel[deque[T]], trio.MemoryReceiveChannel[deque[T]]]
        ends = trio.open_memory_channel(math.inf)
        if self.send is None:
            self.send, self.receive = ends[0].send_nowait, ends[1].receive_nowait
        return self.send
