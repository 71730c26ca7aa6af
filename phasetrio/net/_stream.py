"""The bottom of a `Socket`: its state, its descriptor, and how it is destroyed.

`Readable` and `Writable` add a direction each, and `Socket` adds connecting.
"""

from __future__ import annotations

import errno
from collections import deque
from typing import TYPE_CHECKING, Any, Self

from trio.lowlevel import enable_ki_protection

from .. import _core
from ._endpoint import Endpoint

if TYPE_CHECKING:
    import socket

    from ._addresses import Callback
    from ._server import Server

HIGH_WATER_MARK = 65536


class Stream(Endpoint):
    # Slots, because CPython is slower to look things up in a dict as big as this would be.
    __slots__ = (
        "_bytes_read",
        "_bytes_written",
        "_closed",
        "_connecting",
        "_destroyed",
        "_end_callbacks",
        "_end_emitted",
        "_ending",
        "_eof",
        "_errand",
        "_error",
        "_finished",
        "_idle_timer",
        "_inbox",
        "_inbox_size",
        "_needs_drain",
        "_outbox",
        "_outbox_size",
        "_reader",
        "_resource",
        "_sending_thread",
        "_server",
        "_sock",
        "_writer",
    )

    _allow_half_open: bool

    def _begin(self) -> None:
        """Start a life in the current scope. A socket that connects again has several."""
        self._resource = _core.Resource("socket", self.__repr__, self._destroy).unref()
        self._server: Server | None = None
        self._sock: socket.socket | None = None
        self._reader: _core.Readiness | None = None
        self._writer: _core.Readiness | None = None
        self._errand: _core.Handle | None = None  # A look-up, or a callback in pending.
        self._idle_timer: _core.Timeout | None = None
        self._connecting = self._destroyed = self._closed = False
        self._error: BaseException | None = None

        self._inbox: deque[bytes | str] = deque()
        self._inbox_size = self._bytes_read = 0
        self._eof = self._end_emitted = False

        self._outbox: deque[tuple[memoryview, Callback | None]] = deque()
        self._outbox_size = self._bytes_written = 0
        self._end_callbacks: list[Callback] = []
        # The loop's thread while connected, not ending and with nothing queued, else None.
        # Comparing it with the caller's is all that `write` has to check.
        self._sending_thread: int | None = None
        self._needs_drain = self._ending = self._finished = False

        if self._resource.stopped:
            self._destroy()

    @property
    def destroyed(self) -> bool:
        """Whether the socket is past use. ``"close"`` has come, or is on its way."""
        return self._destroyed

    @property
    def closed(self) -> bool:
        """Whether ``"close"`` has been emitted."""
        return self._closed

    @property
    def errored(self) -> BaseException | None:
        """The error that the socket was destroyed with, if any."""
        return self._error

    @enable_ki_protection
    def destroy(self, error: BaseException | None = None) -> Self:
        """Close at once, dropping what is unread or unsent. A second call does nothing.

        `error`, if given, is emitted on a tick. ``"close"`` follows in the close phase.
        """
        if error is not None and not isinstance(error, BaseException):
            raise TypeError(f"a socket is destroyed with an exception or None, not {error!r}")
        self._resource.check_thread()
        self._destroy(error)
        return self

    @enable_ki_protection
    def set_timeout(self, delay: _core.Delay, callback: Callback | None = None) -> Self:
        """Emit ``"timeout"`` whenever nothing has been read or written for `delay` seconds.

        That does not close the socket. 0 turns it off. `callback` listens once.
        """
        seconds = _core.to_seconds(delay)
        if seconds < 0:
            raise ValueError(f"a socket's timeout must be 0 or more, not {delay!r}")
        if self._destroyed:
            return self
        if callback is not None:
            (self.once if seconds else self.off)("timeout", callback)
        _core.clear_timeout(self._idle_timer)
        self._idle_timer = None
        if seconds:
            timer = self._resource.run(_core.set_timeout, self._on_idle, seconds)
            self._idle_timer = timer.unref()
        return self

    def _on_idle(self) -> None:
        self._emit("timeout")

    def _note_activity(self) -> None:
        if self._idle_timer is not None:
            self._idle_timer.refresh()

    def _update_hold(self) -> None:
        if self._destroyed:
            return
        waiting = (
            self._connecting
            or (self._reader is not None and self._reader.active)
            or (self._writer is not None and self._writer.active)
        )
        if waiting and self._refd:
            self._resource.ref()
        else:
            self._resource.unref()

    def _watch(self, readiness: _core.Readiness | None, wanted: bool) -> None:
        if readiness is not None and readiness.active != wanted:
            if wanted:
                readiness.start()
            else:
                readiness.stop()
            self._update_hold()

    def _in_pending(self, fn: Callback, *args: Any) -> None:
        self._errand = self._resource.run(_core.set_pending, fn, *args)

    def _detach(self) -> socket.socket | None:
        """Stop polling the descriptor, and hand it over to be closed."""
        for readiness in (self._reader, self._writer):
            if readiness is not None:
                readiness.stop()
        sock, self._sock, self._reader, self._writer = self._sock, None, None, None
        return sock

    def _fail(self, error: BaseException) -> None:
        """Destroy for a reason that is the peer's or the network's, not the program's."""
        self._destroy(error, peers_fault=True)

    def _destroy(
        self, error: BaseException | None = None, *, peers_fault: bool = False, linger: bool = False
    ) -> None:
        """Runs no user code. With `linger`, the descriptor stays open until the close phase."""
        if self._destroyed:
            return
        self._destroyed = True
        self._error = error
        self._connecting = False
        self._sending_thread = None
        _core.clear_timeout(self._errand)
        _core.clear_timeout(self._idle_timer)
        self._errand = self._idle_timer = None
        sock = self._detach()
        if sock is not None and not linger:
            sock.close()

        unanswered = [callback for _, callback in self._outbox if callback is not None]
        unanswered += self._end_callbacks
        self._end_callbacks = []
        self._outbox.clear()
        self._inbox.clear()
        self._outbox_size = self._inbox_size = 0

        if error is not None:
            self._resource.tick(self._emit_error, error, peers_fault)
        if self._server is not None:
            self._server._forget_connection()
        self._resource.on_close(self._on_close, sock, unanswered, error)
        self._resource.cancel()

    @enable_ki_protection
    def _emit_error(self, error: BaseException, peers_fault: bool) -> None:
        if peers_fault and self._server is not None and "error" not in self._listeners:
            self._server._emit("client_error", error, self)
        else:
            self._emit("error", error)

    @enable_ki_protection
    def _on_close(
        self, sock: socket.socket | None, unanswered: list[Callback], error: BaseException | None
    ) -> None:
        if sock is not None:
            sock.close()
        for callback in unanswered:
            self._call_back(callback, error or unsent_error())
        self._closed = True
        self._emit("close", error is not None)


def unsent_error() -> OSError:
    return OSError(errno.ECANCELED, "the socket was destroyed before this was sent")
