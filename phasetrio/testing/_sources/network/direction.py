"""One direction of a simulated TCP connection: what is on its way, and what waits to be read.

All of it goes through one queue, so nothing overtakes, whatever delays are chosen.
"""

from __future__ import annotations

import enum
import math
from collections import deque
from functools import partial
from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from collections.abc import Callable

    from .log import Packet
    from .tcp import TcpSocket


class Signal(enum.Enum):
    END = "the end of the stream"
    RESET = "a reset"


@attrs.define
class _Piece:
    packet: Packet
    content: bytes | Signal
    due: float
    is_last: bool  # Of its packet.


@attrs.define
class _Arrived:
    """The pieces of a split write may arrive at one instant, and must still be separate reads.

    So a read at the time `ends_read_at` stops after this piece. A later read gets them all.
    """

    data: memoryview
    ends_read_at: float | None


class Direction:
    """`unread` counts the bytes that have been sent and not yet read, wherever they are."""

    def __init__(self, sender: TcpSocket, receiver: TcpSocket) -> None:
        self.receiver = receiver
        self.unread = 0
        self._sender = sender
        self._router = sender.router
        self._now = sender.router.timeline.now
        self._on_the_way: deque[_Piece] = deque()
        self._arrived: deque[_Arrived] = deque()
        self._last_due = -math.inf
        self._has_sent_reset = False

    def send(self, content: bytes | Signal) -> None:
        if isinstance(content, bytes):
            # Even if it goes nowhere. A writer that never blocked would keep time from passing.
            self.unread += len(content)
        if self._has_sent_reset or self._router.is_closing:
            return
        packet = self._router.log.packet(
            self._sender,
            self.receiver.boot.machine,
            self.receiver.local[1],
            content.value if isinstance(content, Signal) else content,
        )
        choices = self._router.choices.about(packet)
        if content is not Signal.RESET and choices.is_reset():
            packet.note("replaced by a reset")
            content = Signal.RESET
            self.receiver.answer_with_reset()
        self._has_sent_reset = content is Signal.RESET
        if isinstance(content, Signal):
            self._queue(_Piece(packet, content, self._due(choices.delay), is_last=True))
            return
        first, *rest = choices.pieces(content)
        self._queue(_Piece(packet, first, self._due(choices.delay), is_last=not rest))
        if rest:
            due = self._due(partial(choices.delay_of_rest, "the rest"))
            for number, piece in enumerate(rest, 1):
                self._queue(_Piece(packet, piece, due, is_last=number == len(rest)))

    def _due(self, choose_delay: Callable[[], float]) -> float:
        """Behind a piece that is as late as can be, there is nothing to choose."""
        now = self._now()
        if self._last_due >= now + self._router.choices.high:
            return self._last_due
        return max(self._last_due, now + choose_delay())

    def _queue(self, piece: _Piece) -> None:
        if piece.due > self._last_due or not self._on_the_way:
            self._router.timeline.call_at(piece.due, self._deliver)
        self._last_due = piece.due
        self._on_the_way.append(piece)

    def _deliver(self) -> None:
        now, pieces = self._now(), self._on_the_way
        while pieces and pieces[0].due <= now:
            if (packet := pieces[0].packet).is_cut_off:
                packet.mattered()
                packet.note("held by the partition")
                self._router.when_healed(self._send_again)
                break
            self._arrive(pieces.popleft(), now)
        self.receiver.notify()

    def _send_again(self) -> None:
        """The first piece sets out afresh, and the others wait behind it."""
        first = self._on_the_way[0]
        first.due = self._now() + self._router.choices.about(first.packet).delay()
        self._last_due = max(self._last_due, first.due)
        self._router.timeline.call_at(first.due, self._deliver)

    def _arrive(self, piece: _Piece, now: float) -> None:
        receiver, packet = self.receiver, piece.packet
        has_crashed = receiver.boot.has_crashed
        if isinstance(piece.content, bytes) or has_crashed or not receiver.is_gone:
            packet.mattered()
        if piece.is_last:
            words = "lost in the crash" if has_crashed else "arrived"
            packet.note_end(words, is_fault=has_crashed)
        if piece.content is Signal.END:
            receiver.end_arrived()
        elif piece.content is Signal.RESET:
            receiver.reset_arrived()
        elif receiver.refuses_bytes():
            self._free(len(piece.content))
        else:
            ends_read_at = None if piece.is_last else now
            self._arrived.append(_Arrived(memoryview(piece.content), ends_read_at))

    @property
    def has_bytes(self) -> bool:
        return bool(self._arrived)

    def read(self, size: int, *, peek: bool) -> bytes:
        now, parts = self._now(), []
        for each in self._arrived:
            parts.append(each.data[:size])
            size -= len(parts[-1])
            if not size or each.ends_read_at == now:
                break
        data = b"".join(parts)
        if not peek:
            for part in parts:
                first = self._arrived[0]
                first.data = first.data[len(part) :]
                if not first.data:
                    self._arrived.popleft()
            self._free(len(data))
        return data

    def discard(self) -> None:
        """Nobody will read what has arrived."""
        self._free(sum(len(each.data) for each in self._arrived))
        self._arrived.clear()

    def _free(self, size: int) -> None:
        self.unread -= size
        self._sender.notify()
