"""`exec_file`: a child, and a promise of all its output."""

from __future__ import annotations

import subprocess
from functools import partial
from typing import TYPE_CHECKING, Any, final, overload

import outcome
from trio.lowlevel import enable_ki_protection

from .. import _core
from .._streams import Data, check_encoding, to_bytes
from ._child import ChildProcess, spawn

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import TypedDict, Unpack

    from ..events._signals import Signal
    from ..net._addresses import PathLike

    class _Options(TypedDict, total=False):
        cwd: PathLike | None
        env: Mapping[str, str] | None
        input: Data | None
        max_buffer: float
        timeout: _core.Delay
        check: bool
        kill_after: _core.Delay
        signal: Signal | None


# Enough to empty the pipes of a child that has exited. After that, a grandchild must have them.
_POLLS_TO_CATCH_UP = 50


@final
class MaxBufferError(subprocess.SubprocessError):
    """A child wrote more than ``max_buffer`` bytes to one pipe, and was stopped.

    Attributes:
        stdout: Its output, up to the limit.
        stderr: The same.
    """

    stdout: Any = None
    stderr: Any = None


class _Collector:
    """Settles `promise` when the child has closed, so never before it has been reaped."""

    def __init__(
        self, child: ChildProcess, encoding: str | None, limit: float, timeout: float, check: bool
    ) -> None:
        self._child = child
        self._encoding, self._limit, self._check = encoding, limit, check
        self._output = {"stdout": bytearray(), "stderr": bytearray()}
        self._error: BaseException | None = None
        self._resource = _core.Resource("process", child.__repr__, self._stop).unref()
        self.promise = self._resource.promise()
        self._timer: _core.Handle | None = None
        if timeout:
            expired = subprocess.TimeoutExpired(child.args, timeout)
            self._timer = _core.set_timeout(self._time_out, timeout, expired).unref()
        child.on("error", self._fail).on("close", self._on_close)
        child.stdout.on("data", partial(self._on_data, "stdout"))
        child.stderr.on("data", partial(self._on_data, "stderr"))
        if self._resource.stopped:
            self._resource.cancel()

    def _on_data(self, name: str, data: bytes) -> None:
        output = self._output[name]
        output += data
        if len(output) > self._limit:
            del output[int(self._limit) :]
            self._fail(MaxBufferError(f"{self._child!r} wrote over {self._limit} bytes to {name}"))

    def _time_out(self, error: Exception, polls_left: int = _POLLS_TO_CATCH_UP) -> None:
        """If the loop was blocked, the child may have finished in time without our hearing."""
        child = self._child
        if not (polls_left and child._has_exited()):
            self._fail(error)
        elif not child._has_all_output():
            self._timer = _core.set_immediate(self._time_out, error, polls_left - 1)

    def _fail(self, error: BaseException) -> None:
        self._error = self._error or error
        self._stop()

    def _stop(self) -> None:
        self._child.stop()
        # A grandchild may have the pipes open too, which would hold back "close".
        self._child.stdout.destroy()
        self._child.stderr.destroy()

    def _on_close(self, code: int | None, signum: int | None) -> None:
        _core.clear_timeout(self._timer)
        self._resource.settle(outcome.capture(self._result, -signum if signum else code or 0))

    def _result(self, code: int) -> subprocess.CompletedProcess[Any]:
        stdout, stderr = (
            bytes(each) if self._encoding is None else each.decode(self._encoding, "replace")
            for each in self._output.values()
        )
        if isinstance(self._error, MaxBufferError | subprocess.TimeoutExpired):
            self._error.stdout, self._error.stderr = stdout, stderr
        if self._error is not None:
            raise self._error
        result = subprocess.CompletedProcess(self._child.args, code, stdout, stderr)
        if self._check:
            result.check_returncode()
        return result


@overload
def exec_file(
    command: PathLike,
    args: Sequence[PathLike] = (),
    *,
    encoding: None = None,
    **options: Unpack[_Options],
) -> _core.Promise[subprocess.CompletedProcess[bytes]]: ...
@overload
def exec_file(
    command: PathLike, args: Sequence[PathLike] = (), *, encoding: str, **options: Unpack[_Options]
) -> _core.Promise[subprocess.CompletedProcess[str]]: ...
@enable_ki_protection
def exec_file(
    command: PathLike,
    args: Sequence[PathLike] = (),
    *,
    cwd: PathLike | None = None,
    env: Mapping[str, str] | None = None,
    input: Data | None = None,  # noqa: A002
    encoding: str | None = None,
    max_buffer: float = 2**20,
    timeout: _core.Delay = 0,
    check: bool = True,
    kill_after: _core.Delay = 5,
    signal: Signal | None = None,
) -> _core.Promise[subprocess.CompletedProcess[Any]]:
    """Run a program, as `spawn` does, and promise its output.

    Cancelling the promise's last ``await`` stops the child.

    Args:
        input: What it reads on stdin. By default, nothing.
        encoding: Give its output as text, rather than bytes.
        max_buffer: With more bytes than this on stdout or on stderr, it is stopped, and the
            promise is rejected with `MaxBufferError`.
        timeout: The same after this many seconds, with `subprocess.TimeoutExpired`. A child that
            has finished by the time the loop checks does not time out. 0 is never.
        check: Reject with `subprocess.CalledProcessError` unless it exits with 0.
    """
    seconds = _core.to_seconds(timeout)
    if not (max_buffer >= 0 and seconds >= 0):
        raise ValueError(f"max_buffer and timeout must be 0 or more, not {max_buffer}, {timeout}")
    if encoding is not None:
        check_encoding(encoding)
    data = None if input is None else to_bytes(input, encoding or "utf-8")
    child = spawn(
        command,
        args,
        cwd=cwd,
        env=env,
        stdio=("ignore" if data is None else "pipe", "pipe", "pipe"),
        kill_after=kill_after,
        signal=signal,
    )
    if data is not None:
        child.stdin.on("error", lambda _: None).end(data)  # It need not read all of this.
    return _Collector(child, encoding, max_buffer, seconds, check).promise
