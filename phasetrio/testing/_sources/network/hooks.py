"""Makes trio's sockets, and those of `net` and `dgram`, simulated ones for one trio run.

Trio has public hooks for making a socket and for looking up a name. But Hypercorn and anyio bind
their listeners with the standard library, and then call `trio.socket.from_stdlib_socket`, which
has no hook. So we replace that function while any network is open.
"""

from __future__ import annotations

import errno
import socket
import threading
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Any

import trio

from ...._simulation import NETWORK
from ...._system.sockets import REUSE_PORT
from .routing import ANY, error, is_loopback
from .tcp import TcpSocket
from .trio_sockets import TrioSocket
from .udp import UdpSocket

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .routing import Router
    from .sockets import Address, Socket

_KINDS: dict[int, type[Socket]] = {socket.SOCK_STREAM: TcpSocket, socket.SOCK_DGRAM: UdpSocket}
_LARGEST_BACKLOG = 4096  # A real listener does not say what its own is.

_lock = threading.Lock()
_open_networks = 0  # In all threads.
_restore = ExitStack()


class _Hooks(trio.abc.SocketFactory, trio.abc.HostnameResolver):
    def __init__(self, router: Router) -> None:
        self._router = router
        self.resolve = router.resolve

    def open_socket(self, family: int, kind: int) -> Socket:
        # `serve_tcp` asks for IPv6 too, and goes on without it after this very code.
        if family != socket.AF_INET:
            raise error(errno.EAFNOSUPPORT, "the simulated network has no IPv6 or Unix sockets")
        if kind not in _KINDS:
            raise error(errno.EPROTONOSUPPORT, "the simulated network has only TCP and UDP")
        return _KINDS[kind](self._router.current_boot())

    def socket(
        self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM, proto: int = 0, /
    ) -> TrioSocket:
        sock = self.open_socket(family, kind)
        sock.proto = proto
        return TrioSocket(sock)

    async def getaddrinfo(self, host: bytes | None, port: Any, family: int = 0, *rest: int) -> Any:
        await trio.lowlevel.checkpoint()
        address = host and self.resolve(host.decode("ascii", "replace"))
        kind, proto, flags = rest
        flags = flags & ~socket.AI_ADDRCONFIG | socket.AI_NUMERICHOST
        return socket.getaddrinfo(address, port, family or socket.AF_INET, kind, proto, flags)

    async def getnameinfo(self, sockaddr: Any, flags: int) -> tuple[str, str]:
        await trio.lowlevel.checkpoint()
        address, service = socket.getnameinfo(sockaddr, flags | socket.NI_NUMERICHOST)
        if flags & socket.NI_NUMERICHOST:
            return address, service
        if (machine := self._router.by_address.get(address)) is not None:
            return machine.name, service
        return "localhost" if is_loopback(address) else address, service


@contextmanager
def simulating(router: Router) -> Iterator[None]:
    hooks = _Hooks(router)
    with ExitStack() as stack:
        stack.callback(NETWORK.reset, NETWORK.set(hooks))
        factory = trio.socket.set_custom_socket_factory(hooks)
        stack.callback(trio.socket.set_custom_socket_factory, factory)
        resolver = trio.socket.set_custom_hostname_resolver(hooks)
        stack.callback(trio.socket.set_custom_hostname_resolver, resolver)
        stack.enter_context(_replacing_from_stdlib_socket())
        yield


@contextmanager
def _replacing_from_stdlib_socket() -> Iterator[None]:
    global _open_networks
    with _lock:
        if not _open_networks:
            original = trio.socket.from_stdlib_socket

            def from_stdlib_socket(sock: socket.socket) -> trio.socket.SocketType:
                hooks = NETWORK.get() if trio.lowlevel.in_trio_run() else None
                return _take_over(hooks, sock) if isinstance(hooks, _Hooks) else original(sock)

            _restore.callback(setattr, trio.socket, "from_stdlib_socket", original)
            trio.socket.from_stdlib_socket = from_stdlib_socket
        _open_networks += 1
    try:
        yield
    finally:
        with _lock:
            _open_networks -= 1
            if not _open_networks:
                _restore.close()


def _take_over(hooks: _Hooks, real: socket.socket) -> TrioSocket:
    """A simulated socket with the address and the state of `real`, which is closed."""
    if type(real) is not socket.socket:
        raise TypeError(f"expected object of type 'socket.socket', not {type(real).__name__!r}")
    if _is_connected(real):
        why = "a real socket that is connected cannot join the simulated network"
        raise error(errno.EISCONN, why)
    with real:
        family, address = _ipv4_address(real)
        sock = hooks.open_socket(family, real.type)
        try:
            for option in filter(None, [socket.SO_REUSEADDR, REUSE_PORT]):
                sock.setsockopt(
                    socket.SOL_SOCKET, option, real.getsockopt(socket.SOL_SOCKET, option)
                )
            if address[1]:
                sock.bind(address)
                if real.type == socket.SOCK_STREAM and _is_listening(real):
                    sock.listen(_LARGEST_BACKLOG)
        except OSError:
            sock.close()
            raise
    _forward(real, sock)
    return TrioSocket(sock)


def _is_connected(real: socket.socket) -> bool:
    with suppress(OSError):
        return real.getpeername() is not None
    return False


def _is_listening(real: socket.socket) -> bool:
    with suppress(OSError):  # macOS cannot say.
        return bool(real.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN))
    return True


def _ipv4_address(real: socket.socket) -> tuple[int, Address]:
    """The family and the address. By default anyio listens on "::", which takes IPv4 as well."""
    try:
        address = real.getsockname()
    except OSError:  # Windows has none for a socket that is not bound.
        return real.family, (ANY, 0)
    is_any_ipv6 = real.family == socket.AF_INET6 and address[0] == "::"
    if is_any_ipv6 and not real.getsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY):
        return socket.AF_INET, (ANY, address[1])
    return real.family, address


def _forward(real: socket.socket, sock: Socket) -> None:
    """Hypercorn still asks the original for its address, which a closed socket would not give."""
    names = "getsockname", "listen", "close"
    methods = {name: staticmethod(getattr(sock, name)) for name in names}
    real.__class__ = type("TakenOverSocket", (socket.socket,), {"__slots__": (), **methods})
