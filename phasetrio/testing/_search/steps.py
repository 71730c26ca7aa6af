"""What each step of a run read and changed. `_sources/accesses.py` records it."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, NamedTuple

import attrs

if TYPE_CHECKING:
    from collections.abc import Hashable

    from .descriptions import Line


class Effect(enum.Enum):
    READ = enum.auto()
    WRITE = enum.auto()
    COUNT = enum.auto()  # As in ``n += 1``. Two of these give the same result in either order.


READ, WRITE, COUNT = Effect


class Access(NamedTuple):
    state: Hashable  # Within one run, it is equal for the same variable, attribute or container.
    name: str  # Such as "Pool.free".
    effect: Effect
    line: Line


def conflict(one: Effect, other: Effect) -> bool:
    """Whether the order of two accesses to the same state could matter."""
    return one is not other or one is WRITE


@attrs.define(eq=False)
class Step:
    """One step of a task.

    Attributes:
        task: The task's number, as in a schedule. That depends on the order in which tasks start.
        lineage: Does not depend on it. It stands for "the nth task that such a task started".
        site: Stands for the stack of awaits from which the step went on.
    """

    task: int
    task_name: str
    lineage: int
    site: Hashable
    time: float
    pass_number: int
    accesses: list[Access] = attrs.Factory(list)
