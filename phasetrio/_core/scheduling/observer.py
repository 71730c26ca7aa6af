"""What debugging, tracing and test tools may notify of a loop's work."""

from __future__ import annotations

from typing import Generic, TypeVar

W = TypeVar("W")


class WorkObserver(Generic[W]):
    """No method may schedule anything, and one that raises ends the loop.

    Within a loop, `started` and `finished` come in pairs and never nest. A repeating
    handle is queued once and started many times; a timer is queued again by a refresh.
    An observer added to a running loop hears of work whose beginning it missed.
    """

    def queued(self, work: W) -> None: ...
    def started(self, work: W) -> None: ...
    def finished(self, work: W) -> None: ...
    def cleared(self, work: W) -> None: ...

    def withdrawn(self, work: W) -> None:
        """A resource has stopped waiting for its descriptor."""

    def raised(self, error: BaseException) -> None:
        """The callback, job, spawned task or block's body that is running raised this."""

    def unhandled(self, error: BaseException) -> None:
        """A rejection with this reason had no handler when the drain ended."""
