"""A sampler that aims its lag at the steps that use the same state.

A typical race needs one task's step to land in a gap of one step in another task, when by default
they are 20 passes apart. Random lag seldom manages that. And holding the first task at the gap is
not enough, since one step can lag only `max_lag` passes.

So tasks that conflict are made to arrive together. One that is near its next conflicting step
lags until its rivals are near theirs. Then they take those steps in a random order. For the idea
of sampling the order of such steps alone, see Yuan and others, "Partial Order Aware Concurrency
Sampling", 2018. For holding a task until its rival arrives, see Sen, "Race Directed Random
Testing of Concurrent Programs", 2008.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from typing import TYPE_CHECKING

import attrs

from .sampling import SlowAwaits

if TYPE_CHECKING:
    from collections import Counter
    from collections.abc import Hashable, Sequence
    from random import Random

    from .conflicts import Conflicts
    from .kinds import ChoiceKind
    from .sampling import Runnable

_NEAR = 4  # A task may be this many steps nearer to its next conflict than a rival is.
_MOST_SKIPPED = 200  # Of the traced steps, when looking for where a task has got to.


@attrs.define(eq=False)
class _Rival:
    """A task whose conflicting steps this run is aimed at.

    Attributes:
        group: Equal for tasks that conflict with each other.
        sites: The site of each step that it made in the traced run. By these we tell where it is.
        targets: The indexes there of the steps that conflict.
        distance: How many steps come before its next target. None if we do not know of one.
        turn: The lowest in a group takes its target first. It grows by a random amount for each
            new target, so that the tasks' targets are interleaved at random.
    """

    group: str
    sites: list[Hashable]
    targets: list[int] = attrs.Factory(list)
    distance: int | None = None
    turn: float = 0.0
    _index: int = -1
    _target: int = -1
    _steps: int = -1

    def follow(self, task: Runnable, random: Random) -> None:
        if task.steps == self._steps:
            return
        self._steps, self.distance = task.steps, None
        # It may have skipped a branch, or gone round a loop again.
        site, start = task.site(), self._index + 1
        ahead = range(start, min(len(self.sites), start + _MOST_SKIPPED))
        behind = range(start - 1, max(-1, start - _MOST_SKIPPED), -1)
        for indexes in ahead, behind:
            if (index := next((n for n in indexes if self.sites[n] == site), None)) is not None:
                break
        else:
            return
        self._index = index
        if (target := bisect_left(self.targets, index)) < len(self.targets):
            self.distance = self.targets[target] - index
            if target != self._target:
                self._target = target
                self.turn += random.expovariate(1)


class Directed(SlowAwaits):
    """Any task that has no conflicting step ahead of it is sampled as the base class does."""

    def __init__(self, random: Random, survey: Counter[ChoiceKind], conflicts: Conflicts) -> None:
        super().__init__(random, survey)
        self._rivals = _draw_rivals(random, conflicts)
        self._is_held: dict[Runnable, bool] = {}

    def pass_begins(self, tasks: Sequence[Runnable]) -> None:
        groups: dict[str, list[tuple[float, int, Runnable]]] = defaultdict(list)
        for task in tasks:
            if (rival := self._rivals.get(task.number)) is not None:
                rival.follow(task, self._random)
                if rival.distance is not None:
                    groups[rival.group].append((rival.turn, rival.distance, task))
        self._is_held = {}
        for group in groups.values():
            group.sort(key=lambda member: member[0])
            farthest = max(distance for _, distance, _ in group)
            farthest_before = -1  # Of those whose turn comes first.
            for _, distance, task in group:
                # It waits if it would get there before its turn, or long before some rival.
                self._is_held[task] = distance <= farthest_before or distance + _NEAR < farthest
                farthest_before = max(farthest_before, distance)

    def lags(self, task: Runnable, passes: int, most: int) -> bool:
        if task in self._is_held:
            return self._is_held[task]
        return super().lags(task, passes, most)


def _draw_rivals(random: Random, conflicts: Conflicts) -> dict[int, _Rival]:
    """A race involves few of the conflicts, and the rest only get in its way. So we take some.

    Groups that have no task in common are sampled in the same run. State that would join two
    groups, as a log that every task writes to would, is left out.
    """
    rivals: dict[int, _Rival] = {}
    names = list(conflicts.steps_by_state)
    random.shuffle(names)
    share_of_names, share_of_steps = random.choice([0.5, 1]), random.choice([0.5, 0.7, 1])
    targets: dict[int, set[int]] = defaultdict(set)
    for name in names:
        by_task = conflicts.steps_by_state[name]
        groups = {rivals[task].group for task in by_task if task in rivals}
        if len(groups) > 1 or (groups and random.random() >= share_of_names):
            continue
        group = groups.pop() if groups else name
        for task, steps in by_task.items():
            rivals.setdefault(task, _Rival(group, conflicts.sites[task]))
            targets[task] |= steps
    for task, rival in rivals.items():
        rival.targets = [n for n in sorted(targets[task]) if random.random() < share_of_steps]
    return rivals
