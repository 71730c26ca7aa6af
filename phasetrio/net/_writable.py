"""A socket's outgoing half.

A write goes straight to the kernel if it can. What is left waits in the outbox, and is
sent in poll. Once the socket is ending and the outbox is empty, FIN is sent in pending.
"""

from __future__ import annotations

import errno
import socket
from itertools import islice
from threading import get_ident
from typing import TYPE_CHECKING, Self, TypeAlias

from trio.lowlevel import enable_ki_protection

from .. import _core
from ._stream import HIGH_WATER_MARK, Stream, unsent_error

if TYPE_CHECKING:
    from ._addresses import Callback

Data: TypeAlias = bytes | bytearray | memoryview | str

_MOST_BUFFERS = 1024  # IOV_MAX, on Linux and the BSDs.


def _to_bytes(data: Data, encoding: str) -> bytes:
    if isinstance(data, str):
        return data.encode(encoding)
    try:
        return memoryview(data).tobytes()  # A copy, since the caller may reuse its buffer.
    except TypeError:
        raise TypeError(f"a socket takes bytes or text, not {type(data).__name__}") from None


def _check_callback(callback: object) -> None:
    if isinstance(callback, str):
        raise TypeError(
            f"expected a function, but got {callback!r}. "
            f"Give an encoding by name, as in write(data, encoding={callback!r})"
        )
    _core.check_callable(callback)


class Writable(Stream):
    __slots__ = ()

    @property
    def writable(self) -> bool:
        """Whether `write` may be called: the socket has been neither ended nor destroyed."""
        return not (self._ending or self._destroyed)

    @property
    def writable_ended(self) -> bool:
        """Whether `end` has been called."""
        return self._ending

    @property
    def writable_finished(self) -> bool:
        """Whether ``"finish"`` has been emitted."""
        return self._finished

    @property
    def writable_length(self) -> int:
        """How many written bytes the kernel has yet to take."""
        return self._outbox_size

    @property
    def writable_need_drain(self) -> bool:
        """Whether `write` has returned False, and ``"drain"`` is still to come."""
        return self._needs_drain and self.writable

    @property
    def bytes_written(self) -> int:
        """How many bytes `write` has accepted."""
        return self._bytes_written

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
            data = _to_bytes(data, encoding)
        if callback is not None:
            _check_callback(callback)
        if self._sending_thread != get_ident():
            return self._write_later(data, callback)
        try:
            sent = self._sock.send(data)  # type: ignore[union-attr]
        except BlockingIOError:
            sent = 0
        except OSError as error:
            return self._refuse(error.with_traceback(None), callback, peers_fault=True)
        size = len(data)
        self._bytes_written += size
        if self._idle_timer is not None:
            self._idle_timer.refresh()
        if sent < size:
            self._sending_thread = None
            self._watch(self._writer, True)
            return self._enqueue(memoryview(data)[sent:], callback)
        if callback is not None:
            self._resource.tick(self._call_back, callback)
        return True

    @enable_ki_protection
    def drained(self) -> _core.Promise[bool]:
        """A promise that waits for ``"drain"``, if one is due, and gives `writable`.

        Unlike ``events.once(socket, "drain")``, it also settles if the socket closes.
        """
        promise, resolve, _ = _core.Promise.with_resolvers()
        endings = ("drain", "finish", "close") if self.writable_need_drain else ()

        def settle(*_: object) -> None:
            for name in endings:
                self.off(name, settle)
            resolve(self.writable)

        for name in endings:
            self.on(name, settle)
        if not endings:
            settle()
        return promise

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
            _check_callback(callback)
        self._resource.check_thread()
        if data is not None:
            self.write(data, encoding=encoding)
        if callback is not None:
            if self._finished:
                error: OSError = BrokenPipeError(errno.EPIPE, "the socket has already finished")
                self._resource.tick(self._call_back, callback, error)
            elif self._destroyed:
                self._resource.tick(self._call_back, callback, unsent_error())
            else:
                self._end_callbacks.append(callback)
        if self.writable:
            self._ending = True
            if self._sending_thread is not None:
                self._sending_thread = None
                self._begin_shutdown()
        return self

    def _write_later(self, data: bytes, callback: Callback | None) -> bool:
        self._resource.check_thread()
        if self._ending:
            why = "the peer has ended the connection" if self._end_emitted else "write after end()"
            error = BrokenPipeError(errno.EPIPE, why)
            return self._refuse(error, callback, peers_fault=self._end_emitted)
        if self._destroyed:
            return self._refuse(unsent_error(), callback)
        if self._sock is None and not self._connecting:
            return self._refuse(OSError(errno.ENOTCONN, "write before connect()"), callback)
        self._bytes_written += len(data)
        self._note_activity()
        return self._enqueue(memoryview(data), callback)

    def _refuse(
        self, error: OSError, callback: Callback | None, *, peers_fault: bool = False
    ) -> bool:
        if callback is not None:
            self._resource.tick(self._call_back, callback, error)
        self._destroy(error, peers_fault=peers_fault)
        return False

    def _enqueue(self, data: memoryview, callback: Callback | None) -> bool:
        self._outbox.append((data, callback))
        self._outbox_size += len(data)
        if self._outbox_size < HIGH_WATER_MARK:
            return True
        self._needs_drain = True
        return False

    def _flush(self) -> None:
        """Send from the outbox, and tell users how far that got."""
        try:
            answered = self._send_queued()
        except OSError as error:
            self._fail(error.with_traceback(None))
            return
        self._watch(self._writer, bool(self._outbox))
        if not self._outbox:
            if self._ending:
                self._begin_shutdown()
            else:
                self._sending_thread = get_ident()
                if self._needs_drain:
                    self._needs_drain = False
                    self._emit("drain")
        for callback in answered:
            self._call_back(callback)

    def _send_queued(self) -> list[Callback]:
        outbox = self._outbox
        if not outbox:
            return []
        assert self._sock is not None
        try:
            sent = self._sock.sendmsg([data for data, _ in islice(outbox, _MOST_BUFFERS)])
        except BlockingIOError:
            return []
        self._outbox_size -= sent
        self._note_activity()
        answered = []
        while outbox and len(outbox[0][0]) <= sent:
            data, callback = outbox.popleft()
            sent -= len(data)
            if callback is not None:
                answered.append(callback)
        if sent:
            data, callback = outbox[0]
            outbox[0] = data[sent:], callback
        return answered

    def _begin_shutdown(self) -> None:
        # Node would finish and close within this iteration, before a peer in the same loop
        # could see FIN. Our pending phase is in the next, so FIN waits for the close phase.
        linger = self._end_emitted and self._resource.run(_core.current_phase) is _core.Phase.POLL
        self._in_pending(self._shut_down, linger)

    @enable_ki_protection
    def _shut_down(self, linger: bool) -> None:
        assert self._sock is not None
        if not linger:
            try:
                self._sock.shutdown(socket.SHUT_WR)
            except OSError as error:
                if error.errno != errno.ENOTCONN:  # That is a reset, which reading will report.
                    self._fail(error.with_traceback(None))
                    return
        self._resource.tick(self._finish, linger)

    @enable_ki_protection
    def _finish(self, linger: bool) -> None:
        if self._destroyed:
            return
        self._finished = True
        callbacks, self._end_callbacks = self._end_callbacks, []
        for callback in callbacks:
            self._call_back(callback)
        self._emit("finish")
        if self._end_emitted:
            self._destroy(linger=linger)
