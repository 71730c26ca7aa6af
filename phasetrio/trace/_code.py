"""Finds the user's line or function behind a task or a callback."""

from __future__ import annotations

import sys
import sysconfig
from functools import cache, lru_cache, partial
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING

from .._core import Origin, name_of
from .._frames import is_trios_frame, is_users_frame, package_of
from .._trio_internals.stacks import WAITS, Wait, handler_of, running_frames

if TYPE_CHECKING:
    import trio

_MOST_LINES = 7

# One object for each line, however many steps end there.
_origin = lru_cache(maxsize=4096)(Origin)


def where_it_waits(task: trio.lowlevel.Task) -> tuple[tuple[Origin, ...], Wait | None]:
    """The innermost few lines of the program, or failing that of a package that it uses."""
    own: list[Origin] = []
    installed: list[Origin] = []
    wait = None
    for frame, lineno in task.iter_await_frames():
        code = frame.f_code
        if is_trios_frame(frame):
            wait = wait or WAITS.get(code)
        elif is_users_frame(frame):
            lines = installed if code.co_filename.startswith(_installed()) else own
            lines.append(line_of(code, lineno))
    return tuple((own or installed)[: -_MOST_LINES - 1 : -1]), wait


def users_running_line(task: trio.lowlevel.Task) -> Origin | None:
    """The innermost line of the user's that the running task is in, if any."""
    for frame in running_frames(task):
        if is_users_frame(frame) and package_of(frame) not in sys.stdlib_module_names:
            return line_of(frame.f_code, frame.f_lineno)
    return None


def handlers_name(task: trio.lowlevel.Task) -> str | None:
    """Trio names a connection's task after a wrapper. We name it as trio would the handler."""
    if (handler := handler_of(task)) is None:
        return None
    function = function_behind(handler)
    return f"{function.__module__}.{function.__qualname__}" if function else name_of(handler)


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
