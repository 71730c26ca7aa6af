"""Simulated TCP: listening, connecting, and the two ends of a connection."""

from __future__ import annotations

import errno
import socket
from collections import deque
from functools import partial
from selectors import EVENT_READ
from typing import TYPE_CHECKING, Any

from ...._system.sockets import CONNECT_HAS_BEGUN, RESET_ON_CLOSE
from .direction import Direction, Signal
from .routing import ANY, LOOPBACK, error
from .sockets import Address, Socket, would_block

if TYPE_CHECKING:
    from collections.abc import Callable

    from .log import Packet
    from .routing import Boot


class TcpSocket(Socket):
    type = socket.SOCK_STREAM

    def __init__(self, boot: Boot) -> None:
        super().__init__(boot)
        self._is_connecting = False

        # Of a listener.
        self._backlog: int | None = None
        self._unaccepted: deque[TcpSocket] = deque()
        self._beyond_backlog: deque[Callable[[], None]] = deque()  # Call one to try it again.

        # Of a connection.
        self._outgoing: Direction | None = None
        self._incoming: Direction | None = None
        self._shut_reading = self._shut_writing = self._peer_has_shut = self._was_reset = False

    @property
    def _has_ended(self) -> bool:
        return self._was_reset or (self._shut_writing and self._peer_has_shut)

    def is_ready(self, event: int) -> bool:
        if self.boot.has_crashed:
            return event != EVENT_READ
        if self._backlog is not None:
            return event == EVENT_READ and bool(self._unaccepted)
        if self._incoming is None or self._outgoing is None:
            return not self._is_connecting
        if event == EVENT_READ:
            at_end = self._peer_has_shut or self._shut_reading or self._was_reset
            return at_end or self._incoming.has_bytes
        # As on Linux, a writer is not woken for every few bytes that are read.
        has_room = 3 * self._outgoing.unread <= 2 * self._capacity(self._outgoing)
        return has_room or self._shut_writing or self._was_reset

    # Listening

    def listen(self, backlog: int = 128) -> None:
        self.check_open()
        if self.remote is not None or self._is_connecting:
            raise error(errno.EINVAL)
        if not self.local[1]:
            self.bind((ANY, 0))
        self._check_port_is_free(*self.local)
        self._backlog = max(0, backlog)
        self._options[socket.SOL_SOCKET, socket.SO_ACCEPTCONN] = 1
        self._begin_receiving()

    def accept(self) -> tuple[TcpSocket, Address]:
        self.check_open()
        if self._backlog is None:
            raise error(errno.EINVAL)
        if not self._unaccepted or self.boot.has_crashed:
            raise would_block()
        accepted = self._unaccepted.popleft()
        while self._beyond_backlog and len(self._unaccepted) <= self._backlog:
            self._beyond_backlog.popleft()()
        assert accepted.remote is not None
        return accepted, accepted.remote

    def _stop_listening(self) -> None:
        self._backlog = None
        self._options[socket.SOL_SOCKET, socket.SO_ACCEPTCONN] = 0
        self._leave(self.boot.receiving)
        while self._unaccepted:
            self._unaccepted.popleft()._close(with_reset=True)
        self._retry_beyond_backlog()

    def _retry_beyond_backlog(self) -> None:
        while self._beyond_backlog:
            self._beyond_backlog.popleft()()

    # Connecting

    def connect(self, address: Address) -> None:
        self.check_open()
        if self._is_connecting:
            raise error(errno.EALREADY)
        if self.remote is not None or self._backlog is not None:
            raise error(errno.EISCONN)
        target, address, source = self._route(address)
        self._take_address((source, self.local[1] or self._free_port()))
        if self.boot.has_crashed:
            self.remote = address
            return
        self._is_connecting, self._error = True, 0
        packet = self.router.log.packet(self, target, address[1], "connect")
        self._send_attempt(packet, address)
        raise BlockingIOError(CONNECT_HAS_BEGUN, "the connection has yet to be made")

    def _send_attempt(self, packet: Packet, address: Address) -> None:
        due = self.router.timeline.now() + self.router.choices.low
        self.router.timeline.call_at(due, partial(self._attempt_arrived, packet, address))

    def _attempt_arrived(self, packet: Packet, address: Address) -> None:
        """Both ends learn of a connection at once."""
        if self.is_closed or self.boot.has_crashed:
            return
        if packet.is_cut_off:
            packet.note("held by the partition")
            self.router.when_healed(partial(self._send_attempt, packet, address))
            return
        listener = packet.target.boot.receiver(self.type, *address)
        if not isinstance(listener, TcpSocket) or listener._backlog is None:
            packet.note_end("refused", is_fault=packet.target.is_down)
            if packet.target.boot.receiver(self.type, LOOPBACK, address[1]) is not None:
                self.advice = f". That port of {packet.target.name!r} is bound only to {LOOPBACK}"
            self._error = errno.ECONNREFUSED
        elif len(listener._unaccepted) > listener._backlog:
            packet.note("held by a full backlog")
            listener._beyond_backlog.append(partial(self._attempt_arrived, packet, address))
            return
        else:
            packet.note_end("connected")
            listener._add_connection(self, address)
        self._is_connecting = False
        self.notify()

    def _add_connection(self, client: TcpSocket, address: Address) -> None:
        server = TcpSocket(self.boot)
        server._options = self._options | {(socket.SOL_SOCKET, socket.SO_ACCEPTCONN): 0}
        server._take_address(address)
        server.remote, client.remote = client.local, address
        client._outgoing = server._incoming = Direction(client, server)
        server._outgoing = client._incoming = Direction(server, client)
        self._unaccepted.append(server)
        self.notify()

    # A connection

    def getpeername(self) -> Address:
        address = super().getpeername()
        if self._has_ended and not self.boot.has_crashed:
            raise error(errno.ENOTCONN)
        return address

    def sendto(self, data: Any, address: Address | None) -> int:
        self.check_open()
        view = memoryview(data).cast("B")
        if self.boot.has_crashed:
            return len(view)
        self._raise_pending_error()
        if self._is_connecting:
            raise would_block()
        if self._outgoing is None or self._shut_writing or self._was_reset:
            raise error(errno.EPIPE)
        if not view:
            return 0
        if (room := self._capacity(self._outgoing) - self._outgoing.unread) <= 0:
            raise would_block()
        self._outgoing.send(bytes(view[:room]))
        return min(room, len(view))

    def _capacity(self, outgoing: Direction) -> int:
        size: int = self._option(socket.SO_SNDBUF) + outgoing.receiver._option(socket.SO_RCVBUF)
        return size

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, None]:
        self.check_open()
        if self.boot.has_crashed or self._is_connecting:
            raise would_block()
        if self._incoming is None:
            self._raise_pending_error()
            raise error(errno.ENOTCONN)
        if self._incoming.has_bytes or not size:
            return self._incoming.read(size, peek=bool(flags and flags & socket.MSG_PEEK)), None
        if not self._peer_has_shut:
            self._raise_pending_error()
            if not (self._shut_reading or self._was_reset):
                raise would_block()
        return b"", None

    def shutdown(self, how: int) -> None:
        self.check_open()
        if how not in (socket.SHUT_RD, socket.SHUT_WR, socket.SHUT_RDWR):
            raise error(errno.EINVAL)
        if self.boot.has_crashed:
            return
        if self._backlog is not None:
            if how != socket.SHUT_WR:
                self._stop_listening()
        elif self._outgoing is None or self._has_ended:
            raise error(errno.ENOTCONN)
        else:
            self._shut_reading |= how != socket.SHUT_WR
            if how != socket.SHUT_RD and not self._shut_writing:
                self._shut_writing = True
                self._outgoing.send(Signal.END)
        self.notify()

    def close(self) -> None:
        self._close(with_reset=self._option(socket.SO_LINGER) == RESET_ON_CLOSE)

    def _close(self, *, with_reset: bool) -> None:
        if self.is_closed:
            return
        super().close()
        if self._backlog is not None:
            self._stop_listening()
        if self._incoming is None or self._outgoing is None:
            return
        if not (self._has_ended or self.boot.has_crashed):
            if with_reset or self._incoming.has_bytes:
                self._outgoing.send(Signal.RESET)
            elif not self._shut_writing:
                self._outgoing.send(Signal.END)
        self._incoming.discard()

    def crashed(self) -> None:
        super().crashed()
        self._retry_beyond_backlog()
        if self._incoming is not None:
            self._incoming.discard()  # A peer that waits for room then writes, and is reset.
        self.notify()

    # What `Direction` calls

    @property
    def is_gone(self) -> bool:
        return self.is_closed or self.boot.has_crashed or self._was_reset

    def refuses_bytes(self) -> bool:
        """Bytes have arrived. If nobody will ever read them, this answers with a reset."""
        if not (self.is_gone or (self._shut_reading and self._shut_writing)):
            return False
        self.answer_with_reset()
        self.reset_arrived()
        return True

    def answer_with_reset(self) -> None:
        assert self._outgoing is not None
        self._outgoing.send(Signal.RESET)

    def end_arrived(self) -> None:
        if self.boot.has_crashed:
            self.answer_with_reset()
        elif not self.is_gone:
            self._peer_has_shut = True

    def reset_arrived(self) -> None:
        if not (self.is_gone or self._has_ended):
            self._error = errno.EPIPE if self._peer_has_shut else errno.ECONNRESET
            self._was_reset = True
