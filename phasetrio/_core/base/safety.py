"""Defences against errors that can be raised in any line of ours.

A `RecursionError` can come from any call, and a signal handler can raise between any two lines.
`LoopState.crash` deals with those that get past these.
"""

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
    """Raise `RecursionError` now, if it might otherwise come halfway through a change."""
    try:
        # Really making the calls is slow, so first see whether the stack is deep at all.
        sys._getframe(sys.getrecursionlimit() // 4)
    except ValueError:
        return
    _descend(frames)


def _descend(frames: int) -> None:
    if frames:
        _descend(frames - 1)


def never_raising(
    fn: Callable[[Any], T], on_error: Callable[[BaseException], T]
) -> Callable[[Any], T]:
    """Wrap a function that trio calls, and whose error would break trio's scheduler.

    The obvious wrapper is a function with a ``try`` in it. But an error can be raised as that
    function is entered, before the ``try``. A generator resumes inside its ``try``.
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
