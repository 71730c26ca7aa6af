"""The transport over a trio stream, for `net.from_stream`.

A trio stream can only be awaited, and a transport must not block. So one task receives and one
sends, and each posts its results to the poll phase.
"""

import contextlib
import errno
from functools import partial
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection

from .. import _core
from ._endpoint import Callback
from ._transport import CHUNK, Receiver, first_chunk


def _as_socket_error(error: Exception) -> BaseException:
    if isinstance(error, trio.BrokenResourceError):
        return error.__cause__ or BrokenPipeError(errno.EPIPE, str(error) or "the stream is broken")
    if isinstance(error, trio.ClosedResourceError):
        return OSError(errno.EBADF, "the stream was closed by something other than its socket")
    return error


class TrioStreamTransport:
    """A write returns 0 and starts sending. Once that is done, the same write returns its size."""

    _receiver: Receiver

    def __init__(self, resource: _core.Resource, stream: Any) -> None:
        self._resource = resource
        self._stream = stream
        self._tasks: list[_core.Handle] = []
        self._jobs, self._next_job = trio.open_memory_channel[Callback](1)
        self._may_receive = trio.Event()
        self._sent = 0
        self._reading = self._receiving = self._sending = self._eof = False
        self._closing = self._shut = self._closed = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._tasks = [self._resource.start_task(self._send_then_close)]
        if hasattr(self._stream, "receive_some"):
            self._tasks.append(self._resource.start_task(self._receive))

    def set_reading(self, wanted: bool) -> None:
        self._reading = wanted
        if wanted and not self._receiving:
            self._receiving = True
            self._may_receive.set()

    def set_writing(self, wanted: bool) -> None:
        """Nothing to do: a writer waits only for a job, whose end always calls `on_writable`."""

    def write(self, data: bytes, /) -> int:
        sent, self._sent = self._sent, 0
        if data and not sent:
            self._begin(partial(self._send, data[:CHUNK]))
        return sent

    def write_many(self, buffers: list[memoryview], /) -> int:
        return self.write(first_chunk(buffers))

    def shut_down(self, *, may_wait_for_close: bool) -> bool:
        if not self._shut:
            self._begin(self._send_eof)
        elif self._closing:
            self._resource.tick(self._resource.tick, self._deliver, b"")  # After "finish".
        return self._shut

    def close(self, *, abruptly: bool) -> None:
        self._closed = True
        for task in self._tasks:
            task.cancel()

    def _begin(self, job: Callback) -> None:
        if not self._sending:
            self._sending = True
            self._jobs.send_nowait(job)

    async def _send(self, data: bytes) -> None:
        await self._stream.send_all(data)
        self._sent = len(data)

    async def _send_eof(self) -> None:
        self._closing = not hasattr(self._stream, "send_eof")
        with contextlib.suppress(trio.BrokenResourceError):  # Reading will report that.
            await (self._stream.aclose() if self._closing else self._stream.send_eof())
        self._shut = True

    async def _send_then_close(self) -> None:
        try:
            while True:
                await (await self._next_job.receive())()  # type: ignore[misc]
                self._resource.post(self._on_job_done)
        except Exception as error:
            self._resource.post(self._fail, error)
            await trio.sleep_forever()
        finally:
            failure = None
            try:
                with contextlib.suppress(trio.BrokenResourceError):
                    await trio.aclose_forcefully(self._stream)
            except Exception as error:
                failure = error
            finally:
                self._resource.on_close(self._receiver.on_closed, failure)

    async def _receive(self) -> None:
        try:
            while True:
                await self._may_receive.wait()
                self._may_receive = trio.Event()
                self._resource.post(self._deliver, bytes(await self._stream.receive_some(CHUNK)))
        except Exception as error:
            if not self._closing:
                self._resource.post(self._fail, error)

    @enable_ki_protection
    def _on_job_done(self) -> None:
        self._sending = False
        if not self._closed:
            self._receiver.on_writable()

    @enable_ki_protection
    def _deliver(self, data: bytes) -> None:
        if self._closed or self._eof:
            return
        if data:
            self._receiver.on_data(data)
            self._receiving = False
            self.set_reading(self._reading)
        else:
            self._eof = True
            self._receiver.on_eof()

    @enable_ki_protection
    def _fail(self, error: Exception) -> None:
        self._receiver.on_error(_as_socket_error(error))
