"""Node's globals, in Node's spelling and in milliseconds, for line-by-line ports."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING

from .._exports import publish as _publish
from . import fs, timers_promises
from ._abort import AbortController, AbortEvent, AbortSignal
from ._clocks import Date, performance
from ._spellings import EventEmitter, Promise, on, once, process, queueMicrotask
from ._timers import (
    TimeoutOverflowWarning,
    clearImmediate,
    clearInterval,
    clearTimeout,
    setImmediate,
    setInterval,
    setTimeout,
)

__all__ = [
    "AbortController",
    "AbortEvent",
    "AbortSignal",
    "Date",
    "EventEmitter",
    "Promise",
    "TimeoutOverflowWarning",
    "clearImmediate",
    "clearInterval",
    "clearTimeout",
    "fs",
    "on",
    "once",
    "performance",
    "process",
    "queueMicrotask",
    "setImmediate",
    "setInterval",
    "setTimeout",
    "timers_promises",
]

_publish(globals())

# Only now, and only when it is asked for: most ports need no sockets.
__all__ += ["net"]

if TYPE_CHECKING:
    from . import net
else:

    def __getattr__(name: str) -> object:
        if name != "net":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _import_module(".net", __name__)
