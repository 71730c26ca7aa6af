"""What simulated TCP and UDP sockets share: addresses, options and closing.

These stand in for the standard library's sockets, set not to block. Their results and error codes
are Linux's, on every system.
"""

from __future__ import annotations

import errno
import operator
import socket
import struct
from itertools import count
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

import trio

from ...._simulation import FIRST_SIMULATED_FILENO, SimulatedSocket
from ...._system.sockets import CONNECTIONS_HOLD_THEIR_PORT, REUSE_PORT
from .routing import ANY, LOOPBACK, error, is_loopback

if TYPE_CHECKING:
    from .routing import Boot, Machine

Address: TypeAlias = tuple[str, int]

NETWORK_HAS_CLOSED = "this socket belongs to a simulated network whose block has ended"

# A listener that is taken over keeps the port that the real system picked for it. Systems pick
# from 32768 up, so we start well below that.
_FREE_PORTS = range(20_001, 65_536)

_BUFFER_SIZE = 512 * 1024
_SMALLEST_BUFFER = 2048
_BUFFERS = (socket.SOL_SOCKET, socket.SO_SNDBUF), (socket.SOL_SOCKET, socket.SO_RCVBUF)

_FILENOS = count(FIRST_SIMULATED_FILENO)


def would_block() -> BlockingIOError:
    return BlockingIOError(errno.EWOULDBLOCK, "the socket is not ready")


