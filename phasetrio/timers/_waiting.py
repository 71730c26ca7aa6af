"""Timers to await."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from .. import _core

if TYPE_CHECKING:
    from collections.abc import AsyncIterator

    from .._core import Delay, Handle, Promise

T = TypeVar("T")


def _with_ref(handle: Handle, ref: bool) -> Handle:
    return handle if ref else handle.unref()


@overload
def sleep(delay: Delay, *, ref: bool = True) -> Promise[None]: ...
@overload
def sleep(delay: Delay, value: T, *, ref: bool = True) -> Promise[T]: ...
@enable_ki_protection
def sleep(delay: Delay, value: object = None, *, ref: bool = True) -> Promise[Any]:
    """A promise of `value`, fulfilled in a timers phase after `delay`.

    The timer holds its scope open, unless `ref` is false or its last ``await`` has
    been cancelled.
    """
    return _core.promise_from(
        "timers.sleep",
        lambda settle: _with_ref(_core.set_timeout(settle, delay, outcome.Value(value)), ref),
    )


@overload
def immediate(*, ref: bool = True) -> Promise[None]: ...
@overload
def immediate(value: T, *, ref: bool = True) -> Promise[T]: ...
@enable_ki_protection
def immediate(value: object = None, *, ref: bool = True) -> Promise[Any]:
    """A promise of `value`, fulfilled in the next check phase."""
    return _core.promise_from(
        "timers.immediate",
        lambda settle: _with_ref(_core.set_immediate(settle, outcome.Value(value)), ref),
    )


def every(period: Delay) -> AsyncIterator[int]:
    """Tick at a fixed rate: ``async for n in every(period)``.

    Tick ``n``, from 1, is due ``n * period`` after the iteration began, so lateness
    does not add up. Ticks that fall due while the body runs are skipped, and ``n``
    shows the gap. No timer exists while the body runs, so ``break`` leaves none behind.
    """
    return _Ticks(max(_core.MILLISECOND, _core.to_seconds(period) * _core.SECOND))


def _now() -> int:
    return round(trio.current_time() * _core.SECOND)


class _Ticks:
    def __init__(self, period: _core.Nanos) -> None:
        self._period = period if period == _core.NEVER else round(period)
        self._start: int | None = None
        self._last = 0
        self._closed = False

    async def aclose(self) -> None:
        """This is never needed. It is here so that `contextlib.aclosing` works."""
        self._closed = True

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> int:
        if self._closed:
            raise StopAsyncIteration
        now = _now()
        if self._start is None:
            self._start = now
        elapsed = now - self._start
        tick = self._last + 1
        if tick * self._period < elapsed:
            tick = int(-(-elapsed // self._period))
        await _wait((tick * self._period - elapsed) / _core.SECOND)
        # If the loop was blocked meanwhile, this is the latest tick that has fallen due.
        self._last = max(tick, int((_now() - self._start) // self._period))
        return self._last


async def _wait(seconds: float) -> None:
    handles: list[Handle] = []

    def schedule(settle: Any) -> Handle:
        done = outcome.Value(None)
        if seconds > 0:
            handles.append(_core.set_timeout(settle, seconds, done))
        else:  # Due this instant, and a timer would take a millisecond.
            handles.append(_core.set_immediate(settle, done))
        return handles[0]

    promise = _core.promise_from("timers.every", schedule)
    try:
        await promise
    finally:
        handles[0].cancel()
