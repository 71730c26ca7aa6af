"""Simulated UDP. Each datagram has a delay of its own, so they may overtake each other."""

from __future__ import annotations

import errno
import socket
from collections import deque
from functools import partial
from selectors import EVENT_READ
from typing import TYPE_CHECKING, Any

from .routing import ANY, error
from .sockets import Address, Socket, would_block

if TYPE_CHECKING:
    from .log import Packet
    from .routing import Boot

_LARGEST = 65_507
_OVERHEAD = 64  # Bytes that each datagram takes in a buffer, so that empty ones fill it too.


class UdpSocket(Socket):
    type = socket.SOCK_DGRAM

    def __init__(self, boot: Boot) -> None:
        super().__init__(boot)
        self._received: deque[tuple[bytes, Address]] = deque()
        self._buffered = 0

    def is_ready(self, event: int) -> bool:
        return event != EVENT_READ or bool(self._received or self._error)

    def bind(self, address: Address) -> None:
        super().bind(address)
        self._begin_receiving()

    def connect(self, address: Address) -> None:
        self.check_open()
        _, self.remote, source = self._route(address)
        if not self.local[1]:
            self.bind((ANY, 0))
        self.local = source, self.local[1]

    def shutdown(self, how: int) -> None:
        raise error(errno.EOPNOTSUPP, "a simulated UDP socket cannot be shut down, only closed")

    def crashed(self) -> None:
        super().crashed()
        self._received.clear()

    def sendto(self, data: Any, address: Address | None) -> int:
        self.check_open()
        data = bytes(memoryview(data))
        if not self.local[1]:
            self.bind((ANY, 0))
        if (address := address or self.remote) is None:
            raise error(errno.EDESTADDRREQ)
        target, address, source = self._route(address)
        if not address[1]:
            raise error(errno.EINVAL)
        if len(data) > _LARGEST:
            raise error(errno.EMSGSIZE)
        self._raise_pending_error()
        if not self.boot.has_crashed:
            packet = self.router.log.packet(self, target, address[1], data)
            self._send(packet, data, (source, self.local[1]), address)
        return len(data)

    def _send(self, packet: Packet, data: bytes, source: Address, address: Address) -> None:
        if packet.is_cut_off:
            packet.note_end("dropped by the partition", is_fault=True)
            return
        choices = self.router.choices.about(packet)
        if not (copies := choices.copies()):
            packet.note_end("lost", is_fault=True)
            return
        delays = [choices.delay()]
        if copies > 1:
            packet.note("repeated")
            delays.append(choices.delay_of_rest("the copy"))
        arrive = partial(self._arrive, packet, data, source, address)
        for delay in delays:
            self.router.timeline.call_at(self.router.timeline.now() + delay, arrive)

    def _arrive(self, packet: Packet, data: bytes, source: Address, address: Address) -> None:
        packet.mattered()
        receiver = packet.target.boot.receiver(self.type, *address, source)
        if packet.is_cut_off:
            packet.note_end("dropped by the partition", is_fault=True)
        elif not isinstance(receiver, UdpSocket):
            packet.note_end("refused", is_fault=packet.target.is_down)
            if self.remote == address:
                due = self.router.timeline.now() + self.router.choices.low
                self.router.timeline.call_at(due, self._refusal_arrived)
        elif receiver._buffered >= receiver._option(socket.SO_RCVBUF):
            packet.note_end("dropped by a full buffer", is_fault=True)
        else:
            packet.note_end("arrived")
            receiver._received.append((data, source))
            receiver._buffered += len(data) + _OVERHEAD
            receiver.notify()

    def _refusal_arrived(self) -> None:
        if not self.boot.has_crashed:
            self._error = errno.ECONNREFUSED
            self.notify()

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, Address]:
        self.check_open()
        self._raise_pending_error()
        if not self._received:
            raise would_block()
        data, source = self._received[0]
        if not flags & socket.MSG_PEEK:
            self._received.popleft()
            self._buffered -= len(data) + _OVERHEAD
        return data[:size], source