class Socket(SimulatedSocket):
    type: ClassVar[socket.SocketKind]
    family = socket.AF_INET

    def __init__(self, boot: Boot) -> None:
        self.boot = boot
        self.router = boot.machine.router
        self.proto = 0
        self.watchers = {}
        self.local: Address = ANY, 0
        self.remote: Address | None = None
        self.is_closed = False
        self.advice = ""  # For the message of a connection that was refused.
        self._options: dict[tuple[int, int], int | bytes] = dict.fromkeys(_BUFFERS, _BUFFER_SIZE)
        self._error = 0  # For the next call, as with `SO_ERROR`.
        self._fileno = next(_FILENOS)
        boot.sockets[self] = self.router.sockets[self] = None

    def __repr__(self) -> str:
        peer = f", raddr={self.remote}" if self.remote else ""
        state = "closed " * self.is_closed
        return f"<{state}simulated {self.type.name} on {self.boot.name}, laddr={self.local}{peer}>"

    # The standard library's methods

    def fileno(self) -> int:
        return -1 if self.is_closed else self._fileno

    def setblocking(self, flag: bool) -> None:
        if flag:
            raise error(errno.EOPNOTSUPP, "a simulated socket cannot block")

    def getsockname(self) -> Address:
        self._check_not_closed()
        return self.local

    def getpeername(self) -> Address:
        self._check_not_closed()
        if self.remote is None:
            raise error(errno.ENOTCONN)
        return self.remote

    def setsockopt(self, level: int, option: int, value: Any, length: int | None = None) -> None:
        """Most options change nothing here, and are only remembered."""
        self._check_not_closed()
        if value is None:
            value = bytes(length or 0)
        value = int(value) if isinstance(value, int) else bytes(memoryview(value))
        if isinstance(value, bytes) and len(value) == 4 and option != socket.SO_LINGER:
            [value] = struct.unpack("i", value)
        if (level, option) in _BUFFERS:
            value = max(_SMALLEST_BUFFER, operator.index(value))
        self._options[level, option] = value

    def getsockopt(self, level: int, option: int, length: int | None = None) -> Any:
        self._check_not_closed()
        value = self._options.get((level, option), 0)
        if (level, option) == (socket.SOL_SOCKET, socket.SO_ERROR):
            value, self._error = self._error, 0
        elif (level, option) == (socket.SOL_SOCKET, socket.SO_TYPE):
            value = self.type
        packed = struct.pack("i", value) if isinstance(value, int) else value
        return packed[:length] if length else struct.unpack("i", packed[:4].ljust(4, b"\0"))[0]

    def bind(self, address: Address) -> None:
        self.check_open()
        ip, port = _checked(address)
        machine = self.boot.machine
        if ip not in (ANY, machine.address) and not is_loopback(ip):
            why = f"the address of the simulated host {machine.name!r} is {machine.address}"
            raise error(errno.EADDRNOTAVAIL, f"{why}, not {ip}")
        if self.local[1]:
            raise error(errno.EINVAL)
        self._check_port_is_free(ip, port)
        self._take_address((ip, port or self._free_port()))

    def close(self) -> None:
        if self.is_closed:
            return
        self.is_closed = True
        del self.boot.sockets[self], self.router.sockets[self]
        for table in self.boot.bound, self.boot.receiving:
            self._leave(table)
        self.wake_watchers()

    def send(self, data: Any, flags: int = 0) -> int:
        return self.sendto(data, None)

    def sendmsg(self, buffers: Any) -> int:
        return self.send(b"".join(buffers))

    def recv(self, size: int, flags: int = 0) -> bytes:
        return self.recvfrom(size, flags)[0]

    def sendto(self, data: Any, address: Address | None) -> int:
        raise NotImplementedError

    def recvfrom(self, size: int, flags: int = 0) -> tuple[bytes, Address | None]:
        raise NotImplementedError

    def connect(self, address: Address) -> None:
        raise NotImplementedError

    def shutdown(self, how: int) -> None:
        raise NotImplementedError

    def listen(self, backlog: int = 128) -> None:
        raise error(errno.EOPNOTSUPP)

    def accept(self) -> tuple[Socket, Address]:
        raise error(errno.EOPNOTSUPP)

    # For the rest of the network

    def check_open(self) -> None:
        self._check_not_closed()
        if self.router.is_closed:
            raise trio.ClosedResourceError(NETWORK_HAS_CLOSED)

    def crashed(self) -> None:
        """Its host has. From now on it hears nothing, and what it sends goes nowhere."""
        self._error = 0

    def wake_watchers(self) -> None:
        for watcher in list(self.watchers.values()):
            watcher()

    # For subclasses

    def _check_not_closed(self) -> None:
        if self.is_closed:
            raise error(errno.EBADF)

    def notify(self) -> None:
        for event, watcher in list(self.watchers.items()):
            if self.is_ready(event):
                watcher()

    def _raise_pending_error(self) -> None:
        if code := self._error:
            self._error = 0
            raise error(code)

    def _option(self, option: int | None) -> Any:
        return option is not None and self._options.get((socket.SOL_SOCKET, option), 0)

    def _route(self, address: Address) -> tuple[Machine, Address, str]:
        """The host that `address` is on, that address in full, and ours as it will see it."""
        ip, port = _checked(address)
        ip, machine = LOOPBACK if ip == ANY else ip, self.boot.machine
        target = self.router.route(machine, ip)
        if target is not machine and is_loopback(self.local[0]):
            why = f"a socket that is bound to {self.local[0]} cannot reach another simulated host"
            raise error(errno.EINVAL, why)
        if (source := self.local[0]) == ANY:
            source = LOOPBACK if is_loopback(ip) else machine.address
        return target, (ip, port), source

    def _take_address(self, address: Address) -> None:
        self.local = address
        self.boot.bound.setdefault((self.type, address[1]), {})[self] = None

    def _begin_receiving(self) -> None:
        self.boot.receiving.setdefault((self.type, self.local[1]), {})[self] = None

    def _leave(self, table: dict[tuple[int, int], dict[Socket, None]]) -> None:
        key = self.type, self.local[1]
        if self in table.get(key, ()):
            del table[key][self]
            if not table[key]:
                del table[key]

    def _free_port(self) -> int:
        machine = self.boot.machine
        for _ in _FREE_PORTS:
            port = machine.last_port + 1
            machine.last_port = port = port if port in _FREE_PORTS else _FREE_PORTS[0]
            if (self.type, port) not in self.boot.bound:
                return port
        raise error(errno.EADDRNOTAVAIL, f"the simulated host {machine.name!r} has no free port")

    def _check_port_is_free(self, ip: str, port: int) -> None:
        if self.boot.has_crashed:
            return
        for other in self.boot.bound.get((self.type, port), ()):
            overlaps = other is not self and (ip == other.local[0] or ANY in (ip, other.local[0]))
            if overlaps and not self._may_share_port_with(other):
                raise error(errno.EADDRINUSE)

    def _may_share_port_with(self, other: Socket) -> bool:
        if self._option(REUSE_PORT) and other._option(REUSE_PORT):
            return True
        is_tcp = self.type == socket.SOCK_STREAM
        if is_tcp and other.remote is not None and not CONNECTIONS_HOLD_THEIR_PORT:
            return True
        if is_tcp and other._option(socket.SO_ACCEPTCONN):
            return False
        return bool(self._option(socket.SO_REUSEADDR) and other._option(socket.SO_REUSEADDR))


def _checked(address: Address) -> Address:
    ip, port = address
    if not 0 <= operator.index(port) <= 65535:
        raise OverflowError(f"the port must be from 0 to 65535, not {port}")
    return ip, port
