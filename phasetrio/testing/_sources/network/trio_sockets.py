"""Trio's socket, over a simulated one. It has checkpoints exactly where trio's own has them."""

from __future__ import annotations

import errno
import math
import operator
import socket
from contextlib import suppress
from selectors import EVENT_READ, EVENT_WRITE
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar

import trio
from trio.lowlevel import Abort, enable_ki_protection

from ...._system.sockets import describe_error
from ..._runtime.waits import ancestors
from .routing import error

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from .sockets import Address, Socket

T = TypeVar("T")


class EndlessWait(BaseException):
    """Ends a host's task that the block is waiting for, and that is shielded with no deadline.

    It is no `Exception`, so that a library does not turn it into an error of its own.
    """


class TrioSocket(trio.socket.SocketType):
    def __init__(self, sock: Socket) -> None:
        self._sock = sock  # Anyio reads this name, as trio's own socket has it.
        self._did_shutdown_SHUT_WR = False

    def __repr__(self) -> str:
        return repr(self._sock)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def family(self) -> socket.AddressFamily:
        return self._sock.family

    @property
    def type(self) -> socket.SocketKind:
        return self._sock.type

    @property
    def proto(self) -> int:
        return self._sock.proto

    @property
    def did_shutdown_SHUT_WR(self) -> bool:
        return self._did_shutdown_SHUT_WR

    def fileno(self) -> int:
        return self._sock.fileno()

    def getsockname(self) -> Address:
        return self._sock.getsockname()

    def getpeername(self) -> Address:
        return self._sock.getpeername()

    def getsockopt(self, level: int, optname: int, buflen: int | None = None) -> Any:
        return self._sock.getsockopt(level, optname, buflen)

    def setsockopt(self, level: int, optname: int, value: Any, optlen: int | None = None) -> None:
        self._sock.setsockopt(level, optname, value, optlen)

    def listen(self, backlog: int = 128) -> None:
        self._sock.listen(backlog)

    @enable_ki_protection
    def shutdown(self, flag: int) -> None:
        self._sock.shutdown(flag)
        self._did_shutdown_SHUT_WR |= flag != socket.SHUT_RD

    @enable_ki_protection
    def close(self) -> None:
        self._sock.close()

    def is_readable(self) -> bool:
        return self._sock.router.is_closed or self._sock.is_ready(EVENT_READ)

    def get_inheritable(self) -> bool:
        return False

    def set_inheritable(self, inheritable: bool) -> None:
        if inheritable:
            self._needs_a_descriptor()

    def _needs_a_descriptor(self, *_: object) -> NoReturn:
        raise error(errno.EOPNOTSUPP, "a simulated socket has no real descriptor")

    detach = dup = _needs_a_descriptor

    async def bind(self, address: Any) -> None:
        address = await self._resolve(address, socket.AI_PASSIVE)
        await trio.lowlevel.checkpoint()
        self._sock.bind(address)

    async def accept(self) -> tuple[TrioSocket, Address]:
        accepted, address = await self._call(EVENT_READ, self._sock.accept)
        return TrioSocket(accepted), address

    @enable_ki_protection
    async def connect(self, address: Any) -> None:
        try:
            address = await self._resolve(address)
            with suppress(BlockingIOError):
                await self._try(self._sock.connect, address)
                return
            await self.wait_writable()
        except trio.Cancelled:
            self.close()
            raise
        if code := self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            why = describe_error(code) + self._sock.advice
            raise OSError(code, f"Error connecting to {address!r}: {why}")

    async def wait_writable(self) -> None:
        self._sock.check_open()
        if self._sock.is_ready(EVENT_WRITE):
            await trio.lowlevel.checkpoint()
            return
        while not self._sock.is_ready(EVENT_WRITE):
            await self._wait(EVENT_WRITE)

    async def send(self, data: Any, flags: int = 0, /) -> int:
        _check_flags(flags)
        return await self._call(EVENT_WRITE, self._sock.sendto, data, None)

    async def sendto(self, data: Any, *rest: Any) -> int:
        *flags, address = rest
        _check_flags(*flags)
        return await self._call(EVENT_WRITE, self._sock.sendto, data, await self._resolve(address))

    async def sendmsg(
        self, buffers: Iterable[Any], ancdata: Any = (), flags: int = 0, address: Any = None, /
    ) -> int:
        if list(ancdata):
            raise error(errno.EOPNOTSUPP, "the simulated network carries no ancillary data")
        data = b"".join(buffers)
        return await (self.sendto(data, flags, address) if address else self.send(data, flags))

    async def recvfrom(self, bufsize: int, flags: int = 0, /) -> tuple[bytes, Any]:
        _check_flags(flags)
        if operator.index(bufsize) < 0:
            raise ValueError("negative buffersize in recv")
        return await self._call(EVENT_READ, self._sock.recvfrom, bufsize, flags)

    async def recv(self, buflen: int, flags: int = 0, /) -> bytes:
        return (await self.recvfrom(buflen, flags))[0]

    async def recvfrom_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> tuple[int, Any]:
        view = memoryview(buffer).cast("B")
        if view.readonly or nbytes > len(view):
            raise ValueError("the buffer must be writable, and have room for the bytes asked for")
        data, address = await self.recvfrom(nbytes or len(view), flags)
        view[: len(data)] = data
        return len(data), address

    async def recv_into(self, buffer: Any, nbytes: int = 0, flags: int = 0) -> int:
        return (await self.recvfrom_into(buffer, nbytes, flags))[0]

    async def recvmsg(self, bufsize: int, ancbufsize: int = 0, flags: int = 0, /) -> Any:
        is_datagram = self.type == socket.SOCK_DGRAM
        data, address = await self.recvfrom(2**16 if is_datagram else bufsize, flags)
        return data[:bufsize], [], socket.MSG_TRUNC * (len(data) > bufsize), address

    async def recvmsg_into(self, *_: Any) -> NoReturn:
        raise error(errno.EOPNOTSUPP, "a simulated socket has recvmsg, but not recvmsg_into")

    async def _resolve(self, address: Any, flags: int = 0) -> Address:
        if not isinstance(address, tuple) or len(address) != 2:
            raise ValueError("address should be a (host, port) tuple")
        self._sock.check_open()
        host, port = address
        if isinstance(port, int) and _is_ip_address(host):
            return host, port
        host = "255.255.255.255" if host == "<broadcast>" else host or None
        found = await trio.socket.getaddrinfo(host, port, self.family, self.type, 0, flags)
        return str(found[0][4][0]), int(found[0][4][1])

    @enable_ki_protection
    async def _try(self, fn: Callable[..., T], *args: object) -> T:
        """This is a checkpoint, unless `fn` raises `BlockingIOError`."""
        await trio.lowlevel.checkpoint_if_cancelled()
        try:
            result = fn(*args)
        except BlockingIOError:
            raise
        except Exception:
            await self._yield()
            raise
        await self._yield()
        return result

    async def _yield(self) -> None:
        await trio.lowlevel.cancel_shielded_checkpoint()
        # Trio lets a call return once it has had its effect. But the code after a send, such as
        # saving what was just acknowledged, must not run on a host that has crashed meanwhile.
        if self._sock.boot.has_crashed:
            await trio.lowlevel.checkpoint_if_cancelled()

    @enable_ki_protection
    async def _call(self, event: int, fn: Callable[..., T], *args: object) -> T:
        try:
            return await self._try(fn, *args)
        except BlockingIOError:
            pass
        while True:
            await self._wait(event)
            try:
                return fn(*args)
            except BlockingIOError:
                pass

    @enable_ki_protection
    async def _wait(self, event: int) -> None:
        """Until the socket may be ready."""
        sock, task = self._sock, trio.lowlevel.current_task()
        if event in sock.watchers:
            doing = "reading" if event == EVENT_READ else "writing"
            raise trio.BusyResourceError(f"another task is already {doing} this socket")
        if (
            sock.router.is_closing
            and trio.current_effective_deadline() == math.inf
            and any(each.parent_nursery is sock.router.nursery for each in ancestors(task))
        ):
            raise EndlessWait

        def wake() -> None:
            del sock.watchers[event]
            trio.lowlevel.reschedule(task)

        def abort(_: object) -> Abort:
            del sock.watchers[event]
            return Abort.SUCCEEDED

        sock.watchers[event] = wake
        await trio.lowlevel.wait_task_rescheduled(abort)
        if sock.boot.has_crashed:  # It was woken just before the crash, or by it.
            await trio.lowlevel.checkpoint_if_cancelled()
        if sock.is_closed:
            raise trio.ClosedResourceError("another task closed this socket")
        sock.check_open()


def _check_flags(flags: int = 0) -> None:
    if flags and flags & socket.MSG_OOB:
        raise error(errno.EOPNOTSUPP, "the simulated network carries no urgent data")


def _is_ip_address(host: Any) -> bool:
    try:
        socket.inet_pton(socket.AF_INET, host)
    except (OSError, TypeError):
        return False
    return True
