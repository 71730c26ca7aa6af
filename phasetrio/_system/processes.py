"""Starting a child, signalling it, and waiting for it."""

from __future__ import annotations

import contextlib
import math
import os
import re
import shlex
import signal
import socket
import sys
from typing import TYPE_CHECKING

import trio

if TYPE_CHECKING:
    import subprocess
    from collections.abc import Iterator, Sequence


class Process:
    """A `subprocess.Popen`, which on Windows acts as if it had been sent signals, as in Node."""

    def __init__(self, popen: subprocess.Popen[bytes]) -> None:
        self.pid = popen.pid
        self._popen = popen
        self._terminated_as: int | None = None

    def has_exited(self) -> bool:
        return self._popen.poll() is not None

    def status(self) -> tuple[int | None, int | None]:
        """The exit code, or else the signal, of one that has exited."""
        code = self._popen.returncode
        assert code is not None
        if code == 1 and self._terminated_as is not None:  # 1 is what `terminate` gives.
            return None, self._terminated_as
        return (code, None) if code >= 0 else (None, -code)

    def send_signal(self, signum: int) -> None:
        if sys.platform != "win32":
            self._popen.send_signal(signum)
        elif signum:  # `Popen` would take 0 for a Ctrl-C to the whole console.
            self._terminated_as = self._terminated_as or signum
            self._popen.terminate()

    async def wait(self) -> None:
        """Return once it has been reaped. Trio can do that only for a process that it started."""
        if self.has_exited():
            return
        pidfd = _open_pidfd(self.pid)
        if pidfd is None:
            # A child may live for days, so its thread must not count against trio's usual limit.
            limiter = trio.CapacityLimiter(math.inf)
            await trio.to_thread.run_sync(self._popen.wait, abandon_on_cancel=True, limiter=limiter)
            return
        try:
            await trio.lowlevel.wait_readable(pidfd)
        finally:
            trio.lowlevel.notify_closing(pidfd)
            os.close(pidfd)
        self._popen.wait()  # It has exited, so this does not block.


def _open_pidfd(pid: int) -> int | None:
    if sys.platform == "linux":
        # An old Linux has none, and descriptors can run out.
        with contextlib.suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
    return None


if sys.platform == "win32":
    SIGKILL = 9
    _TERMINATING = {"SIGINT": 2, "SIGQUIT": 3, "SIGKILL": SIGKILL, "SIGTERM": 15}

    def signal_to_send(signum: int | str) -> int:
        number = _TERMINATING.get(signum) if isinstance(signum, str) else signum
        if number is None or number not in (0, *_TERMINATING.values()):
            raise ValueError(
                f"{signum!r} is not a signal that Windows can send. It can only end a child, "
                f"for which use one of {', '.join(_TERMINATING)}"
            )
        return number

    def check_program(program: str) -> None:
        # Windows first resolves `..`, and ignores dots and spaces at the end of a name.
        if os.path.abspath(program).rstrip(". ").lower().endswith((".bat", ".cmd")):
            raise ValueError(
                f"{program!r} is a batch file, so cmd.exe would read its arguments as commands. "
                "If you trust them, run 'cmd.exe' with '/c' and the file"
            )

    def complete_environment(env: dict[str, str]) -> dict[str, str]:
        """Many programs cannot start without ``SYSTEMROOT``."""
        if "SYSTEMROOT" in map(str.upper, env) or "SYSTEMROOT" not in os.environ:
            return env
        return {**env, "SYSTEMROOT": os.environ["SYSTEMROOT"]}

    def check_stream(stream: object) -> None:
        if isinstance(stream, socket.socket | trio.socket.SocketType):
            raise ValueError(f"on Windows a child's stream cannot be a socket, as {stream!r} is")

    def blocking_for_child(fd: int) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()  # Files and pipes always block here.

    def shell_command(arguments: Sequence[str]) -> str:
        """For cmd.exe, which has only double quotes, and gives ``&|<>^`` no meaning inside them."""
        return " ".join(map(_quote_for_cmd, arguments))

    def _quote_for_cmd(argument: str) -> str:
        if re.fullmatch(r"[\w@+=:./\\-]+", argument):
            return argument
        # Backslashes before a quote must be doubled. A doubled quote stands for one.
        quoted = re.sub(r'(\\*)("|\Z)', r"\1\1\2\2", argument)
        # `%name%` is expanded even inside quotes, and can be escaped only outside them.
        return '"' + re.sub(r"(\\*)%", r'\1\1"^%"', quoted) + '"'

else:
    SIGKILL = signal.SIGKILL

    def signal_to_send(signum: int | str) -> int:
        number = signal.Signals.__members__.get(signum) if isinstance(signum, str) else signum
        if number is None or (number != 0 and number not in signal.valid_signals()):
            raise ValueError(f"{signum!r} is not a signal")
        return number

    def check_program(program: str) -> None:
        """Any will do."""

    def complete_environment(env: dict[str, str]) -> dict[str, str]:
        return env

    def check_stream(stream: object) -> None:
        """Any will do."""

    @contextlib.contextmanager
    def blocking_for_child(fd: int) -> Iterator[None]:
        """Few programs can cope with ``EAGAIN``. It is undone only if the child cannot start."""
        was_blocking = os.get_blocking(fd)
        os.set_blocking(fd, True)
        try:
            yield
        except BaseException:
            os.set_blocking(fd, was_blocking)
            raise

    def shell_command(arguments: Sequence[str]) -> str:
        return shlex.join(arguments)
