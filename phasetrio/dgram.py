"""Node's ``dgram`` module: UDP sockets, as event emitters."""

from __future__ import annotations

import errno
import socket
from collections import deque
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, overload

import attrs
import outcome
from trio.lowlevel import enable_ki_protection

from . import _core
from ._streams import (
    READS_PER_POLL,
    Callback,
    Data,
    Descriptor,
    Endpoint,
    ScopedEmitter,
    check_callback,
    to_bytes,
    unsent_error,
)
from ._system import sockets
from .events import EventEmitter
from .events._signals import Signal, check_signal
from .net._addresses import Candidate, Target, open_socket, to_pair

if TYPE_CHECKING:
    from collections.abc import Callable
    from enum import Enum

    from ._streams._listener_types import Bare, Emitter, EmitterEvent, OnError

    OnMessage = Callable[[bytes, tuple[str, int]], object]

    class _Listen(Protocol[Emitter]):
        @overload
        def __call__(self, name: Literal["message"], listener: OnMessage) -> Emitter: ...
        @overload
        def __call__(
            self, name: Literal["listening", "connect", "close"], listener: Bare
        ) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["error"], listener: OnError) -> Emitter: ...
        @overload
        def __call__(self, name: EmitterEvent | Enum, listener: Callback) -> Emitter: ...


__all__ = ["Socket", "create_socket"]

# Each kind's family, its loopback address, and the address of every interface.
_KINDS = {"udp4": (socket.AF_INET, "127.0.0.1", "0.0.0.0"), "udp6": (socket.AF_INET6, "::1", "::")}
_LARGEST = 65536


@attrs.frozen
class _Request:
    """A bind, a connect or a send. `finish` gets the error or None, and runs no user code."""

    verb: str
    target: Target | None  # None for whichever peer is connected when its turn comes.
    attempt: Callable[[Any], object]
    finish: Callable[[BaseException | None], object]
    size: int = 0


