"""Timers for async code, and for calls that come too often. Times are in seconds."""

from .._exports import publish as _publish
from ._limiting import Limited, debounce, throttle
from ._waiting import every, immediate, sleep

__all__ = ["Limited", "debounce", "every", "immediate", "sleep", "throttle"]

_publish(globals())
