"""The ways to get a `Socket` without a server."""

import contextlib
import ssl

import trio
from trio.lowlevel import enable_ki_protection

from .. import _core
from .._streams import Callback, TrioStreamTransport
from ..events._signals import Signal
from ._addresses import DEFAULT_HOST, PathLike
from ._socket import Socket, new_socket


@enable_ki_protection
def connect(
    port: int | None = None,
    host: str | Callback = DEFAULT_HOST,
    callback: Callback | None = None,
    *,
    path: PathLike | None = None,
    allow_half_open: bool = False,
    no_delay: bool = False,
    timeout: _core.Delay = 0,
    ssl_context: ssl.SSLContext | None = None,
    server_hostname: str | None = None,
    signal: Signal | None = None,
) -> Socket:
    """Begin to connect, and return the `Socket`, which can be written to at once.

    Args:
        port: The TCP port.
        host: An IP address, or a name whose addresses are tried in turn.
        callback: Listens once for ``"connect"`` or, with TLS, for ``"secure_connect"``. It
            may take the place of `host`.
        path: A Unix socket to connect to, in place of `port` and `host`.
        allow_half_open: Stay writable after the peer's FIN.
        no_delay: See `Socket.set_no_delay`.
        timeout: See `Socket.set_timeout`.
        ssl_context: Speak TLS. What is written waits for the handshake.
        server_hostname: The name that the certificate must have. By default, `host`.
        signal: A `~phasetrio.node.AbortSignal` that destroys the socket, connected or not,
            with `~phasetrio.AbortError`.
    """
    client = Socket(allow_half_open=allow_half_open)
    try:
        if no_delay:
            client.set_no_delay()
        return client.set_timeout(timeout).connect(
            port,
            host,
            callback,
            path=path,
            ssl_context=ssl_context,
            server_hostname=server_hostname,
            signal=signal,
        )
    except BaseException:
        client.destroy()  # Otherwise its scope would keep it.
        raise


create_connection = connect


@enable_ki_protection
def from_stream(
    stream: trio.abc.SendStream | trio.abc.ReceiveStream, allow_half_open: bool = False
) -> Socket:
    """A connected `Socket` that reads and writes a trio stream, and closes it in the end.

    If the stream has no ``send_eof``, `~Socket.end` closes it. A stream that has only one
    direction makes a socket that has only that one.
    """
    reads, writes = hasattr(stream, "receive_some"), hasattr(stream, "send_all")
    if not (reads or writes):
        raise TypeError(f"expected a trio stream, not {stream!r}")
    sock = peer = None
    if isinstance(stream, trio.SocketStream):
        with contextlib.suppress(OSError):  # It is broken already, which reading will report.
            sock, peer = stream.socket, stream.socket.getpeername()
    socket, duplex = new_socket(sock, peer)
    socket.allow_half_open = allow_half_open
    duplex.restrict(reads=reads, writes=writes)
    resource = duplex.link.resource
    if socket.destroyed:
        resource.start_task(trio.aclose_forcefully, stream)
    else:
        duplex.attach(TrioStreamTransport(resource, stream))
    return socket
