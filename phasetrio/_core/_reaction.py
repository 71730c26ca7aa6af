"""What promises and the things that wait for them have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._drain import Job

if TYPE_CHECKING:
    from ._promise import Promise

PENDING, FULFILLED, REJECTED = range(3)


class Reaction(Job):
    """A job that is queued when `_source` settles."""

    __slots__ = ()

    _source: Promise[Any]
