"""A socket's incoming half.

Node has two ways to read a socket, and a program may mix them. While the socket is *flowing*,
each chunk is emitted as ``"data"`` as soon as it is read. Otherwise chunks wait in the inbox.
Reading stops when the inbox is full, which holds the peer back. ``"end"`` comes when the
peer's FIN has been read and the inbox is empty.

An ``async for`` is not waiting for a chunk while its body runs. If the socket flowed at that
moment, the loop would miss chunks. So while any iterator exists, chunks leave the inbox only
when an iterator asks for one. That lasts until the iterator is closed or dropped.
"""

import codecs
import errno
import weakref
from collections import deque
from collections.abc import Callable, Coroutine
from typing import Any

from trio.lowlevel import enable_ki_protection

from ._link import HIGH_WATER_MARK, Link, Waiters, already

_LARGEST_PIPE = 1 << 20  # What Linux lets a process make one hold.


def check_encoding(encoding: str) -> None:
    b"-".decode(encoding, "ignore")  # Refuses codecs, such as hex, that give no text.


class ReadableHalf:
    def __init__(self, link: Link, after_end: Callable[[], None]) -> None:
        self.link = link
        self.inbox: deque[bytes | str] = deque()
        self.size = self.bytes_read = 0
        self.iterators = 0
        self.decoder: codecs.IncrementalDecoder | None = None
        self.flowing: bool | None = None  # None until the first listener, resume or pause.
        self.eof = self.ended = False
        self.changes = Waiters(link.resource)  # A chunk has come, or "end", or "close".
        self._emitter = link.events.emitter
        self._after_end = after_end
        self._limit = HIGH_WATER_MARK
        self._resuming = self._ends_unread = False

    @property
    def is_open(self) -> bool:
        return not (self.ended or self.link.destroyed)

    def set_decoder(self, decoder: codecs.IncrementalDecoder) -> None:
        """Use it for all that is not yet text, the old decoder's part of a character included."""
        old, self.decoder = self.decoder, decoder
        if old is None:
            undecoded = [each for each in self.inbox if isinstance(each, bytes)]
            self.discard()
        elif type(old) is type(decoder):
            undecoded = []
            decoder.setstate(old.getstate())
        else:
            undecoded = [old.getstate()[0]]
        for data in undecoded:
            self._store(self._decode(data))
        if self.eof:
            self._store(self._decode(b"", final=True))
        self.update()

    def pause(self) -> None:
        if self.flowing is not False:
            self.flowing = False
            self._emitter.emit("pause")

    def resume(self) -> None:
        self.link.resource.check_thread()
        if not self.flowing:
            self.flowing = True
            if not (self._resuming or self.link.destroyed):
                self._resuming = True
                self.link.resource.tick(self._emit_resume)

    def on_data(self, data: bytes) -> None:
        link = self.link
        self.bytes_read += len(data)
        if link.idle_timer is not None:
            link.idle_timer.refresh()
        if self.flowing and self.decoder is None and not (self.inbox or self.iterators):
            # The hottest path there is: `_receive` and `ScopedEmitter.emit`, without their calls.
            try:
                self._emitter.emit("data", data)
            except BaseException as error:
                link.resource.report(error, "data")
        else:
            self._receive(self._decode(data))

    def on_eof(self) -> None:
        self.eof = True
        self._receive(self._decode(b"", final=True))  # A decoder may hold part of a character.
        self.update()

    def update(self) -> None:
        """Read if there is room, and end if there is nothing left."""
        self.link.set_reading(not (self.eof or self.ended) and self.size < self._limit)
        if self._may_end():
            self.link.resource.tick(self._emit_end)

    @enable_ki_protection
    def run_to_end(self) -> None:
        """For the pipe of a child that has exited. What nobody reads is kept for an iterator."""
        self._ends_unread, self._limit = True, 2 * _LARGEST_PIPE
        if self._emitter.listener_count("data"):
            self.resume()
        self.update()

    def discard(self) -> None:
        self.inbox.clear()
        self.size = 0

    @enable_ki_protection
    def take_chunk(self) -> bytes | str:
        chunk = self.inbox.popleft()
        self.size -= len(chunk)
        self.link.resource.run(self.link.events.emit, "data", chunk)
        self.update()
        return chunk

    def add_iterator(self) -> None:
        if self.flowing and not (self.iterators or self._emitter.listener_count("data")):
            self.flowing = None
        self.iterators += 1

    def remove_iterator(self) -> None:
        self.iterators -= 1
        if self.inbox and not self.iterators:
            self.link.resource.tick(self._flow)

    def _may_end(self) -> bool:
        if not (self.eof and self.is_open):
            return False
        has_reader = self.iterators or self._emitter.listener_count("data")
        return not self.inbox or (self._ends_unread and not has_reader)

    def _decode(self, data: bytes, *, final: bool = False) -> bytes | str:
        try:
            return data if self.decoder is None else self.decoder.decode(data, final)
        except UnicodeError as error:
            self.link.fail(error)
            return ""

    def _receive(self, chunk: bytes | str) -> None:
        if chunk and self.flowing and not (self.inbox or self.iterators):
            self.link.events.emit("data", chunk)
        elif chunk:
            self._store(chunk)
            self.update()

    def _store(self, chunk: bytes | str) -> None:
        if chunk and (self.ended or not self.link.destroyed):
            self.inbox.append(chunk)
            self.size += len(chunk)
            self.changes.wake()

    @enable_ki_protection
    def _emit_resume(self) -> None:
        self._resuming = False
        self.link.events.emit("resume")
        self._flow()

    @enable_ki_protection
    def _flow(self) -> None:
        while self.flowing and self.inbox and not self.iterators:
            self.take_chunk()
        self.update()

    @enable_ki_protection
    def _emit_end(self) -> None:
        if self._may_end():
            self.ended = True
            self.changes.wake()
            self.link.events.emit("end")
            self._after_end()


class Chunks:
    """Takes chunks straight from the inbox, so that a ``break`` loses none."""

    def __init__(self, source: ReadableHalf) -> None:
        self._source = source
        source.add_iterator()
        # Python does not tell an iterator of a `break`. Being dropped is the only sign.
        self._leave = weakref.finalize(self, source.remove_iterator)
        self._leave.atexit = False

    def __aiter__(self) -> "Chunks":
        return self

    def __anext__(self) -> Coroutine[Any, Any, Any]:
        # The traceback of a cancelled wait would keep `self` alive, so this is not a method.
        return _next_chunk(self._source, self._leave)

    async def aclose(self) -> None:
        """Leave the rest to listeners, as dropping the iterator would."""
        self._leave()


async def _next_chunk(source: ReadableHalf, leave: Callable[[], object]) -> bytes | str:
    link = source.link
    source.add_iterator()  # The caller may have dropped it, as in `anext(aiter(socket))`.
    try:
        await already(None)  # A checkpoint that an async function may use too.
        # A destroyed socket may still emit "error", which is ours to raise. So wait for "close".
        while not (source.inbox or source.ended or link.closed):
            await source.changes.wait()
        if source.inbox:
            return source.take_chunk()
    finally:
        source.remove_iterator()
    leave()
    if link.error is None and not source.ended:
        # If we just stopped, half a message would look like a whole one.
        raise ConnectionAbortedError(
            errno.ECONNABORTED, "the socket was destroyed before the peer had finished"
        )
    raise link.error or StopAsyncIteration
