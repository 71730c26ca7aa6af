"""Descriptors that the poll phase watches, and the transport over one."""

import errno
import socket
from collections.abc import Callable
from functools import partial
from selectors import EVENT_READ, EVENT_WRITE
from typing import Protocol

from trio.lowlevel import enable_ki_protection

from .. import _core
from .._simulation import SimulatedSocket
from .._system.forking import after_fork_in_child
from .._system.pipes import PipeEnd
from ._transport import CHUNK, Receiver, first_chunk

READS_PER_POLL = 32  # As in libuv, so that one busy peer cannot starve the rest.


class _Readiness(Protocol):
    def start(self) -> None: ...

    def stop(self) -> None: ...


def _watch(
    resource: _core.Resource,
    file: socket.socket | PipeEnd | SimulatedSocket,
    event: int,
    fn: Callable[[], object],
) -> _Readiness:
    if not isinstance(file, SimulatedSocket):
        return (resource.reader if event == EVENT_READ else resource.writer)(file.fileno(), fn)
    readiness = resource.simulated(fn, partial(file.is_ready, event))
    file.watchers[event], file.on_network_closed = readiness.check, resource.cancel
    return readiness


class Descriptor:
    """Owns `file`, and calls back in poll while it is wanted and ready."""

    def __init__(
        self,
        resource: _core.Resource,
        file: socket.socket | PipeEnd,
        on_readable: Callable[[], object],
        on_writable: Callable[[], object] = lambda: None,
    ) -> None:
        self.inherited = False  # This process is a fork of the one that opened it.
        self._file = file
        try:
            self._reader = _watch(resource, file, EVENT_READ, on_readable)
            self._writer = _watch(resource, file, EVENT_WRITE, on_writable)
        except OSError:  # The selector needs a descriptor too, and there may be none left.
            file.close()
            raise
        _OPEN.add(self)

    def set_reading(self, wanted: bool) -> None:
        if not self.inherited:
            (self._reader.start if wanted else self._reader.stop)()

    def set_writing(self, wanted: bool) -> None:
        if not self.inherited:
            (self._writer.start if wanted else self._writer.stop)()

    def close(self) -> None:
        self.set_reading(False)
        self.set_writing(False)
        self._file.close()
        _OPEN.discard(self)


_OPEN: set[Descriptor] = set()


def _close_inherited() -> None:
    """A forked child's copies of our sockets would keep their connections open.

    The child must not unregister them, though, since it shares the parent's selector.
    """
    for descriptor in list(_OPEN):
        descriptor.inherited = True
        descriptor.close()


after_fork_in_child(_close_inherited)


class DescriptorTransport:
    _receiver: Receiver

    def __init__(self, resource: _core.Resource, file: socket.socket | PipeEnd) -> None:
        self.descriptor = Descriptor(resource, file, self._on_readable, self._on_writable)
        self.set_writing = self.descriptor.set_writing
        self.write = file.send
        self.write_many = getattr(file, "sendmsg", self._write_joined)  # Windows has none.
        self._resource = resource
        self._file = file
        self._reading = self._owes_fin = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def set_reading(self, wanted: bool) -> None:
        self._reading = wanted
        self.descriptor.set_reading(wanted)

    def _write_joined(self, buffers: list[memoryview], /) -> int:
        return self._file.send(first_chunk(buffers))

    def shut_down(self, *, may_wait_for_close: bool) -> bool:
        self._owes_fin = may_wait_for_close
        if not may_wait_for_close:
            try:
                self._file.shutdown(socket.SHUT_WR)
            except OSError as error:
                if error.errno != errno.ENOTCONN:  # That is a reset, which reading will report.
                    raise
        return True

    def close(self, *, abruptly: bool) -> None:
        self._reading = False
        if abruptly or not self._owes_fin:
            self.descriptor.close()
        self._resource.on_close(self._on_close)

    @enable_ki_protection
    def _on_close(self) -> None:
        self.descriptor.close()
        self._receiver.on_closed(None)

    @enable_ki_protection
    def _on_readable(self) -> None:
        reads = READS_PER_POLL
        while True:
            try:
                data = self._file.recv(CHUNK)
            except BlockingIOError:
                return
            except OSError as error:
                self._receiver.on_error(error)
                return
            if not data:
                self._receiver.on_eof()
                return
            self._receiver.on_data(data)
            reads -= 1
            if len(data) < CHUNK or not reads or not self._reading:
                return

    @enable_ki_protection
    def _on_writable(self) -> None:
        self._receiver.on_writable()
