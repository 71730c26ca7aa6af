"""`Server`."""

from __future__ import annotations

import contextlib
import errno
import os
from functools import partial
from typing import TYPE_CHECKING, Literal, Protocol, Self, overload

import outcome
from trio.lowlevel import enable_ki_protection

from .. import _core
from .._streams import (
    Descriptor,
    DescriptorTransport,
    Duplex,
    Endpoint,
    ScopedEmitter,
    TlsSession,
    TlsTransport,
    arguments_for,
)
from .._system.sockets import allow_quick_restart
from ..events._signals import Signal, check_signal
from ._addresses import DEFAULT_HOST, Target, open_socket, parse_arguments, to_address
from ._socket import Socket, new_socket

if TYPE_CHECKING:
    import socket
    import ssl
    from collections.abc import Callable
    from enum import Enum

    from .._streams import Callback
    from .._streams._listener_types import Bare, Emitter, EmitterEvent, OnError
    from ._addresses import Address, Candidate, PathLike
    from ._socket import OnSocket

    OnClientError = Callable[[BaseException, Socket], object]
    OnDrop = Callable[[Address | None], object]

    class _Listen(Protocol[Emitter]):
        @overload
        def __call__(self, name: Literal["connection"], listener: OnSocket) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["listening", "close"], listener: Bare) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["error"], listener: OnError) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["client_error"], listener: OnClientError) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["drop"], listener: OnDrop) -> Emitter: ...
        @overload
        def __call__(self, name: EmitterEvent | Enum, listener: Callback) -> Emitter: ...


# The system cuts this down to its own limit. `socket.SOMAXCONN` is only the limit on the
# machine that built Python.
_LARGEST_BACKLOG = 65535

# The connection stays in the backlog after these, so trying again at once would spin.
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM}
_BACK_OFF = 0.1  # Seconds.

# These mean that the listener is broken. Anything else is one connection's failure.
_BROKEN_LISTENER = {errno.EBADF, errno.EINVAL, errno.ENOTSOCK}

# A name may have an address that this machine cannot use, such as ::1 without IPv6.
_UNUSABLE_ADDRESS = {errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL}


