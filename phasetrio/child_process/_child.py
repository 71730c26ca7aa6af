"""`ChildProcess`.

A child must not outlive its scope. So one task waits for the process and, however that wait ends,
stops and reaps it. The task then posts ``"exit"`` to the poll phase. A cancelled scope drops such
posts, so in that case it emits ``"exit"`` and ``"close"`` from the close phase.
"""

from __future__ import annotations

import os
import subprocess
import warnings
from contextlib import ExitStack
from signal import SIGTERM, Signals
from typing import TYPE_CHECKING, Any, Literal, Protocol, Self, overload

import trio
from trio.lowlevel import enable_ki_protection

from .. import _core
from .._streams import DescriptorTransport, Duplex, Endpoint, ScopedEmitter, TrioStreamTransport
from .._system.pipes import PipeEnd, open_child_pipe
from .._system.processes import SIGKILL, Process, blocking_for_child, signal_to_send
from ..events._signals import Signal, check_signal
from ..net._socket import Socket, new_socket
from ._launch import STREAMS, Stdio, command_line, popen_options

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from enum import Enum

    from .._streams import Callback
    from .._streams._listener_types import Bare, Emitter, EmitterEvent, OnError
    from ..net._addresses import PathLike

    OnExit = Callable[[int | None, int | None], object]

    class _Listen(Protocol[Emitter]):
        @overload
        def __call__(self, name: Literal["exit", "close"], listener: OnExit) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["spawn"], listener: Bare) -> Emitter: ...
        @overload
        def __call__(self, name: Literal["error"], listener: OnError) -> Emitter: ...
        @overload
        def __call__(self, name: EmitterEvent | Enum, listener: Callback) -> Emitter: ...


def _named(signum: int) -> int:
    """With its name, if it has one: real-time signals have none."""
    return Signals(signum) if signum in list(Signals) else signum


