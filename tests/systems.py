"""Which system the tests are running on, and what they must do differently on Windows."""

import contextlib
import ctypes
import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")

SPARE_SIGNAL = signal.SIGBREAK if WINDOWS else signal.SIGUSR1
SIGKILL = 9

# In a virtual environment on Windows, `sys.executable` only starts the real one as its child.
PYTHON = sys._base_executable

# `wine/test_limits_of_wine.py` shows each of these with plain trio.
hears_resets = pytest.mark.not_on_wine("there, trio reads a reset as an ordinary end")
hears_refused_datagrams = pytest.mark.not_on_wine("there, trio never hears of a refused datagram")
uses_unix_sockets = pytest.mark.posix("it uses a Unix socket")
forks = pytest.mark.posix("it forks")


def python_arguments(script, *args):
    """For a child that starts quickly, and does the same on every system."""
    return ["-S", "-c", f"import os, sys, time\n{script}", *args]


class SignalledPython(subprocess.Popen):
    """A Python that we can send one signal to, on Windows too."""

    def __init__(self, arguments, folder, **options):
        self._request = folder / "signal"
        helper = [Path(__file__).with_name("signalled.py"), self._request] if WINDOWS else []
        super().__init__(
            [sys.executable, "-Werror", *helper, *arguments], **{"text": True, **options}
        )

    def send(self, signum):
        if WINDOWS:
            self._request.write_text(str(int(signum)))
        else:
            self.send_signal(signum)


def error_name(code):
    return errno.errorcode[code].removeprefix("WSA")


if WINDOWS:
    from ctypes import wintypes

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateToolhelp32Snapshot.restype = wintypes.HANDLE

    class _ProcessEntry(ctypes.Structure):
        _fields_ = (
            *[(name, wintypes.DWORD) for name in ("size", "usage", "pid")],
            ("heap", ctypes.c_size_t),
            *[(name, wintypes.DWORD) for name in ("module", "threads", "parent", "rank", "flags")],
            ("program", wintypes.WCHAR * 260),
        )

    def open_descriptors():
        """How many sockets and pipes are open. Handles are multiples of 4, and few are unused."""
        count = handle = last_used = 0
        while handle < last_used + 4 * 256:
            handle += 4
            if kind := _kernel.GetFileType(wintypes.HANDLE(handle)):
                last_used = handle
                count += kind == 3  # FILE_TYPE_PIPE, which includes sockets.
        return count

    def allow_descriptors(count):
        return contextlib.nullcontext()  # There is no limit.

    def has_children():
        snapshot = wintypes.HANDLE(_kernel.CreateToolhelp32Snapshot(2, 0))  # Of processes.
        entry = _ProcessEntry(size=ctypes.sizeof(_ProcessEntry))
        try:
            while _kernel.Process32NextW(snapshot, ctypes.byref(entry)):
                if entry.parent == os.getpid() and entry.program == "python.exe":
                    return True
            return False
        finally:
            _kernel.CloseHandle(snapshot)

else:
    import resource

    @contextlib.contextmanager
    def allow_descriptors(count):
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))
        except ValueError:
            pytest.skip("this process may not have enough descriptors")
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))

    def open_descriptors():
        return len(os.listdir("/dev/fd"))

    def has_children():
        """Whether this process has any, zombies included."""
        try:
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return False
        return True
