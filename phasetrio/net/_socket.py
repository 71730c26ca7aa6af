"""`Socket`: the public methods of a connection. The work is done in `_streams`."""

from __future__ import annotations

import codecs
import contextlib
import socket
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, TypeVar, overload

from trio.lowlevel import enable_ki_protection

from .. import _core, events
from .._streams import (
    Callback,
    Chunks,
    Data,
    DescriptorTransport,
    Duplex,
    Endpoint,
    Pipe,
    TlsSession,
    TlsTransport,
    already,
    check_callback,
    check_encoding,
    to_bytes,
)
from .._system.sockets import KEEP_ALIVE_DELAY, RESET_ON_CLOSE
from ..events._signals import Signal, check_signal
from ._addresses import (
    DEFAULT_HOST,
    Address,
    PathLike,
    Target,
    local_address,
    parse_arguments,
    to_address,
)
from ._connector import Connector, client_session

if TYPE_CHECKING:
    import ssl
    from collections.abc import AsyncIterator, Callable, Hashable
    from enum import Enum

    from .._streams._listener_types import Bare, Emitter, EmitterEvent, OnError

    OnSocket = Callable[["Socket"], object]
    BareEvent = Literal[
        "connect", "ready", "secure_connect", "drain", "end", "finish", "timeout", "pause", "resume"
    ]

    class _Listen(Protocol[Emitter]):
        @overload
        def __call__(
            self, name: Literal["data"], listener: Callable[[bytes], object]
        ) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["data"], listener: Callable[[str], object]) -> Emitter: ...
        @overload
        def __call__(self, name: BareEvent, listener: Bare) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["error"], listener: OnError) -> Emitter: ...
        @overload
        def __call__(
            self, name: Literal["close"], listener: Callable[[bool], object]
        ) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["pipe", "unpipe"], listener: OnSocket) -> Emitter: ...
        @overload
        def __call__(self, name: EmitterEvent | Enum, listener: Callback) -> Emitter: ...


Destination = TypeVar("Destination", bound=events.EventEmitter)


