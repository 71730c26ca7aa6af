"""Node's timer functions."""

from __future__ import annotations

import math
import warnings
from datetime import timedelta
from typing import TYPE_CHECKING, Any, TypeVarTuple, final

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Callable

Ts = TypeVarTuple("Ts")

_LONGEST = 2**31 - 1


@final
class TimeoutOverflowWarning(RuntimeWarning):
    """A delay was over 2147483647 ms, and so became 1 ms, as in Node."""


def _to_number(delay: Any) -> float:
    if isinstance(delay, timedelta):
        return delay / timedelta(milliseconds=1)
    try:
        return float(delay)
    except OverflowError:
        return math.inf if delay > 0 else -math.inf
    except (TypeError, ValueError):
        return math.nan


def coerce_delay(delay: object) -> float:
    """Node's milliseconds as our seconds. Call it straight from the public function."""
    milliseconds = _to_number(delay)
    if milliseconds > _LONGEST:
        warnings.warn(
            f"{milliseconds:.0f} does not fit into a 32-bit signed integer, so the delay is 1 ms. "
            "For a longer one, use phasetrio.set_timeout",
            TimeoutOverflowWarning,
            stacklevel=3,
        )
    return (int(milliseconds) if 1 <= milliseconds <= _LONGEST else 1) / 1000


def setTimeout(fn: Callable[[*Ts], object], delay: object = 1, *args: *Ts) -> _core.Timeout:
    """`phasetrio.set_timeout` in milliseconds.

    `delay` is made a number and truncated. If that is not from 1 to 2147483647, it is 1.
    """
    return _core.set_timeout(fn, coerce_delay(delay), *args)


def setInterval(fn: Callable[[*Ts], object], delay: object = 1, *args: *Ts) -> _core.Timeout:
    """`phasetrio.set_interval`, with `delay` as for `setTimeout`."""
    return _core.set_interval(fn, coerce_delay(delay), *args)


def setImmediate(fn: Callable[[*Ts], object], *args: *Ts) -> _core.Immediate:
    """The same as `phasetrio.set_immediate`."""
    return _core.set_immediate(fn, *args)


def clearTimeout(timer: object = None) -> None:
    """Cancel a timeout or an interval. Anything else is ignored."""
    if isinstance(timer, _core.Timeout):
        timer.cancel()


def clearInterval(timer: object = None) -> None:
    """The same as `clearTimeout`."""
    clearTimeout(timer)


def clearImmediate(immediate: object = None) -> None:
    """Cancel an immediate. Anything else is ignored."""
    if isinstance(immediate, _core.Immediate):
        immediate.cancel()