class Server(Endpoint):
    """Accepts connections. It belongs, as they do, to the scope in which `listen` is called.

    Events: ``"listening"``, ``"connection"`` (socket), ``"error"`` (error), ``"close"``,
    ``"drop"`` (peer's address), and ``"client_error"`` (error, socket) for the failure of
    a connection that has no ``"error"`` listener of its own.

    Args:
        on_connection: Listens for ``"connection"``.
        allow_half_open: Sockets stay writable after the peer's FIN.
        pause_on_connect: Sockets start out paused.
        no_delay: Sockets start out with `Socket.set_no_delay`.
        ssl_context: Speak TLS. ``"connection"`` follows the handshake, and one that fails
            is a ``"client_error"``.
        handshake_timeout: How many seconds a client has for the handshake.

    Attributes:
        max_connections: While this many are open, new ones are closed, with ``"drop"``.
    """

    max_connections: int | None = None
    allow_half_open = pause_on_connect = no_delay = False
    _events: ScopedEmitter  # From the first `listen` or `close`.

    def __init__(
        self,
        on_connection: OnSocket | None = None,
        *,
        allow_half_open: bool = False,
        pause_on_connect: bool = False,
        no_delay: bool = False,
        ssl_context: ssl.SSLContext | None = None,
        handshake_timeout: _core.Delay = 120,
    ) -> None:
        super().__init__()
        if ssl_context is not None:
            TlsSession(ssl_context, server_side=True)  # Refuses a client's context now.
        self._ssl_context = ssl_context
        self._handshake_timeout = _core.to_seconds(handshake_timeout)
        if self._handshake_timeout <= 0:
            raise ValueError(f"handshake_timeout must be more than 0, not {handshake_timeout!r}")
        self.allow_half_open = allow_half_open
        self.pause_on_connect = pause_on_connect
        self.no_delay = no_delay
        self._running = False  # From `listen` until it fails, or until `close`.
        self._closing = False  # "close" is due when the last connection goes.
        self._listener: Descriptor | None = None
        self._pending_step: _core.Handle | None = None  # A look-up, or the back-off timer.
        self._address: Address | None = None
        self._socket_file: str | None = None
        self._connections = 0
        self._starved = False
        if on_connection is not None:
            self.on("connection", on_connection)

    def __repr__(self) -> str:
        address = self._address
        if address is None:
            return "<Server>"
        return f"<Server on {Target(*address) if isinstance(address, tuple) else address}>"

    @property
    def listening(self) -> bool:
        """Whether connections are being accepted."""
        return self._listener is not None

    @property
    def connections(self) -> int:
        """How many accepted sockets have yet to be destroyed."""
        return self._connections

    def address(self) -> Address | None:
        """``(host, port)``, or the path. None before ``"listening"``, and after `close`.

        A server that its scope closed keeps its last address.
        """
        return self._address

    @enable_ki_protection
    def listen(
        self,
        port: int | Callback | None = None,
        host: str | Callback = DEFAULT_HOST,
        callback: Callback | None = None,
        *,
        path: PathLike | None = None,
        backlog: int = _LARGEST_BACKLOG,
        signal: Signal | None = None,
    ) -> Self:
        """Begin to listen. ``"listening"`` or ``"error"`` follows.

        Args:
            port: The TCP port. With 0 or none, the system picks one: see `address`.
            host: An IP address or a name. ``"0.0.0.0"`` or ``"::"`` is every interface.
            callback: Listens once for ``"listening"``. It may take the place of `host`.
            path: A Unix socket to create, in place of `port` and `host`.
            backlog: How many connections may wait to be accepted.
            signal: A `~phasetrio.node.AbortSignal` that closes the server.
        """
        if callable(port) and callback is None:
            port, callback = None, port
        if port is None and path is None:
            port = 0
        target, callback = parse_arguments(port, host, callback, path)
        if not isinstance(backlog, int):
            raise TypeError(f"the backlog must be an int, not {backlog!r}")
        check_signal(signal)
        if self._running:
            raise RuntimeError("this server is already listening. Call close() first")
        self._events = ScopedEmitter(self, "server", self._on_cancel)
        resource = self._events.resource
        self._running, self._closing, self._address = True, False, None
        if resource.stopped:
            resource.cancel()
            return self
        self._update_hold()
        self._events.on_abort(signal, lambda _: self._on_cancel())
        if not self._running:
            return self
        if callback is not None:
            self.once("listening", callback)

        @enable_ki_protection
        def bind(found: outcome.Outcome[list[Candidate]]) -> None:
            if resource.active:
                self._bind(target, found, backlog)

        candidates = target.literal()
        if candidates is None:
            self._pending_step = target.look_up(bind)
        elif target.port is None:
            bind(outcome.Value(candidates))
        else:
            resource.tick(bind, outcome.Value(candidates))
        return self

    @enable_ki_protection
    def close(self, callback: Callback | None = None) -> Self:
        """Stop accepting. Open connections live on, and ``"close"`` follows the last.

        `callback` listens once for ``"close"``. If it has a parameter, that gets None, or an
        `OSError` if the server was not running.
        """
        if callback is not None:
            _core.check_callable(callback)
        error = None if self._running else OSError(errno.EBADF, "the server is not running")
        if not hasattr(self, "_events"):
            # It never listened, so it has no scope yet.
            self._events = ScopedEmitter(self, "server", self._on_cancel)
            self._events.resource.cancel()
        self._events.resource.check_thread()
        if not self._running and self._events.resource.stopped:
            # Its scope has closed it, and a `close()` in a `finally` must not do so twice.
            if callback is not None:
                _core.next_tick(callback, *arguments_for(callback, error))
            return self
        if callback is not None:
            self.once("close", lambda: self._events.call_back(callback, error))
        self._stop()
        self._close_when_drained()
        return self

    if TYPE_CHECKING:
        on: _Listen[Self]  # type: ignore[assignment]
        once: _Listen[Self]  # type: ignore[assignment]
        add_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_once_listener: _Listen[Self]  # type: ignore[assignment]

    def _update_hold(self) -> None:
        if self._running:
            self._events.hold_scope(True)

    def _bind(self, target: Target, found: outcome.Outcome[list[Candidate]], backlog: int) -> None:
        try:
            self._open_first(target, found.unwrap(), backlog)
        except (OSError, UnicodeError) as error:
            self._stop()
            self._events.resource.tick(self._events.emit, "error", error.with_traceback(None))
        else:
            self._events.resource.tick(self._emit_listening)

    def _open_first(self, target: Target, candidates: list[Candidate], backlog: int) -> None:
        failures = []
        for candidate in candidates:
            try:
                self._open(candidate, backlog)
            except OSError as error:
                self._close_descriptor()
                failures.append((candidate, error))
                if error.errno not in _UNUSABLE_ADDRESS:
                    break
            else:
                return
        raise target.explain_all(failures, "listen on")

    def _open(self, candidate: Candidate, backlog: int) -> None:
        family, address = candidate
        sock = open_socket(family)
        self._listener = Descriptor(self._events.resource, sock, lambda: self._accept(sock))
        allow_quick_restart(sock)
        sock.bind(address)
        if isinstance(address, str) and not address.startswith("\0"):
            self._socket_file = os.path.abspath(address)
        sock.listen(max(0, min(backlog, _LARGEST_BACKLOG)))
        self._address = to_address(sock.getsockname())
        self._listener.set_reading(True)  # Last, since a trace takes our repr now.

    def _emit_listening(self) -> None:
        if self.listening:
            self._events.emit("listening")

    @enable_ki_protection
    def _accept(self, listener: socket.socket) -> None:
        try:
            sock, peer = listener.accept()
        except OSError as error:
            self._accept_failed(error.with_traceback(None))
            return
        self._starved = False
        if self.max_connections is not None and self._connections >= self.max_connections:
            sock.close()
            self._events.emit("drop", to_address(peer))
            return
        sock.setblocking(False)
        context, resource = self._ssl_context, self._events.resource
        tls = None if context is None else TlsSession(context, server_side=True)
        connection, duplex = resource.run(new_socket, sock, peer, tls)
        self._connections += 1
        duplex.on_destroy.append(self._forget_connection)
        duplex.on_client_error = lambda error: self._events.emit("client_error", error, connection)
        duplex.allow_half_open = self.allow_half_open
        if self.no_delay:
            connection.set_no_delay()
        if self.pause_on_connect:
            connection.pause()
        # In a context of its own, so that one connection's variables never reach the next.
        announce = partial(resource.run, self._events.emit, "connection", connection)
        transport = DescriptorTransport(duplex.link.resource, sock)
        if tls is None:
            duplex.attach(transport)
            announce()
        else:
            on_secure = self._await_handshake(connection, duplex, announce)
            duplex.attach(TlsTransport(transport, tls, on_secure))

    def _await_handshake(self, connection: Socket, duplex: Duplex, announce: Bare) -> Bare:
        seconds = self._handshake_timeout
        late = TimeoutError(errno.ETIMEDOUT, f"no TLS handshake within {seconds:g} s")
        timer = _core.set_timeout(duplex.link.fail, seconds, late).unref()
        duplex.on_destroy.append(timer.cancel)
        connection.unref()  # The program cannot reach it yet, so it must not delay an exit.

        def on_secure() -> None:
            timer.cancel()
            connection.ref()
            announce()

        return on_secure

    def _accept_failed(self, error: OSError) -> None:
        if error.errno in _BROKEN_LISTENER:
            self._events.emit("error", error)
            self.close()
        elif error.errno in _OUT_OF_RESOURCES:
            assert self._listener is not None
            self._listener.set_reading(False)
            self._pending_step = _core.set_timeout(
                self._listener.set_reading, _BACK_OFF, True
            ).unref()
            if not self._starved:
                self._starved = True
                _core.LOGGER.error(
                    "%r cannot accept (%s), and will try again every %s s", self, error, _BACK_OFF
                )

    def _close_descriptor(self) -> None:
        if self._listener is not None:
            if self._socket_file is not None and not self._listener.inherited:
                with contextlib.suppress(OSError):  # Somebody else may have removed it.
                    os.unlink(self._socket_file)
            self._listener.close()
        self._listener = self._address = self._socket_file = None

    def _stop(self) -> None:
        self._running = False
        _core.clear_timeout(self._pending_step)
        self._close_descriptor()
        self._events.forget_signal()
        self._events.resource.cancel()

    def _on_cancel(self) -> None:
        if self._running:
            # A task that was woken by "listening" may be cancelled just before it asks for
            # the address. It only learns of that at its next checkpoint, so it needs an answer.
            kept = self._address if self._events.resource.stopped else None
            self._stop()
            self._address = kept
            self._close_when_drained()

    def _close_when_drained(self) -> None:
        self._closing = self._connections > 0
        if not self._closing:
            self._events.resource.tick(self._events.emit, "close")

    def _forget_connection(self) -> None:
        self._connections -= 1
        if self._closing:
            self._close_when_drained()


def create_server(
    on_connection: OnSocket | None = None,
    *,
    allow_half_open: bool = False,
    pause_on_connect: bool = False,
    no_delay: bool = False,
    ssl_context: ssl.SSLContext | None = None,
    handshake_timeout: _core.Delay = 120,
) -> Server:
    """Make a `Server`, which has the same arguments. Then call `~Server.listen`."""
    return Server(
        on_connection,
        allow_half_open=allow_half_open,
        pause_on_connect=pause_on_connect,
        no_delay=no_delay,
        ssl_context=ssl_context,
        handshake_timeout=handshake_timeout,
    )
