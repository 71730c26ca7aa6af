"""Sockets' options, addresses and error codes."""

import contextlib
import errno
import os
import socket
import struct
import sys

# What `connect` raises when a socket that does not block has begun to connect.
CONNECT_HAS_BEGUN = errno.EWOULDBLOCK if sys.platform == "win32" else errno.EINPROGRESS

# The value of `SO_LINGER` with which closing a socket sends a reset.
RESET_ON_CLOSE = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)

# The option for the silence before TCP's first probe. macOS has its own name, and old Windows none.
KEEP_ALIVE_DELAY: int | None = getattr(
    socket, "TCP_KEEPIDLE", getattr(socket, "TCP_KEEPALIVE", None)
)

REUSE_PORT: int | None = getattr(socket, "SO_REUSEPORT", None)

# Whether the connections that a listener accepted keep the next listener from its port.
CONNECTIONS_HOLD_THEIR_PORT = sys.platform != "win32"


def unix_family() -> socket.AddressFamily:
    family: socket.AddressFamily | None = getattr(socket, "AF_UNIX", None)
    if family is None:
        raise NotImplementedError(
            "path= is for a Unix socket, and Python has none on this system. Use a TCP port"
        )
    return family


def allow_quick_restart(listener: socket.socket) -> None:
    """Let a server bind a port that closed connections still linger on."""
    # Windows allows that anyway. There, this option would take a port from a running server.
    if sys.platform != "win32":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)


def share_port(datagrams: socket.socket) -> None:
    """Let other UDP sockets that ask for the same bind this one's port."""
    datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
    if sys.platform != "win32" and sys.platform != "linux":  # The BSDs need this too.
        datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, True)


def receive_error(error: OSError, *, is_connected: bool) -> OSError | None:
    """A UDP socket's error as Linux would give it, or None if Linux would give none.

    When a datagram finds no listener, Windows fails the sender's next receive with a reset. It
    does so even for a server, which has many peers and cannot tell which one that was.
    """
    if sys.platform == "win32" and error.errno in (errno.ECONNRESET, errno.ENETRESET):
        refused = OSError(errno.ECONNREFUSED, describe_error(errno.ECONNREFUSED))
        return refused if is_connected else None
    return error


def describe_error(code: int) -> str:
    """`os.strerror`, which on Windows knows none of the codes of sockets."""
    if sys.platform == "win32" and code > errno.WSABASEERR:
        import ctypes

        return f"{ctypes.FormatError(code).rstrip('.')} ({errno.errorcode.get(code, code)})"
    return os.strerror(code)


def zone_of(interface: int) -> str:
    """What follows the ``%`` in a link-local address. Windows takes only a number."""
    if sys.platform != "win32":
        with contextlib.suppress(OSError):  # The interface may have gone.
            return socket.if_indextoname(interface)
    return str(interface)
