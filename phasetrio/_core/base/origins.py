"""Names the user's functions and lines, for error messages and traces."""

from __future__ import annotations

import sys
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, final

import attrs

from ..._frames import is_our_frame, is_users_frame

if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, FrameType

    import trio

F = TypeVar("F", bound="Callable[..., Any]")


@final
@attrs.frozen
class Origin:
    """The line that scheduled a callback."""

    filename: str
    lineno: int
    function: str

    def __str__(self) -> str:
        return f"{self.filename}:{self.lineno} in {self.function}"


def find_origin() -> Origin | None:
    """The line that called into phasetrio. None if trio did, as it does for our own tasks."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and is_our_frame(frame):
        frame = frame.f_back
    if frame is None or not is_users_frame(frame):
        return None
    return Origin(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)


def name_of(fn: object) -> str:
    while issubclass(type(fn), partial):  # `isinstance` fails on a dead proxy.
        fn = fn.func  # type: ignore[attr-defined]
    try:
        name = fn if type(fn) is str else str(fn.__qualname__)  # type: ignore[attr-defined]
    except Exception:  # An object's __getattr__ may raise anything.
        name = type(fn).__qualname__
    return name.rpartition("<locals>.")[2]


_OWN_CODE: set[CodeType] = set()


def own_task(async_fn: F) -> F:
    """Mark an async function whose tasks are ours, so that tools can leave them out."""
    _OWN_CODE.add(async_fn.__code__)
    return async_fn


def is_own_task(task: trio.lowlevel.Task) -> bool:
    return getattr(task.coro, "cr_code", None) in _OWN_CODE
