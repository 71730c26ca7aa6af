"""Node's ``timers/promises``, in milliseconds. For ``setInterval``, see `timers.every`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar, overload

import outcome as _outcome

from .. import _core
from .. import timers as _timers
from ..events._signals import abort_error as _abort_error
from ..events._signals import check_signal as _check_signal
from ._timers import coerce_delay as _coerce_delay

if TYPE_CHECKING:
    from collections.abc import Callable

    from ._abort import AbortSignal

__all__ = ["setImmediate", "setTimeout"]

_T = TypeVar("_T")


@overload
def setTimeout(
    delay: float = ..., *, ref: bool = ..., signal: AbortSignal | None = ...
) -> _core.Promise[None]: ...
@overload
def setTimeout(
    delay: float, value: _T, *, ref: bool = ..., signal: AbortSignal | None = ...
) -> _core.Promise[_T]: ...
@overload
def setTimeout(
    *, value: _T, ref: bool = ..., signal: AbortSignal | None = ...
) -> _core.Promise[_T]: ...
def setTimeout(
    delay: float = 1, value: object = None, *, ref: bool = True, signal: AbortSignal | None = None
) -> _core.Promise[Any]:
    """A promise of `value` in `delay` ms. Aborting `signal` rejects it with `AbortError`."""
    if isinstance(delay, str):  # Unlike the callback form, as in Node.
        return _core.Promise.reject(TypeError(f"the delay must be a number, not {delay!r}"))
    seconds = _coerce_delay(delay)
    if signal is None:
        return _timers.sleep(seconds, value, ref=ref)
    return _abortable("setTimeout", lambda fn: _core.set_timeout(fn, seconds), value, ref, signal)


@overload
def setImmediate(*, ref: bool = ..., signal: AbortSignal | None = ...) -> _core.Promise[None]: ...
@overload
def setImmediate(
    value: _T, *, ref: bool = ..., signal: AbortSignal | None = ...
) -> _core.Promise[_T]: ...
def setImmediate(
    value: object = None, *, ref: bool = True, signal: AbortSignal | None = None
) -> _core.Promise[Any]:
    """A promise of `value` in the next check phase, with `signal` as for `setTimeout`."""
    if signal is None:
        return _timers.immediate(value, ref=ref)
    return _abortable("setImmediate", _core.set_immediate, value, ref, signal)


def _abortable(
    name: str,
    schedule: Callable[[Callable[[], None]], _core.Handle],
    value: object,
    ref: bool,
    signal: AbortSignal,
) -> _core.Promise[Any]:
    _check_signal(signal)
    if signal.aborted:
        return _core.Promise.reject(_abort_error(signal))

    def clean_up() -> None:
        handle.cancel()
        signal.off("abort", on_abort)

    def settle(result: _outcome.Outcome[object]) -> None:
        resource.settle(result)
        clean_up()

    def on_abort(_: object) -> None:
        settle(_outcome.Error(_abort_error(signal)))

    resource: _core.Resource = _core.Resource(
        "signal", lambda: name, lambda: resource.tick(clean_up)
    )
    promise = resource.unref().promise()
    handle = schedule(lambda: settle(_outcome.Value(value)))
    if not ref:
        handle.unref()
    if resource.stopped:
        resource.cancel()
    else:
        signal.on("abort", on_abort)
    return promise
