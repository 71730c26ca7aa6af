"""Finds the user's line or function behind a task or a callback."""

from __future__ import annotations

import sys
import sysconfig
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING

from .._core import Origin
from .._frames import is_trios_frame, is_users_frame
from .._trio_internals.stacks import WAITS, Wait

if TYPE_CHECKING:
    import trio

# One object for each line, however many steps end there.
_origin = lru_cache(maxsize=4096)(Origin)


def where_it_waits(task: trio.lowlevel.Task) -> tuple[Origin | None, Wait | None]:
    """The innermost line of the program, or failing that of a package that it uses."""
    own = installed = wait = None
    for frame, lineno in task.iter_await_frames():
        code = frame.f_code
        if is_trios_frame(frame):
            wait = wait or WAITS.get(code)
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
