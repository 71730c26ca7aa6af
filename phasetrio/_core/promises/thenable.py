"""`Thenable`: other people's promises."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .promise import Promise
from .resolving import Adoptable

if TYPE_CHECKING:
    from collections.abc import Generator


class Thenable(Adoptable):
    """Subclass this, or pass your class to ``Thenable.register``, to have promises adopt it.

    A promise that is resolved with one reads its ``then`` once, and calls that as a
    microtask with ``(resolve, reject)``. The first call of either counts, and an error
    after that is ignored. Any other object is a plain value, whether or not it has a ``then``.

    An instance of a subclass can also be awaited.
    """

    __slots__ = ()

    def __await__(self) -> Generator[Any, Any, Any]:
        return Promise.resolve(self).__await__()


Thenable.register(Promise)
