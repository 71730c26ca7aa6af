"""Node's ``events`` module. Listeners are plain synchronous calls, and need no loop."""

from .._exports import publish as _publish
from ._emitter import (
    ERROR_MONITOR,
    EventEmitter,
    MaxListenersExceededWarning,
    UnhandledErrorEvent,
)
from ._stream import EventStream, on
from ._waiting import once

__all__ = [
    "ERROR_MONITOR",
    "EventEmitter",
    "EventStream",
    "MaxListenersExceededWarning",
    "UnhandledErrorEvent",
    "on",
    "once",
]

_publish(globals())
