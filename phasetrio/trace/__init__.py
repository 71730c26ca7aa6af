"""Record what a loop does, and ask why one callback ran before another."""

from .._exports import publish as _publish
from ._events import Event
from ._trace import Trace, record

__all__ = ["Event", "Trace", "record"]

_publish(globals())
