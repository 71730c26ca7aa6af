"""Defences against errors that strike our own code: from the stack's limit, or a signal."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, TypeVar

from trio.lowlevel import enable_ki_protection

if TYPE_CHECKING:
    from collections.abc import Callable, Generator

T = TypeVar("T")

# No operation of ours, with the calls that it makes into trio, is deeper than this.
OPERATION_FRAMES = 30


def check_stack_room(frames: int = OPERATION_FRAMES) -> None:
    """Raise `RecursionError` now, if it might otherwise strike halfway through a change."""
    try:
        sys._getframe(sys.getrecursionlimit() // 4)
    except ValueError:
        return  # The stack is shallow.
    _descend(frames)


def _descend(frames: int) -> None:
    if frames:
        _descend(frames - 1)


def never_raising(
    fn: Callable[[Any], T], on_error: Callable[[BaseException], T]
) -> Callable[[Any], T]:
    """Wrap a function that trio calls, and cannot cope with an error from.

    A plain wrapper could be struck on its way in, before its ``try``. A generator is
    resumed inside it.
    """
    calls = _call_for_ever(fn, on_error)
    next(calls)
    return calls.send


@enable_ki_protection
def _call_for_ever(
    fn: Callable[[Any], T], on_error: Callable[[BaseException], T]
) -> Generator[T, Any, None]:
    result: Any = None
    while True:
        try:
            while True:
                result = fn((yield result))
        except GeneratorExit:
            return
        except BaseException as error:
            result = on_error(error)
