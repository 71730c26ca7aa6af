"""`choose`: a choice that the program offers to the explorer."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, TypeVar

from ..._core import find_origin
from .._runtime.control import current_chooser
from .._search.descriptions import Description
from .._search.kinds import CHOOSE

if TYPE_CHECKING:
    from collections.abc import Iterable

T = TypeVar("T")


def choose(options: Iterable[T], *, label: str | None = None) -> T:
    """One of `options`. The explorer tries each; anywhere else, this gives the first.

    A set is taken in the order of its members' reprs, so that a schedule replays. `label` says
    what is being chosen, such as "election timeout", in the report of a failure.

    Raises:
        ValueError: if there are none.
    """
    if label is not None and not isinstance(label, str):
        raise TypeError(f"label must be a string, not {label!r}")
    if isinstance(options, set | frozenset):
        options = sorted(options, key=repr)
    listed = options if isinstance(options, Sequence) else list(options)
    if not listed:
        raise ValueError("choose needs at least one option")
    chooser = current_chooser()
    if chooser is None or len(listed) == 1:
        return listed[0]

    def describe(index: int) -> Description:
        origin = find_origin()
        where = f" at {PurePath(origin.filename).name}:{origin.lineno}" if origin else ""
        action = f"`choose` gave {reprlib.repr(listed[index])}"
        if label:
            action += f" for {label}"
        return Description(" ".join(f"{action}{where}".splitlines()), action)

    return listed[chooser.choose(chooser.next_id(CHOOSE), len(listed), describe).value]
