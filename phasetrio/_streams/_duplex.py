"""One connection, from before it has a transport until ``"close"``."""

from trio.lowlevel import enable_ki_protection

from ..events import ERROR_MONITOR
from ._endpoint import Callback, Endpoint, ScopedEmitter
from ._link import Link
from ._readable import ReadableHalf
from ._transport import Receiver, Transport
from ._writable import WritableHalf, unsent_error


class Duplex:
    """Joins the two halves, and destroys them. Their events come from `socket`."""

    def __init__(self, socket: Endpoint, end: Callback, *, allow_half_open: bool) -> None:
        self.link = link = Link(ScopedEmitter(socket, "socket", self.destroy), self.destroy)
        self.readable = readable = ReadableHalf(link, self._after_end)
        self.writable = WritableHalf(link, readable)
        self.receiver = Receiver(
            readable.on_data, readable.on_eof, self.writable.flush, link.fail, self._on_closed
        )
        self.allow_half_open = allow_half_open
        self.on_destroy: list[Callback] = []  # None of these may run user code.
        self.on_client_error: Callback | None = None
        self.after_close: Callback | None = None
        self._socket = socket
        self._end = end
        self._pending_callbacks: list[Callback] = []

    def restrict(self, *, reads: bool, writes: bool) -> None:
        """A direction that the transport lacks counts as over from the start."""
        self.readable.ended = not reads
        self.writable.ending = self.writable.finished = not writes

    def begin_connecting(self) -> None:
        """Queue what is written, and hold the scope, until `attach`."""
        self.link.connecting = True
        self.link.update_hold()
        self.link.note_progress()

    def attach(self, transport: Transport) -> None:
        self.link.transport = transport
        self.link.connecting = False
        self.link.note_progress()
        self.readable.update()
        self.writable.start()
        transport.start(self.receiver)

    def destroy(
        self, error: BaseException | None = None, *, peers_fault: bool = False, reset: bool = False
    ) -> None:
        """Runs no user code, since a scope calls it from inside trio's cancellation."""
        link = self.link
        if link.destroyed:
            return
        transport, link.transport = link.transport, None
        link.destroyed, link.connecting, link.error = True, False, error
        link.set_idle_timeout(0)
        abruptly = reset or error is not None or self.writable.size > 0
        if not self.readable.ended:
            self.readable.discard()
        self._pending_callbacks = self.writable.discard()
        if error is not None:
            link.resource.tick(self._emit_error, error, peers_fault)
        while self.on_destroy:
            self.on_destroy.pop()()
        if transport is None:
            link.resource.on_close(self._on_closed)
        else:
            transport.close(abruptly=abruptly)
        link.resource.cancel()

    def _after_end(self) -> None:
        if self.writable.finished:
            self.destroy()
        elif self.writable.is_open and not self.allow_half_open:
            self.link.resource.tick(self._end)

    @enable_ki_protection
    def _emit_error(self, error: BaseException, peers_fault: bool) -> None:
        is_unhandled = not self._socket.listener_count("error")
        if is_unhandled and self.readable.iterators:
            self.link.events.emit(ERROR_MONITOR, error)  # The iterator will raise it.
        elif is_unhandled and peers_fault and self.on_client_error is not None:
            self.on_client_error(error)
        else:
            self.link.events.emit("error", error)

    @enable_ki_protection
    def _on_closed(self, error: Exception | None = None) -> None:
        link = self.link
        if error is not None and link.error is None:  # As in Node, a socket has one error at most.
            link.error = error
            link.events.emit("error", error)
        callbacks, self._pending_callbacks = self._pending_callbacks, []
        for callback in callbacks:
            link.events.call_back(callback, link.error or unsent_error())
        link.closed = True
        self.readable.changes.wake()
        self.writable.drains.wake(False)
        link.events.emit_close(link.error is not None)
        if self.after_close is not None:
            self.after_close()
