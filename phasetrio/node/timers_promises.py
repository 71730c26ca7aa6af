"""Node's ``timers/promises``, in milliseconds. For ``setInterval``, see `timers.every`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import outcome as _outcome

from .. import _core
from ._timers import coerce_delay as _coerce_delay

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._abort import AbortSignal

__all__ = ["setImmediate", "setTimeout"]


def setTimeout(
    delay: float = 1, value: object = None, *, ref: bool = True, signal: AbortSignal | None = None
) -> _core.Promise[Any]:
    """A promise of `value` in `delay` ms. Aborting `signal` rejects it with `AbortError`."""
    seconds = _coerce_delay(delay)
    return _promise(
        "setTimeout", lambda fn, result: _core.set_timeout(fn, seconds, result), value, ref, signal
    )


def setImmediate(
    value: object = None, *, ref: bool = True, signal: AbortSignal | None = None
) -> _core.Promise[Any]:
    """A promise of `value` in the next check phase, with `signal` as for `setTimeout`."""
    return _promise("setImmediate", _core.set_immediate, value, ref, signal)


def _aborted(signal: AbortSignal) -> _core.AbortError:
    error = _core.AbortError("the operation was aborted")
    if isinstance(signal.reason, BaseException):
        error.__cause__ = signal.reason
    return error


def _promise(
    name: str,
    schedule: Callable[..., _core.Handle],
    value: object,
    ref: bool,
    signal: AbortSignal | None,
) -> _core.Promise[Any]:
    if signal is not None and signal.aborted:
        return _core.Promise.reject(_aborted(signal))
    started: list[tuple[Callable[..., None], _core.Handle]] = []

    def start(settle: Callable[..., None]) -> _core.Handle:
        handle = schedule(settle, _outcome.Value(value))
        started.append((settle, handle))
        return handle if ref else handle.unref()

    promise = _core.promise_from(name, start)
    if signal is None:
        return promise

    def on_abort(_: object) -> None:
        settle, handle = started[0]
        settle(_outcome.Error(_aborted(signal)))
        handle.cancel()

    signal.on("abort", on_abort)
    return promise.finally_(lambda: signal.off("abort", on_abort))