class ChildProcess(Endpoint):
    """A running program. Get one from `spawn`.

    Events: ``"spawn"``, ``"error"`` (error), ``"exit"`` (code, signum), and last, once its
    pipes have closed, ``"close"`` (code, signum). One of the two arguments is None.

    Attributes:
        args: The program and its arguments.
        stdin: A `~phasetrio.net.Socket` to write to, or None if it is not a pipe.
        stdout: One to read from, or None.
        stderr: The same.
    """

    if TYPE_CHECKING:
        # As in typeshed: the default makes them pipes, so users need not rule out None.
        stdin: Socket | Any
        stdout: Socket | Any
        stderr: Socket | Any

    def __init__(
        self,
        args: list[str],
        options: dict[str, Any],
        kill_after: float,
        signal: Signal | None,
    ) -> None:
        super().__init__()
        self.args = args
        self._kill_after = kill_after
        self._process: Process | None = None
        self._status: tuple[int | None, int | None] = None, None
        self._stopping = trio.CancelScope()
        self._ended = self._closed = False  # Whether "exit", and "close", are behind us.
        self._events = ScopedEmitter(self, "process", lambda: self._task.cancel())
        self._resource = self._events.resource
        self._pipes: dict[str, Duplex] = {}
        self.stdin, self.stdout, self.stderr = (
            self._make_pipe(name) if options[name] == subprocess.PIPE else None for name in STREAMS
        )
        self._task = self._resource.start_task(self._run)
        if not self._resource.stopped:
            self._start(options)
        self._update_hold()
        self._events.on_abort(signal, self._abort)
        if self._resource.stopped:
            self._resource.cancel()

    def __repr__(self) -> str:
        return f"<ChildProcess {self.args[0]}{'' if self.pid is None else f', pid {self.pid}'}>"

    @property
    def pid(self) -> int | None:
        """The process ID. None if it could not be started."""
        return None if self._process is None else self._process.pid

    @property
    def exit_code(self) -> int | None:
        """The code that it exited with. None while it runs, or if a signal ended it."""
        return self._status[0]

    @property
    def signal_code(self) -> int | None:
        """The signal that ended it, if one did."""
        return self._status[1]

    @enable_ki_protection
    def kill(self, signum: int | str = SIGTERM) -> bool:
        """Send a signal, by number or name. False if it has ended.

        Windows has no signals. There, ``SIGTERM``, ``SIGINT``, ``"SIGKILL"`` and ``"SIGQUIT"``
        end the child at once, and any other is a `ValueError`.
        """
        number = signal_to_send(signum)
        self._resource.check_thread()
        if self._process is None or self._process.has_exited():
            return False
        self._process.send_signal(number)
        return True

    @enable_ki_protection
    def stop(self) -> Self:
        """Send ``SIGTERM``, and ``SIGKILL`` if it is still running after ``kill_after``."""
        self._resource.check_thread()
        self._stopping.cancel()
        return self

    if TYPE_CHECKING:
        on: _Listen[Self]  # type: ignore[assignment]
        once: _Listen[Self]  # type: ignore[assignment]
        add_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_listener: _Listen[Self]  # type: ignore[assignment]
        prepend_once_listener: _Listen[Self]  # type: ignore[assignment]

    def _has_exited(self) -> bool:
        return self._process is None or self._process.has_exited()

    def _has_all_output(self) -> bool:
        """Whether its output has been read to the end, which a grandchild can put off."""
        return all(pipe.readable.eof or pipe.readable.ended for pipe in self._pipes.values())

    def _update_hold(self) -> None:
        self._events.hold_scope(not self._ended)
        for pipe in filter(None, (self.stdin, self.stdout, self.stderr)):
            (pipe.ref if self.has_ref() else pipe.unref)()

    def _make_pipe(self, name: str) -> Socket:
        pipe, duplex = new_socket(label=f"{name} of {self.args[0]}")
        duplex.restrict(reads=name != "stdin", writes=name == "stdin")
        duplex.begin_connecting()
        duplex.after_close = self._close_if_done
        self._pipes[name] = duplex
        return pipe

    def _abort(self, error: BaseException) -> None:
        if not self._ended:
            self._stopping.cancel()
            self._resource.tick(self._events.emit, "error", error)

    def _start(self, options: dict[str, Any]) -> None:
        our_ends: dict[str, Any] = {}
        try:
            with ExitStack() as stack:
                for name in STREAMS:
                    if name in self._pipes:
                        our_ends[name], options[name] = open_child_pipe(to_child=name == "stdin")
                    elif options[name] is not None and options[name] >= 0:
                        stack.enter_context(blocking_for_child(options[name]))
                # This blocks until the program has started. Node does too, so that there is a
                # `pid` at once. Trio's `open_process` is async, and so could not give one.
                self._process = Process(subprocess.Popen(self.args, **options))
        except Exception as error:
            for end in our_ends.values():
                end.close()
            self._resource.tick(self._on_failure, error.with_traceback(None))
            return
        finally:
            for name in our_ends:
                os.close(options[name])
        self._resource.tick(self._events.emit, "spawn")
        for name, duplex in self._pipes.items():
            end = our_ends[name]
            transport = DescriptorTransport if isinstance(end, PipeEnd) else TrioStreamTransport
            try:
                duplex.attach(transport(duplex.link.resource, end))
            except OSError as error:  # There is no descriptor left for the loop's selector.
                duplex.link.fail(error)

    async def _run(self) -> None:
        try:
            if self._process is not None:
                await self._supervise(self._process)
                self._resource.post(self._on_exit)
            await trio.sleep_forever()  # Until "close", in case the post is cancelled.
        finally:
            if not self._closed:
                self._resource.on_close(self._on_cancelled)

    async def _supervise(self, process: Process) -> None:
        try:
            with self._stopping:
                await process.wait()
        finally:
            with trio.CancelScope(shield=True):
                try:
                    self._send_or_warn(SIGTERM)
                    with trio.move_on_after(self._kill_after):
                        await process.wait()
                    self._send_or_warn(SIGKILL)
                finally:  # A filter may have turned the warning into an error.
                    await process.wait()

    def _send_or_warn(self, signum: int) -> None:
        """A child that runs as another user, as under ``sudo``, refuses our signals."""
        try:
            self.kill(signum)
        except OSError as error:
            message = f"could not stop {self!r}, so its scope waits for it to exit: {error!r}"
            warnings.warn(RuntimeWarning(message), stacklevel=1)

    @enable_ki_protection
    def _on_failure(self, error: Exception) -> None:
        code = getattr(error, "errno", None)
        self._status = code and -code, None
        for duplex in self._pipes.values():
            duplex.readable.on_eof()
        self._end("error", error)

    @enable_ki_protection
    def _on_exit(self) -> None:
        self._read_status()
        self._end("exit", *self._status)

    @enable_ki_protection
    def _on_cancelled(self) -> None:
        if not self._ended and self._process is not None:
            self._read_status()
            self._ended = True
            self._events.emit("exit", *self._status)
        self._ended = True
        self._close_if_done()

    def _read_status(self) -> None:
        assert self._process is not None
        code, signum = self._process.status()
        self._status = code, signum and _named(signum)

    def _end(self, event: str, *args: object) -> None:
        self._ended = True
        if (stdin := self._pipes.get("stdin")) is not None:
            stdin.destroy()
        self._events.emit(event, *args)
        for duplex in self._pipes.values():
            self._resource.tick(duplex.readable.run_to_end)
        self._events.hold_scope(False)  # Its pipes do that now, if they are being read.
        # The pipes may or may not have closed by now, and the phase of "close" must not depend on
        # that. After a failure, a listener that tries again must not starve the loop.
        if self._pipes or self._process is None:
            self._resource.on_close(self._close_if_done)
        else:
            self._close_if_done()

    @enable_ki_protection
    def _close_if_done(self) -> None:
        pipes_closed = all(duplex.link.closed for duplex in self._pipes.values())
        if self._ended and pipes_closed and not self._closed:
            self._closed = True
            self._events.emit_close(*self._status)
            self._resource.cancel()


@enable_ki_protection
def spawn(
    command: PathLike,
    args: Sequence[PathLike] = (),
    *,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    stdio: Stdio = "pipe",
    kill_after: _core.Delay = 5,
    signal: Signal | None = None,
) -> ChildProcess:
    """Start a program. ``"spawn"`` or ``"error"`` follows on a tick.

    It belongs to the current scope, which does not exit until the process has been reaped.

    Args:
        command: The program: a path, or a name to find in ``PATH``.
        args: Its arguments, which no shell sees.
        cwd: Its working directory.
        env: Its whole environment, in place of ours.
        stdio: ``"pipe"``, ``"ignore"`` or ``"inherit"``. Or a list of three, for stdin,
            stdout and stderr, which may also hold open files and descriptors.
        kill_after: When the scope ends, or on `~ChildProcess.stop`, it gets ``SIGTERM``,
            and this many seconds later ``SIGKILL``.
        signal: A `~phasetrio.node.AbortSignal` that stops it, with an ``"error"``.
    """
    check_signal(signal)
    seconds = _core.to_seconds(kill_after)
    if seconds < 0:
        raise ValueError(f"kill_after must be 0 or more, not {kill_after!r}")
    return ChildProcess(
        command_line(command, args), popen_options(cwd, env, stdio), seconds, signal
    )
