"""A socket's outgoing half.

A write goes straight to the transport if it can. What is left waits in the outbox, and is sent in
the poll phase. Once `end` has been called and the outbox is empty, the pending phase sends FIN.
"""

import errno
from collections import deque
from itertools import islice
from threading import get_ident
from typing import TypeAlias

from trio.lowlevel import enable_ki_protection

from .. import _core
from ._endpoint import Callback
from ._link import HIGH_WATER_MARK, Link, Waiters
from ._readable import ReadableHalf

Data: TypeAlias = bytes | bytearray | memoryview | str

_MAX_BUFFERS = 1024  # IOV_MAX, on Linux and the BSDs.


def to_bytes(data: Data, encoding: str) -> bytes:
    if isinstance(data, str):
        return data.encode(encoding)
    try:
        return memoryview(data).tobytes()  # A copy, since the caller may reuse its buffer.
    except TypeError:
        raise TypeError(f"a socket takes bytes or text, not {type(data).__name__}") from None


def unsent_error() -> OSError:
    return OSError(errno.ECANCELED, "the socket was destroyed before this was sent")


class WritableHalf:
    def __init__(self, link: Link, readable: ReadableHalf) -> None:
        self.size = self.bytes_written = 0
        self.needs_drain = self.ending = self.finished = False
        self.drains = Waiters(link.resource)  # Woken by "drain", "finish" or "close".
        self._link = link
        self._readable = readable
        self._outbox: deque[tuple[memoryview, Callback | None]] = deque()
        self._end_callbacks: list[Callback] = []
        self._shutdown: _core.Handle | None = None
        # The loop's thread while connected, not ending and with nothing queued, else None.
        # Comparing it with the caller's is all that `write` has to check.
        self._sending_thread: int | None = None

    @property
    def is_open(self) -> bool:
        return not (self.ending or self._link.destroyed)

    def start(self) -> None:
        if self._outbox or self.ending:
            self._link.set_writing(True)
        else:
            self._sending_thread = get_ident()

    def write(self, data: bytes, callback: Callback | None) -> bool:
        if self._sending_thread != get_ident():
            return self._write_later(data, callback)
        link = self._link
        try:
            sent = link.transport.write(data)  # type: ignore[union-attr]
        except BlockingIOError:
            sent = 0
        except OSError as error:
            return self._refuse(error.with_traceback(None), callback, peers_fault=True)
        size = len(data)
        self.bytes_written += size
        if link.idle_timer is not None and sent:
            link.idle_timer.refresh()
        if sent < size:
            self._sending_thread = None
            link.set_writing(True)
            return self._enqueue(memoryview(data)[sent:], callback)
        if callback is not None:
            self._call_back_soon(callback)
        return True

    def end(self, callback: Callback | None) -> None:
        if callback is not None:
            if self.finished:
                error = BrokenPipeError(errno.EPIPE, "the socket has already finished")
                self._call_back_soon(callback, error)
            elif self._link.destroyed:
                self._call_back_soon(callback, unsent_error())
            else:
                self._end_callbacks.append(callback)
        if self.is_open:
            self.ending = True
            if self._sending_thread is not None:
                self._sending_thread = None
                self._begin_shutdown()

    def flush(self) -> None:
        """Send from the outbox, and tell users how far that got."""
        link = self._link
        completed: list[Callback] = []
        try:
            while self._outbox and self._send_some(completed):
                link.note_progress()
        except BlockingIOError:
            pass
        except OSError as error:
            link.fail(error)
        if not (self._outbox or link.destroyed):
            link.set_writing(False)
            if self.ending:
                self._begin_shutdown()
            else:
                self._sending_thread = get_ident()
                if self.needs_drain:
                    self.needs_drain = False
                    self.drains.wake(True)
                    link.events.emit("drain")
        for callback in completed:
            link.events.call_back(callback)

    def discard(self) -> list[Callback]:
        """Drop what is unsent, and return the callbacks that have yet to be called."""
        pending = [callback for _, callback in self._outbox if callback is not None]
        pending += self._end_callbacks
        _core.clear_timeout(self._shutdown)
        self._outbox.clear()
        self.size, self._end_callbacks, self._sending_thread = 0, [], None
        return pending

    def _call_back_soon(self, callback: Callback, error: OSError | None = None) -> None:
        self._link.resource.tick(self._link.events.call_back, callback, error)

    def _write_later(self, data: bytes, callback: Callback | None) -> bool:
        link = self._link
        link.resource.check_thread()
        if self.ending:
            peers_fault = self._readable.eof and self._readable.ended
            why = "the peer has ended the connection" if peers_fault else "write after end()"
            error = BrokenPipeError(errno.EPIPE, why)
            return self._refuse(error, callback, peers_fault=peers_fault)
        if link.destroyed:
            return self._refuse(unsent_error(), callback)
        if link.transport is None and not link.connecting:
            return self._refuse(OSError(errno.ENOTCONN, "write before connect()"), callback)
        self.bytes_written += len(data)
        return self._enqueue(memoryview(data), callback)

    def _refuse(
        self, error: OSError, callback: Callback | None, *, peers_fault: bool = False
    ) -> bool:
        if callback is not None:
            self._call_back_soon(callback, error)
        self._link.destroy(error, peers_fault=peers_fault)
        return False

    def _enqueue(self, data: memoryview, callback: Callback | None) -> bool:
        self._outbox.append((data, callback))
        self.size += len(data)
        if self.size < HIGH_WATER_MARK:
            return True
        self.needs_drain = True
        return False

    def _send_some(self, completed: list[Callback]) -> bool:
        outbox, transport = self._outbox, self._link.transport
        assert transport is not None
        left = sent = transport.write_many([data for data, _ in islice(outbox, _MAX_BUFFERS)])
        self.size -= sent
        while outbox and len(outbox[0][0]) <= left:
            data, callback = outbox.popleft()
            left -= len(data)
            if callback is not None:
                completed.append(callback)
        if left:
            data, callback = outbox[0]
            outbox[0] = data[left:], callback
        return sent > 0

    def _begin_shutdown(self) -> None:
        # If the peer has ended too, Node closes within this iteration, before a peer in the same
        # loop can see our FIN. Our pending phase is an iteration later. To keep the same order of
        # events, FIN may then wait for the close phase.
        run = self._link.resource.run
        may_wait = self._readable.ended and run(_core.current_phase) is _core.Phase.POLL
        self._shutdown = run(_core.set_pending, self._shut_down, may_wait)

    @enable_ki_protection
    def _shut_down(self, may_wait: bool) -> None:
        link = self._link
        assert link.transport is not None
        try:
            if link.transport.shut_down(may_wait_for_close=may_wait):
                link.resource.tick(self._finish)
            else:
                link.set_writing(True)
        except OSError as error:
            link.fail(error)

    @enable_ki_protection
    def _finish(self) -> None:
        if self._link.destroyed:
            return
        self.finished = True
        callbacks, self._end_callbacks = self._end_callbacks, []
        for callback in callbacks:
            self._link.events.call_back(callback)
        self.drains.wake(False)
        self._link.events.emit("finish")
        if self._readable.ended:
            self._link.destroy()
