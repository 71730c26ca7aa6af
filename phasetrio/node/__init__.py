"""Node's globals, in Node's spelling and in milliseconds, for line-by-line ports."""

from .._exports import publish as _publish
from . import fs, timers_promises
from ._abort import AbortController, AbortEvent, AbortSignal
from ._spellings import EventEmitter, Promise, process, queueMicrotask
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
    "EventEmitter",
    "Promise",
    "TimeoutOverflowWarning",
    "clearImmediate",
    "clearInterval",
    "clearTimeout",
    "fs",
    "process",
    "queueMicrotask",
    "setImmediate",
    "setInterval",
    "setTimeout",
    "timers_promises",
]

_publish(globals())
