"""Finds the user's line or function behind a task or a callback."""

from __future__ import annotations

import enum
import sys
import sysconfig
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType

import trio

from .._core import Origin
from .._frames import is_trios_frame, is_users_frame


class Wait(enum.Enum):
    """The waits of trio's that bear on which task goes first."""

    LOCK = enum.auto()
    SIGNAL = enum.auto()


_WAITS = {
    trio.Lock.acquire.__code__: Wait.LOCK,
    trio.Semaphore.acquire.__code__: Wait.LOCK,
    trio.CapacityLimiter.acquire.__code__: Wait.LOCK,
    trio.Event.wait.__code__: Wait.SIGNAL,
    trio.MemoryReceiveChannel.receive.__code__: Wait.SIGNAL,
    trio.MemorySendChannel.send.__code__: Wait.SIGNAL,
}

# One object for each line, however many steps end there.
_origin = lru_cache(maxsize=4096)(Origin)


def where_it_waits(task: trio.lowlevel.Task) -> tuple[Origin | None, Wait | None]:
    """The innermost line of the program, or failing that of a package that it uses."""
    own = installed = wait = None
    for frame, lineno in task.iter_await_frames():
        code = frame.f_code
        if is_trios_frame(frame):
            wait = wait or _WAITS.get(code)
        elif is_users_frame(frame):
            if code.co_filename.startswith(_installed()):
                installed = code, lineno
            else:
                own = code, lineno
    if found := own or installed:
        return line_of(*found), wait
    return None, wait


def line_of(code: CodeType, lineno: int) -> Origin:
    return _origin(code.co_filename, lineno, code.co_name)


@cache
def _installed() -> tuple[str, ...]:
    return tuple(map(sysconfig.get_path, ["stdlib", "purelib", "platlib"]))


def function_behind(fn: object) -> FunctionType | None:
    while isinstance(fn, partial | MethodType):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return fn if isinstance(fn, FunctionType) else None


def is_internal(function: FunctionType | None) -> bool:
    """Whether this is the library's, and nothing that a user could have passed in."""
    if function is None or not str(function.__module__).startswith("phasetrio."):
        return False
    outermost = getattr(sys.modules[function.__module__], function.__qualname__.split(".")[0], None)
    path = f"{getattr(outermost, '__module__', '_')}.{function.__qualname__}"
    return "._" in path or "<" in path
