"""Lets a trace name the user's function, where the loop sees only the library's wrapper.

Just before such a call, write ``if WITNESSES: tell_witnesses(fn)``.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

# Empty unless something is recording.
WITNESSES: list[Callable[[object, Hashable], None]] = []


def tell_witnesses(fn: object, event: Hashable = None) -> None:
    """Say that `fn` is about to be called: as a listener for `event`, if that is given."""
    for witness in tuple(WITNESSES):
        witness(fn, event)
