"""`Socket`, and how it comes to be connected."""

from __future__ import annotations

import contextlib
import errno
import socket
import struct
from threading import get_ident
from typing import TYPE_CHECKING, Any, Literal, Self

import outcome
from trio.lowlevel import enable_ki_protection

from .. import _core
from ._addresses import DEFAULT_HOST, Target, open_socket, parse_arguments, to_address
from ._readable import Readable

if TYPE_CHECKING:
    from ._addresses import Address, Callback, Candidate, PathLike
    from ._server import Server


class Socket(Readable):
    """A TCP or Unix connection. Get one from `connect`, or from a server's ``"connection"``.

    It belongs to the scope that it was made in, or to its server's. Its listeners run in
    that scope, which destroys it on ending.

    Events: ``"connect"``, ``"ready"``, ``"data"`` (chunk), ``"drain"``, ``"end"``,
    ``"finish"``, ``"timeout"``, ``"error"`` (error), ``"close"`` (had_error), ``"pause"``,
    ``"resume"``, ``"pipe"`` (source) and ``"unpipe"`` (source).

    Args:
        allow_half_open: Stay writable after the peer's FIN, rather than call `end`.
    """

    _target: Target
    _local: Address | None = None
    _remote: Address | None = None

    @enable_ki_protection
    def __init__(self, *, allow_half_open: bool = False) -> None:
        super().__init__()
        self._allow_half_open = allow_half_open
        self._candidates: list[Candidate] = []
        self._options: dict[tuple[int, int], int] = {}
        self._begin()

    def __repr__(self) -> str:
        peer = self._remote or getattr(self, "_target", None)
        if isinstance(peer, tuple):
            peer = Target(*peer)
        return (
            f"<Socket {self.ready_state}, peer {peer}>" if peer else f"<Socket {self.ready_state}>"
        )

    @property
    def allow_half_open(self) -> bool:
        """Whether the socket stays writable after the peer's FIN."""
        return self._allow_half_open

    @property
    def connecting(self) -> bool:
        """Whether `connect` has been called, and has neither succeeded nor failed."""
        return self._connecting

    @property
    def ready_state(self) -> Literal["opening", "open", "read_only", "write_only", "closed"]:
        """Which directions are open."""
        if self._connecting:
            return "opening"
        if self._sock is None:
            return "closed"
        if self.readable:
            return "open" if self.writable else "read_only"
        return "write_only" if self.writable else "closed"

    def address(self) -> Address | None:
        """This end's ``(host, port)``, or its path. None until connected."""
        return self._local

    @property
    def local_address(self) -> str | None:
        """This end's IP address, once connected over TCP."""
        return self._local[0] if isinstance(self._local, tuple) else None

    @property
    def local_port(self) -> int | None:
        """This end's port, once connected over TCP."""
        return self._local[1] if isinstance(self._local, tuple) else None

    @property
    def remote_address(self) -> str | None:
        """The peer's IP address, once connected over TCP. It is still known after closing."""
        return self._remote[0] if isinstance(self._remote, tuple) else None

    @property
    def remote_port(self) -> int | None:
        """The peer's port, once connected over TCP."""
        return self._remote[1] if isinstance(self._remote, tuple) else None

    def set_no_delay(self, no_delay: bool = True) -> Self:
        """Send small writes at once, by turning Nagle's algorithm off."""
        return self._set_option(socket.IPPROTO_TCP, socket.TCP_NODELAY, bool(no_delay))

    def set_keep_alive(self, enable: bool = True, initial_delay: _core.Delay = 0) -> Self:
        """Have TCP probe a silent peer, after `initial_delay` seconds if that is 1 or more."""
        seconds = int(min(_core.to_seconds(initial_delay), 32767))  # Linux's limit.
        if seconds > 0:
            option = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]
            self._set_option(socket.IPPROTO_TCP, option, seconds)
        return self._set_option(socket.SOL_SOCKET, socket.SO_KEEPALIVE, bool(enable))

    @enable_ki_protection
    def reset_and_destroy(self) -> Self:
        """Like `destroy`, but a TCP peer gets a reset rather than FIN."""
        if self._sock is not None:
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        return self.destroy()

    @enable_ki_protection
    def connect(
        self,
        port: int | None = None,
        host: str | Callback = DEFAULT_HOST,
        callback: Callback | None = None,
        *,
        path: PathLike | None = None,
    ) -> Self:
        """Connect, as `phasetrio.net.connect` does. After ``"close"``, this connects afresh."""
        target, callback = parse_arguments(port, host, callback, path)
        self._resource.check_thread()
        if self._closed:
            self._begin()
            self._local = self._remote = None
            if self._decoder is not None:
                self._decoder.reset()
        elif self._destroyed and not self._resource.stopped:
            raise RuntimeError("this socket is closing. Connect it again after its 'close' event")
        elif self._connecting or self._sock is not None:
            raise RuntimeError(f"{self!r} is in use. For another connection, make another socket")
        self._target = target
        if self._destroyed:
            return self
        if callback is not None:
            self.once("connect", callback)
        self._connecting = True
        self._update_hold()
        self._note_activity()
        candidates = target.literal()
        if candidates is None:
            self._errand = self._resource.run(target.look_up, self._on_looked_up)
        elif target.port is None:
            self._try_addresses(candidates)
        else:
            self._resource.tick(self._try_addresses, candidates)
        return self

    def _set_option(self, level: int, option: int, value: int) -> Self:
        self._options[level, option] = value
        self._apply_options()
        return self

    def _apply_options(self) -> None:
        if self._options and self._sock is not None and self._sock.family != socket.AF_UNIX:
            for (level, option), value in self._options.items():
                with contextlib.suppress(OSError):  # The BSDs refuse after a reset.
                    self._sock.setsockopt(level, option, value)

    def _attach(self, sock: socket.socket) -> None:
        self._sock = sock
        self._reader = self._resource.reader(sock.fileno(), self._on_readable)
        self._writer = self._resource.writer(sock.fileno(), self._on_writable)
        self._apply_options()

    def _accept(self, server: Server, sock: socket.socket, peer: Any) -> None:
        sock.setblocking(False)
        self._server = server
        self._attach(sock)
        self._local, self._remote = to_address(sock.getsockname()), to_address(peer)
        self._sending_thread = get_ident()
        self._update_reading()

    @enable_ki_protection
    def _on_looked_up(self, result: outcome.Outcome[list[Candidate]]) -> None:
        if isinstance(result, outcome.Error):
            self._fail(result.error.with_traceback(None))
        else:
            self._try_addresses(result.unwrap())

    @enable_ki_protection
    def _try_addresses(self, candidates: list[Candidate]) -> None:
        if self._destroyed:
            return
        self._candidates = candidates
        family, address = candidates[0]
        try:
            self._attach_new(family).connect(address)
        except OSError as error:
            if error.errno != errno.EINPROGRESS:
                self._in_pending(self._attempt_failed, error)
                return
        self._watch(self._writer, True)

    def _attach_new(self, family: socket.AddressFamily) -> socket.socket:
        sock = open_socket(family)
        self._attach(sock)
        return sock

    @enable_ki_protection
    def _attempt_failed(self, error: OSError) -> None:
        if (sock := self._detach()) is not None:
            sock.close()
        if len(self._candidates) > 1:
            self._try_addresses(self._candidates[1:])
        else:
            self._fail(self._target.explain(error, "connect to"))

    @enable_ki_protection
    def _on_writable(self) -> None:
        if not self._connecting:
            self._flush()
            return
        assert self._sock is not None
        if code := self._sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._attempt_failed(OSError(code, errno.errorcode.get(code)))
            return
        self._connecting = False
        self._local = to_address(self._sock.getsockname())
        self._remote = to_address(self._candidates[0][1])
        self._note_activity()
        self._update_reading()
        has_backlog = bool(self._outbox) or self._ending
        if not has_backlog:
            self._sending_thread = get_ident()
            self._watch(self._writer, False)
        self._emit("connect")
        if has_backlog and not self._destroyed:
            self._flush()
        if not self._destroyed:
            self._emit("ready")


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
) -> Socket:
    """Begin to connect, and return the `Socket`, which can be written to at once.

    Args:
        port: The TCP port.
        host: An IP address, or a name whose addresses are tried in turn.
        callback: Listens once for ``"connect"``. It may take the place of `host`.
        path: A Unix socket to connect to, in place of `port` and `host`.
        allow_half_open: Stay writable after the peer's FIN.
        no_delay: See `Socket.set_no_delay`.
        timeout: See `Socket.set_timeout`.
    """
    parse_arguments(port, host, callback, path)  # Before there is a socket to clean up.
    client = Socket(allow_half_open=allow_half_open).set_timeout(timeout)
    if no_delay:
        client.set_no_delay()
    return client.connect(port, host, callback, path=path)


create_connection = connect
