"""What each step of a run read and changed. `_sources/tracing` records it."""

from __future__ import annotations

import enum
from collections import Counter, defaultdict, deque
from typing import TYPE_CHECKING, NamedTuple

import attrs

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from .descriptions import Line


class Effect(enum.IntEnum):
    READ = enum.auto()
    WRITE = enum.auto()
    COUNT = enum.auto()  # As in ``n += 1``. Two of these give the same result in either order.


READ, WRITE, COUNT = Effect

_CONFLICTS_WITH = {READ: (WRITE, COUNT), WRITE: (READ, WRITE, COUNT), COUNT: (READ, WRITE)}
_MOST_RECENT = 12  # An access is compared with this many earlier ones of each effect.


class Access(NamedTuple):
    state: Hashable  # Within one run, it is equal for the same variable, attribute or container.
    name: str  # Such as "Pool.free".
    effect: Effect
    line: Line
    key: Hashable = None  # If it uses only one item of a dict or a set.

    def overlaps(self, other: Access) -> bool:
        """For two accesses to the same state."""
        return self.key is None or other.key is None or self.key == other.key


@attrs.define(eq=False)
class Step:
    """One step of a task.

    Attributes:
        lineage: Identifies the task across runs, by its parent and which child of that it is.
            Its number, `task`, would not do, since that changes if tasks start in another order.
        parent: The lineage of the task that started it.
        site: Stands for the stack of awaits from which the step went on.
    """

    lineage: int
    parent: int | None
    site: Hashable
    time: float
    pass_number: int
    task: int = 0
    task_name: str = ""
    host: str | None = None
    accesses: list[Access] = attrs.Factory(list)
    raised_at: list[Line] = attrs.Factory(list)


class Occurrence(NamedTuple):
    step: Step
    access: Access
    position: int  # In its run.
    identity: Hashable  # The same in another run: the nth time that this task made this access.


class AccessLog:
    """The accesses of one traced run."""

    def __init__(self, steps: list[Step]) -> None:
        self.by_identity: dict[Hashable, Occurrence] = {}
        self.by_state: dict[Hashable, list[Occurrence]] = defaultdict(list)
        counts: Counter[Hashable] = Counter()
        self._first: dict[int, Step] = {}  # Of each task, by lineage.
        self._last: dict[int, Step] = {}
        for step in steps:
            self._first.setdefault(step.lineage, step)
            self._last[step.lineage] = step
            for access in dict.fromkeys(step.accesses):
                counts[key := (step.lineage, access.name, access.effect, access.line)] += 1
                each = Occurrence(step, access, len(self.by_identity), (key, counts[key]))
                self.by_identity[each.identity] = each
                self.by_state[access.state].append(each)

    def conflicts(self) -> Iterator[tuple[Occurrence, Occurrence]]:
        """Each pair by different tasks whose order could matter, the earlier first."""
        for history in self.by_state.values():
            if len({each.step.lineage for each in history}) == 1:
                continue
            recent = {effect: deque[Occurrence](maxlen=_MOST_RECENT) for effect in Effect}
            for later in history:
                for effect in _CONFLICTS_WITH[later.access.effect]:
                    for earlier in recent[effect]:
                        if earlier.access.overlaps(later.access) and not self._is_ordered(
                            earlier.step, later.step
                        ):
                            yield earlier, later
                recent[later.access.effect].append(later)

    def _is_ordered(self, earlier: Step, later: Step) -> bool:
        """True for one task, and for a parent that sets up for a child or checks its work."""
        if earlier.lineage == later.lineage:
            return True
        is_yet_to_start = earlier.pass_number < self._first[later.lineage].pass_number
        if is_yet_to_start and self._descends(later, earlier):
            return True
        has_ended = self._last[earlier.lineage].pass_number < later.pass_number
        return has_ended and self._descends(earlier, later)

    def _descends(self, child: Step, ancestor: Step) -> bool:
        parent = child.parent
        while parent != ancestor.lineage and parent in self._first:
            parent = self._first[parent].parent
        return parent == ancestor.lineage