class Socket(Endpoint):
    """A connection. Get one from `connect`, `from_stream`, or a server's ``"connection"``.

    It belongs to the scope that it was made in, or to its server's. Its listeners run in
    that scope, which destroys it on ending.

    Events: ``"connect"``, ``"ready"``, ``"secure_connect"``, ``"data"`` (chunk), ``"drain"``,
    ``"end"``, ``"finish"``, ``"timeout"``, ``"error"`` (error), ``"close"`` (had_error),
    ``"pause"``, ``"resume"``, ``"pipe"`` (source) and ``"unpipe"`` (source).

    Args:
        allow_half_open: Stay writable after the peer's FIN, rather than call `end`.
    """

    @enable_ki_protection
    def __init__(self, *, allow_half_open: bool = False) -> None:
        super().__init__()
        self._target: Target | None = None
        self._options: dict[tuple[int, int], int] = {}
        self._pipes: list[Pipe] = []
        self._begin(allow_half_open)

    def _begin(self, allow_half_open: bool) -> None:
        """Join the current scope. A socket that connects again does so once for each connection."""
        self._duplex = Duplex(self, self.end, allow_half_open=allow_half_open)
        self._sock: socket.socket | None = None
        self._tls: TlsSession | None = None
        self._local: Address | None = None
        self._remote: Address | None = None
        if self._duplex.link.resource.stopped:
            self._duplex.destroy()

    def __repr__(self) -> str:
        peer = self._remote or self._target
        if isinstance(peer, tuple):
            peer = Target(*peer)
        return (
            f"<Socket {self.ready_state}, peer {peer}>" if peer else f"<Socket {self.ready_state}>"
        )

    @property
    def allow_half_open(self) -> bool:
        """Whether the socket stays writable after the peer's FIN. It may be set."""
        return self._duplex.allow_half_open

    @allow_half_open.setter
    def allow_half_open(self, allow: bool) -> None:
        self._duplex.allow_half_open = allow

    @property
    def ssl_object(self) -> ssl.SSLObject | None:
        """For the peer's certificate, the cipher and ALPN. None without TLS."""
        return None if self._tls is None else self._tls.ssl_object

    @property
    def missed_close_notify(self) -> bool:
        """Whether a TLS peer hung up without close_notify, so its data may have been cut short."""
        return self._tls is not None and self._tls.missed_close_notify

    @property
    def connecting(self) -> bool:
        """Whether `connect` has been called, and has neither succeeded nor failed."""
        return self._duplex.link.connecting

    @property
    def ready_state(self) -> Literal["opening", "open", "read_only", "write_only", "closed"]:
        """Which directions are open."""
        if self.connecting:
            return "opening"
        if self._duplex.link.transport is None:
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

    @property
    def destroyed(self) -> bool:
        """Whether the socket is past use. ``"close"`` has come, or is on its way."""
        return self._duplex.link.destroyed

    @property
    def closed(self) -> bool:
        """Whether ``"close"`` has been emitted."""
        return self._duplex.link.closed

    @property
    def errored(self) -> BaseException | None:
        """The error that the socket was destroyed with, if any."""
        return self._duplex.link.error

    @property
    def readable(self) -> bool:
        """Whether ``"data"`` may still come."""
        return self._duplex.readable.is_open

    @property
    def readable_ended(self) -> bool:
        """Whether ``"end"`` has been emitted."""
        return self._duplex.readable.ended

    @property
    def readable_length(self) -> int:
        """How much has been read but not emitted, in bytes or, with an encoding, characters."""
        return self._duplex.readable.size

    @property
    def bytes_read(self) -> int:
        """How many bytes have been read from the kernel."""
        return self._duplex.readable.bytes_read

    def is_paused(self) -> bool:
        """Whether `pause` has been called since the last `resume`."""
        return self._duplex.readable.flowing is False

    @property
    def writable(self) -> bool:
        """Whether `write` may be called. It is false once the socket is ended or destroyed."""
        return self._duplex.writable.is_open

    @property
    def writable_ended(self) -> bool:
        """Whether `end` has been called."""
        return self._duplex.writable.ending

    @property
    def writable_finished(self) -> bool:
        """Whether ``"finish"`` has been emitted."""
        return self._duplex.writable.finished

    @property
    def writable_length(self) -> int:
        """How many written bytes the kernel has yet to take."""
        return self._duplex.writable.size

    @property
    def writable_need_drain(self) -> bool:
        """Whether `write` has returned False, and ``"drain"`` is still to come."""
        return self._duplex.writable.needs_drain and self.writable

    @property
    def bytes_written(self) -> int:
        """How many bytes `write` has accepted."""
        return self._duplex.writable.bytes_written

    def set_no_delay(self, no_delay: bool = True) -> Self:
        """Send small writes at once, by turning Nagle's algorithm off."""
        return self._set_option(socket.IPPROTO_TCP, socket.TCP_NODELAY, bool(no_delay))

    def set_keep_alive(self, enable: bool = True, initial_delay: _core.Delay = 0) -> Self:
        """Have TCP probe a silent peer, after `initial_delay` seconds if that is 1 or more."""
        seconds = int(min(_core.to_seconds(initial_delay), 32767))  # Linux's limit.
        if seconds > 0 and KEEP_ALIVE_DELAY is not None:
            self._set_option(socket.IPPROTO_TCP, KEEP_ALIVE_DELAY, seconds)
        return self._set_option(socket.SOL_SOCKET, socket.SO_KEEPALIVE, bool(enable))

    @enable_ki_protection
    def reset_and_destroy(self) -> Self:
        """Like `destroy`, but a TCP peer gets a reset rather than FIN."""
        self._duplex.link.resource.check_thread()
        if self._sock is not None and not self.destroyed:
            self._sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
        self._duplex.destroy(reset=True)
        return self

    @enable_ki_protection
    def connect(
        self,
        port: int | None = None,
        host: str | Callback = DEFAULT_HOST,
        callback: Callback | None = None,
        *,
        path: PathLike | None = None,
        ssl_context: ssl.SSLContext | None = None,
        server_hostname: str | None = None,
        signal: Signal | None = None,
    ) -> Self:
        """Connect, as `phasetrio.net.connect` does. After ``"close"``, this connects afresh."""
        target, callback = parse_arguments(port, host, callback, path)
        tls = client_session(ssl_context, server_hostname, target)
        check_signal(signal)
        link = self._duplex.link
        link.resource.check_thread()
        if link.closed:
            self._start_afresh()
        elif link.destroyed and not link.resource.stopped:
            raise RuntimeError("this socket is closing. Connect it again after its 'close' event")
        elif link.connecting or link.transport is not None:
            raise RuntimeError(f"{self!r} is in use. For another connection, make another socket")
        self._target, self._tls = target, tls
        self._duplex.link.events.on_abort(signal, self._duplex.destroy)
        if not self.destroyed:
            if callback is not None:
                self.once("connect" if tls is None else "secure_connect", callback)
            Connector(self._duplex, target, self._on_connected).start()
        return self

    @enable_ki_protection
    def set_encoding(self, encoding: str = "utf-8", errors: str = "replace") -> Self:
        """Emit text, not bytes. A character that is split between chunks arrives whole."""
        check_encoding(encoding)
        codecs.lookup_error(errors)
        self._duplex.readable.set_decoder(codecs.getincrementaldecoder(encoding)(errors))
        return self

    @enable_ki_protection
    def pause(self) -> Self:
        """Stop emitting ``"data"``. Once 64 KiB is waiting, the peer is held back too."""
        self._duplex.readable.pause()
        return self

    @enable_ki_protection
    def resume(self) -> Self:
        """Emit ``"data"`` again, from the next tick. With no listener, data is thrown away."""
        self._duplex.readable.resume()
        return self

    @enable_ki_protection
    def pipe(self, destination: Destination, *, end: bool = True) -> Destination:
        """Write all data to `destination`, pausing whenever it is full, and return it.

        `destination` is a socket, or any emitter that has ``write`` and ``end`` and emits
        ``"drain"``. It is ended when this socket ends, unless `end` is false. If this
        socket fails, it is left open.
        """
        if not (isinstance(destination, events.EventEmitter) and hasattr(destination, "write")):
            raise TypeError(
                f"pipe needs a socket, or an EventEmitter with write(), not {destination!r}"
            )
        pipe = Pipe(self, destination, self._pipes, end=end)
        if self.readable_ended:
            self._duplex.link.resource.tick(pipe.on_end)
        pipe.open()
        return destination

    @enable_ki_protection
    def unpipe(self, destination: events.EventEmitter | None = None) -> Self:
        """Undo one `pipe`, or all. With none left, the socket is paused."""
        for pipe in list(self._pipes):
            if destination is None or pipe.destination is destination:
                pipe.close()
        return self

    def __aiter__(self) -> AsyncIterator[Any]:
        """Iterate over the chunks, with backpressure. The socket's error is raised."""
        return Chunks(self._duplex.readable)

    @enable_ki_protection
    def write(
        self, data: Data, callback: Callback | None = None, *, encoding: str = "utf-8"
    ) -> bool:
        """Send `data`, and queue whatever cannot go at once.

        Returns False if 64 KiB or more is now queued, in which case wait for ``"drain"``
        before writing more, or if the write has failed. `callback` is called when the
        kernel has taken all of `data`. If it has a parameter, that gets the error or None.
        """
        if type(data) is not bytes:
            data = to_bytes(data, encoding)
        if callback is not None:
            check_callback(callback)
        return self._duplex.writable.write(data, callback)

    @enable_ki_protection
    def drained(self) -> _core.Promise[bool]:
        """A promise that waits for ``"drain"``, if one is due, and gives `writable`.

        Unlike ``events.once(socket, "drain")``, it also settles if the socket closes.
        """
        if self.writable_need_drain:
            return self._duplex.writable.drains.wait()
        return already(self.writable)

    @enable_ki_protection
    def end(
        self,
        data: Data | Callback | None = None,
        callback: Callback | None = None,
        *,
        encoding: str = "utf-8",
    ) -> Self:
        """Write `data`, if given, and send FIN after all that is queued. Reading goes on.

        `callback`, which may also be the only argument, is called just before ``"finish"``.
        """
        if callable(data):
            data, callback = None, data
        if callback is not None:
            check_callback(callback)
        self._duplex.link.resource.check_thread()
        if data is not None:
            self.write(data, encoding=encoding)
        self._duplex.writable.end(callback)
        return self

    @enable_ki_protection
    def destroy(self, error: BaseException | None = None) -> Self:
        """Close at once, dropping what is unread or unsent. A second call does nothing.

        `error`, if given, is emitted on a tick. ``"close"`` follows in the close phase.
        """
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"a socket is destroyed with an exception or None, not {error!r}")
        self._duplex.link.resource.check_thread()
        self._duplex.destroy(error)
        return self

    @enable_ki_protection
    def set_timeout(self, delay: _core.Delay, callback: Callback | None = None) -> Self:
        """Emit ``"timeout"`` whenever no byte has come or gone for `delay` seconds.

        That does not close the socket. 0 turns it off. `callback` listens once.
        """
        seconds = _core.to_seconds(delay)
        if seconds < 0:
            raise ValueError(f"a socket's timeout must be 0 or more, not {delay!r}")
        if self.destroyed:
            return self
        if callback is not None:
            (self.once if seconds else self.off)("timeout", callback)
        self._duplex.link.set_idle_timeout(seconds)
        return self

    if TYPE_CHECKING:
        on: _Listen[Self]  # type: ignore[assignment]
        once: _Listen[Self]  # type: ignore[assignment]
        add_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_once_listener: _Listen[Self]  # type: ignore[assignment]

    else:

        def on(self, name, listener):
            return super().on(name, listener)._flow_for(name)

        def prepend_listener(self, name, listener):
            return super().prepend_listener(name, listener)._flow_for(name)

    def _flow_for(self, name: Hashable) -> Self:
        return self.resume() if name == "data" and not self.is_paused() else self

    def _update_hold(self) -> None:
        self._duplex.link.update_hold()

    def _set_option(self, level: int, option: int, value: int) -> Self:
        self._options[level, option] = value
        self._apply_options()
        return self

    def _apply_options(self) -> None:
        if self._options and self._sock is not None and isinstance(self._local, tuple):
            for (level, option), value in self._options.items():
                with contextlib.suppress(OSError):  # The BSDs refuse after a reset.
                    self._sock.setsockopt(level, option, value)

    def _start_afresh(self) -> None:
        old = self._duplex.readable
        self._begin(self.allow_half_open)
        self._duplex.readable.flowing = old.flowing
        if old.decoder is not None:
            old.decoder.reset()
            self._duplex.readable.set_decoder(old.decoder)

    def _use(self, sock: socket.socket, peer: Any) -> None:
        self._sock, self._local, self._remote = sock, local_address(sock), to_address(peer)
        self._apply_options()

    def _on_connected(self, sock: socket.socket, transport: DescriptorTransport, peer: Any) -> None:
        self._use(sock, peer)
        duplex, emit = self._duplex, self._duplex.link.events.emit
        if self._tls is None:
            duplex.attach(transport)
        else:
            duplex.attach(TlsTransport(transport, self._tls, lambda: emit("secure_connect")))
        has_backlog = duplex.link.writing
        emit("connect")
        if has_backlog:
            duplex.writable.flush()
        if not self.destroyed:
            emit("ready")


def new_socket(
    sock: Any = None, peer: Any = None, tls: TlsSession | None = None, *, label: str = ""
) -> tuple[Socket, Duplex]:
    """A socket and its inside, for the package to give a transport. `sock` has its options."""
    made = Socket()
    made._tls, made._target = tls, Target(label) if label else None
    if sock is not None:
        made._use(sock, peer)
    return made, made._duplex
