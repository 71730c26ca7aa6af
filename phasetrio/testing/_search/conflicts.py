"""What a traced run shows of which steps could race: those that use the same state.

It is a guide for sampling, and no more. Another run may take other branches, and tracing does not
see everything. So no claim that a search was exhaustive depends on it.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from .steps import AccessLog

if TYPE_CHECKING:
    from collections.abc import Hashable

    from .steps import Step


class Conflicts:
    """Tasks are known by their numbers, and a task's steps by their index among its own.

    Attributes:
        sites: For each task, the site from which each of its steps went on.
        steps_by_state: For each name of shared state, the steps of each task that conflict on it.
    """

    def __init__(self, steps: list[Step], max_stall: float) -> None:
        self.sites: dict[int, list[Hashable]] = defaultdict(list)
        self.steps_by_state: dict[str, dict[int, set[int]]] = {}
        indexes: dict[Step, int] = {}
        for step in steps:
            indexes[step] = len(self.sites[step.task])
            self.sites[step.task].append(step.site)
        for earlier, later in AccessLog(steps).conflicts():
            pair = earlier.step, later.step
            # Lag takes no time, so it cannot swap two steps that a sleep keeps apart.
            is_near = later.step.time - earlier.step.time <= 2 * max_stall
            if is_near and all(step.task for step in pair):
                by_task = self.steps_by_state.setdefault(later.access.name, {})
                for step in pair:
                    by_task.setdefault(step.task, set()).add(indexes[step])
