"""A socket's incoming half.

While the socket is *flowing*, each chunk is emitted as it is read. Otherwise chunks wait
in the inbox, and reading stops when that is full, which holds the peer back. ``"end"``
comes when the peer's FIN has been read and the inbox is empty.
"""

from __future__ import annotations

import codecs
import errno
import weakref
from typing import TYPE_CHECKING, Any, Self, TypeVar

from trio.lowlevel import enable_ki_protection

from .. import _core, events
from ._pipe import Pipe
from ._stream import HIGH_WATER_MARK
from ._writable import Writable

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Hashable

    from ._addresses import Callback

Destination = TypeVar("Destination", bound=events.EventEmitter)

_ARRIVED = "more data"  # A private event: the inbox is no longer empty.

_CHUNK = 65536
_READS_PER_POLL = 32  # As in libuv, so that one busy peer cannot starve the rest.


class Readable(Writable):
    __slots__ = ("_awaited", "_decoder", "_flowing", "_iterators", "_pipes", "_resuming")

    def __init__(self) -> None:
        super().__init__()
        self._decoder: codecs.IncrementalDecoder | None = None
        self._flowing: bool | None = None  # None until the first listener, resume or pause.
        self._resuming = False
        self._iterators = 0  # While there is one, chunks leave the inbox only as it asks.
        self._awaited = False
        self._pipes: list[Pipe] = []

    @property
    def readable(self) -> bool:
        """Whether ``"data"`` may still come."""
        return not (self._end_emitted or self._destroyed)

    @property
    def readable_ended(self) -> bool:
        """Whether ``"end"`` has been emitted."""
        return self._end_emitted

    @property
    def readable_length(self) -> int:
        """How much has been read but not emitted, in bytes or, with an encoding, characters."""
        return self._inbox_size

    @property
    def bytes_read(self) -> int:
        """How many bytes have been read from the kernel."""
        return self._bytes_read

    def is_paused(self) -> bool:
        """Whether `pause` has been called since the last `resume`."""
        return self._flowing is False

    @enable_ki_protection
    def set_encoding(self, encoding: str = "utf-8", errors: str = "replace") -> Self:
        """Emit text, not bytes. A character that is split between chunks arrives whole."""
        b"-".decode(encoding, "ignore")  # Refuses codecs, such as hex, that give no text.
        codecs.lookup_error(errors)
        decoder = self._decoder = codecs.getincrementaldecoder(encoding)(errors)
        held = [each if isinstance(each, str) else decoder.decode(each) for each in self._inbox]
        self._inbox.clear()
        self._inbox.extend(filter(None, held))
        self._inbox_size = sum(map(len, held))
        self._update_reading()
        self._end_if_drained()
        return self

    @enable_ki_protection
    def pause(self) -> Self:
        """Stop emitting ``"data"``. Once 64 KiB is waiting, the peer is held back too."""
        if self._flowing is not False:
            self._flowing = False
            self.emit("pause")
        return self

    @enable_ki_protection
    def resume(self) -> Self:
        """Emit ``"data"`` again, from the next tick. With no listener, data is thrown away."""
        if not self._flowing:
            self._resource.check_thread()
            self._flowing = True
            if not (self._resuming or self._destroyed):
                self._resuming = True
                self._resource.tick(self._flow)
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
        Pipe(self, destination, end).open()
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
        return _Chunks(self)

    def _add_listener(self, name: Hashable, listener: Callback, *, first: bool) -> Self:
        super()._add_listener(name, listener, first=first)
        if name == "data" and self._flowing is None:
            self.resume()
        return self

    @enable_ki_protection
    def _on_readable(self) -> None:
        reads = _READS_PER_POLL
        while True:
            try:
                data = self._sock.recv(_CHUNK)  # type: ignore[union-attr]
            except BlockingIOError:
                return
            except OSError as error:
                self._fail(error.with_traceback(None))
                return
            size = len(data)
            if not size:
                self._on_eof()
                return
            self._bytes_read += size
            if self._idle_timer is not None:
                self._idle_timer.refresh()
            if self._flowing and self._decoder is None and not (self._inbox or self._iterators):
                # The hottest path there is: `_receive` and `_emit`, without their calls.
                try:
                    self.emit("data", data)
                except BaseException as error:
                    self._resource.report(error, "data")
            else:
                self._receive(data)
            reads -= 1
            if size < _CHUNK or not reads or self._reader is None or not self._reader.active:
                return

    def _receive(self, data: bytes) -> None:
        chunk: bytes | str = data
        if self._decoder is not None:
            try:
                chunk = self._decoder.decode(data, final=not data)
            except UnicodeError as error:
                self._fail(error.with_traceback(None))
                return
        if not chunk:
            return
        if self._flowing and not (self._inbox or self._iterators):
            self._emit("data", chunk)
        else:
            self._inbox.append(chunk)
            self._inbox_size += len(chunk)
            self._update_reading()
            if self._awaited:
                self._awaited = False
                self.emit(_ARRIVED)

    def _on_eof(self) -> None:
        self._eof = True
        self._update_reading()
        self._receive(b"")  # A decoder may hold part of a character.
        self._end_if_drained()

    def _update_reading(self) -> None:
        if not self._connecting:
            self._watch(self._reader, not self._eof and self._inbox_size < HIGH_WATER_MARK)

    @enable_ki_protection
    def _flow(self) -> None:
        self._resuming = False
        self._emit("resume")
        self._empty_inbox()

    @enable_ki_protection
    def _empty_inbox(self) -> None:
        while self._flowing and self._inbox and not self._iterators:
            self._take_chunk()

    def _forget_iterator(self) -> None:
        self._iterators -= 1
        if self._flowing and self._inbox:
            self._resource.tick(self._empty_inbox)

    @enable_ki_protection
    def _take_chunk(self) -> bytes | str:
        chunk = self._inbox.popleft()
        self._inbox_size -= len(chunk)
        self._resource.run(self._emit, "data", chunk)
        self._update_reading()
        self._end_if_drained()
        return chunk

    def _end_if_drained(self) -> None:
        if self._eof and not self._inbox and self.readable:
            self._resource.tick(self._emit_end)

    @enable_ki_protection
    def _emit_end(self) -> None:
        if not self.readable:
            return
        self._end_emitted = True
        self._emit("end")
        if self._finished:
            self._destroy()
        elif self.writable and not self._allow_half_open:
            self._resource.tick(self.end)


class _Chunks:
    """Takes chunks straight from the inbox, so that a ``break`` loses none."""

    def __init__(self, source: Readable) -> None:
        self._source = source
        self._arrivals = events.on(source, _ARRIVED, close=("end", "close"))
        if source._flowing and not source.listener_count("data"):
            source._flowing = None
        source._iterators += 1
        # Python does not tell an iterator of a `break`. Being dropped is the only sign.
        self._leave = weakref.finalize(self, source._forget_iterator)
        self._leave.atexit = False

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        source = self._source
        await _core.Promise.resolve()  # A checkpoint that an async function may use too.
        # Once destroyed, this waits for "close", so as to be there for an "error" before it.
        while not (source._inbox or source._end_emitted or source._closed):
            source._awaited = True
            if await anext(self._arrivals, None) is None:
                break
        if source._inbox:
            return source._take_chunk()
        self._arrivals.close()
        self._leave()
        if source._error is None and not source._end_emitted:
            # Or half a message would look like a whole one.
            raise ConnectionAbortedError(
                errno.ECONNABORTED, "the socket was destroyed before the peer had finished"
            )
        raise source._error or StopAsyncIteration