class Socket(Endpoint):
    """A UDP socket. It belongs to the scope that it was made in, and holds it once bound.

    Events: ``"listening"``, ``"connect"``, ``"message"`` (data, address), ``"error"``
    (error) and ``"close"``. An error does not close the socket.

    Args:
        kind: ``"udp4"`` or ``"udp6"``.
        on_message: Listens for ``"message"``.
        reuse_address: Let other sockets that say so bind the same port.
        signal: A `~phasetrio.node.AbortSignal` that closes the socket.
    """

    @enable_ki_protection
    def __init__(
        self,
        kind: Literal["udp4", "udp6"],
        on_message: OnMessage | None = None,
        *,
        reuse_address: bool = False,
        signal: Signal | None = None,
    ) -> None:
        if kind not in _KINDS:
            raise ValueError(f"the kind of socket must be 'udp4' or 'udp6', not {kind!r}")
        check_signal(signal)
        super().__init__()
        if on_message is not None:
            self.on("message", on_message)
        self._family, self._loopback, self._wildcard = _KINDS[kind]
        self._address: tuple[str, int] | None = None
        self._peer: Any = None  # The address that the kernel has connected us to.
        self._connect_called = False
        self._requests: deque[_Request] = deque()  # One at a time, to keep datagrams in order.
        self._queued = self._reads = 0
        self._look_up: _core.Handle | None = None
        self._found: dict[str, Any] = {}  # Names' addresses, until the queue is empty.
        self._bind_called = self._closed = False
        self._events = ScopedEmitter(self, "socket", self._close)
        self._resource = resource = self._events.resource
        try:
            self._sock = open_socket(self._family, socket.SOCK_DGRAM)
            self._descriptor = Descriptor(resource, self._sock, self._receive, self._serve_requests)
        except OSError:
            self._closed = True
            resource.cancel()
            raise
        if reuse_address:
            sockets.share_port(self._sock)
        self._events.on_abort(signal, lambda _: self._close())
        if resource.stopped:
            self._close()

    def __repr__(self) -> str:
        return f"<dgram.Socket on {Target(*self._address)}>" if self._address else "<dgram.Socket>"

    @property
    def closed(self) -> bool:
        """Whether `close` has been called, or the scope has ended."""
        return self._closed

    @property
    def send_queue_size(self) -> int:
        """How many bytes are waiting for a look-up, or for room in the kernel."""
        return self._queued

    def address(self) -> tuple[str, int] | None:
        """``(host, port)`` once bound. None after `close`, but kept if the scope closed it."""
        return self._address

    @enable_ki_protection
    def bind(
        self,
        port: int | Callback = 0,
        host: str | Callback | None = None,
        callback: Callback | None = None,
    ) -> Self:
        """Begin to receive. ``"listening"`` or ``"error"`` follows.

        Args:
            port: With 0, the system picks one: see `address`.
            host: By default ``"127.0.0.1"``, or ``"::1"`` for ``"udp6"``.
            callback: Listens once for ``"listening"``. It may take the place of either.
        """
        if callable(port) and callback is None:
            return self.bind(0, host, port)
        target, callback = self._parse(port, host, callback)
        if self._bind_called:
            raise RuntimeError(f"{self!r} is already bound. For another port, make another socket")
        self._bind_called = True
        self._update_hold()
        self._request_event("listening", "bind to", target, self._bind, callback)
        return self

    @enable_ki_protection
    def connect(
        self, port: int, host: str | Callback | None = None, callback: Callback | None = None
    ) -> Self:
        """Hear only from this peer, and `send` to it by default. ``"connect"`` follows.

        If it fails, with an ``"error"``, any earlier peer stays connected.
        """
        target, callback = self._parse(port, host, callback)
        if not target.port:
            raise ValueError("a datagram socket cannot connect to port 0")
        self._bind_if_unbound()
        self._connect_called = True
        self._request_event("connect", "connect to", target, self._connect, callback)
        return self

    @enable_ki_protection
    def send(
        self,
        data: Data,
        port: int | Callback | None = None,
        host: str | Callback | None = None,
        callback: Callback | None = None,
        *,
        encoding: str = "utf-8",
    ) -> None:
        """Send one datagram. An unbound socket first takes a free port, on every interface.

        `callback` is called when the kernel has taken it. If it has parameters, they get the
        error or None, and the size. With no callback, an error is an ``"error"`` event.
        """
        payload = data if type(data) is bytes else to_bytes(data, encoding)
        if callable(port) and callback is None:
            port, callback = None, port
        target: Target | None
        if port is None and host is None and self._connect_called:
            target, callback = None, self._parse(0, None, callback)[1]
            attempt: Callback = lambda _: self._send_to_peer(payload)  # noqa: E731
        else:
            target, callback = self._parse(port, host, callback)
            attempt = partial(self._sock.sendto, payload)
            if not target.port:
                raise ValueError("a datagram cannot be sent to port 0")
        self._bind_if_unbound()
        size = len(payload)
        self._request(
            _Request("send to", target, attempt, partial(self._sent, callback, size), size)
        )

    def set_broadcast(self, enable: bool = True) -> Self:
        """Allow datagrams to be sent to a broadcast address."""
        return self.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, bool(enable))

    def setsockopt(self, level: int, option: int, value: int | bytes) -> Self:
        """As `socket.socket.setsockopt`: for buffer sizes, time to live and multicast groups."""
        if self._is_usable():
            self._sock.setsockopt(level, option, value)
        return self

    @enable_ki_protection
    def close(self, callback: Callback | None = None) -> Self:
        """Close at once, and drop what is queued. `callback` listens once for ``"close"``.

        Raises:
            OSError: if it has been closed already, other than by its scope.
        """
        if self._is_usable():
            if callback is not None:
                self.once("close", callback)
            self._close()
        elif callback is not None:
            self._resource.tick(self._events.call_back, callback)
        return self

    if TYPE_CHECKING:
        on: _Listen[Self]  # type: ignore[assignment]
        once: _Listen[Self]  # type: ignore[assignment]
        add_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_once_listener: _Listen[Self]  # type: ignore[assignment]

    def _is_usable(self) -> bool:
        """It is not the caller's mistake if the scope has closed us, so that raises nothing."""
        self._resource.check_thread()
        if self._closed and not self._resource.stopped:
            raise OSError(errno.EBADF, "the socket is closed")
        return not self._closed

    def _parse(
        self, port: Any, host: str | Callback | None, callback: Callback | None
    ) -> tuple[Target, Callback | None]:
        if callable(host) and callback is None:
            host, callback = None, host
        if callback is not None:
            check_callback(callback)
        self._is_usable()
        return Target.of(port, self._loopback if host is None else host), callback

    def _update_hold(self) -> None:
        if not self._closed:
            self._events.hold_scope(self._bind_called)

    def _bind_if_unbound(self) -> None:
        if not self._bind_called:
            self.bind(0, self._wildcard)

    def _bind(self, address: Any) -> None:
        self._sock.bind(address)
        self._address = to_pair(self._sock.getsockname())
        self._descriptor.set_reading(True)

    def _connect(self, address: Any) -> None:
        try:
            self._sock.connect(address)
        except OSError:
            if self._peer is not None:
                self._sock.connect(self._peer)  # The BSDs disconnect before they try.
            raise
        self._peer = address

    def _send_to_peer(self, payload: bytes) -> None:
        if self._peer is None:
            raise OSError(errno.ENOTCONN, "the socket could not connect")
        self._sock.send(payload)

    def _request_event(
        self, event: str, verb: str, target: Target, attempt: Callback, callback: Callback | None
    ) -> None:
        @enable_ki_protection
        def announce(error: BaseException | None) -> None:
            if self._closed:
                return
            if error is None:
                self._events.emit(event)
                return
            if callback is not None:
                self.off(event, callback)
            self._bind_called = self._address is not None  # So that it can be tried again.
            self._update_hold()
            self._events.emit("error", error)

        if callback is not None:
            EventEmitter.once(self, event, callback)
        self._request(_Request(verb, target, attempt, partial(self._resource.tick, announce)))

    def _request(self, request: _Request) -> None:
        if self._closed:
            request.finish(unsent_error())
            return
        self._requests.append(request)
        self._queued += request.size
        if len(self._requests) == 1:
            self._serve_requests()

    @enable_ki_protection
    def _serve_requests(self) -> None:
        while self._requests:
            request = self._requests[0]
            target, address = request.target, None
            if target is not None and (address := self._known_address(target)) is None:
                self._look_up = self._resource.run(target.look_up, self._looked_up, self._family)
                break
            try:
                if self._address is None and request.attempt != self._bind:
                    raise OSError("the socket could not be bound")
                request.attempt(address)
            except BlockingIOError:
                self._descriptor.set_writing(True)
                return
            except OSError as error:
                target = target or Target(*to_pair(self._peer or ("the peer", None)))
                self._finish_request(target.explain(error, request.verb))
            else:
                self._finish_request(None)
        else:
            self._found.clear()
        self._descriptor.set_writing(False)

    def _known_address(self, target: Target) -> tuple[Any, ...] | None:
        """None if its host is a name that has yet to be looked up."""
        if found := self._found.get(target.name):
            return found[0], target.port, *found[2:]
        try:
            socket.inet_pton(self._family, target.name)
        except (OSError, UnicodeError):
            return None
        return target.name, target.port

    @enable_ki_protection
    def _looked_up(self, result: outcome.Outcome[list[Candidate]]) -> None:
        if isinstance(result, outcome.Error):
            self._finish_request(result.error.with_traceback(None))
        else:
            target = self._requests[0].target
            assert target is not None
            self._found[target.name] = result.unwrap()[0][1]
        self._serve_requests()

    def _finish_request(self, error: BaseException | None) -> None:
        request = self._requests.popleft()
        self._queued -= request.size
        request.finish(error)

    def _sent(self, callback: Callback | None, size: int, error: BaseException | None) -> None:
        if callback is not None:
            self._resource.tick(self._events.call_back, callback, error, 0 if error else size)
        elif error is not None and not self._closed:
            self._resource.tick(self._events.emit, "error", error)

    @enable_ki_protection
    def _receive(self) -> bool:
        """Take one datagram, and return whether to be called again in this poll."""
        try:
            data, address = self._sock.recvfrom(_LARGEST)
        except BlockingIOError:
            self._reads = 0
            return False
        except OSError as error:  # Such as a connected peer's refusal of an earlier datagram.
            if failure := sockets.receive_error(error, is_connected=self._peer is not None):
                self._events.emit("error", failure.with_traceback(None))
        else:
            self._events.emit("message", data, to_pair(address))
        self._reads = (self._reads + 1) % READS_PER_POLL
        return self._reads > 0

    def _close(self) -> None:
        if self._closed:
            return
        self._closed = True
        # A task learns of its cancellation only at a checkpoint, and may ask for this first.
        if not self._resource.stopped:
            self._address = None
        _core.clear_timeout(self._look_up)
        self._descriptor.close()
        while self._requests:
            self._finish_request(unsent_error())
        self._resource.tick(self._events.emit_close)
        self._resource.cancel()


def create_socket(
    kind: Literal["udp4", "udp6"],
    on_message: OnMessage | None = None,
    *,
    reuse_address: bool = False,
    signal: Signal | None = None,
) -> Socket:
    """Make a `Socket`, which has the same arguments. Then call `~Socket.bind`, or just send."""
    return Socket(kind, on_message, reuse_address=reuse_address, signal=signal)
