"""Decides which sampler makes each sampled run. ``benchmarks/explorer.py`` compares them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .chooser import Chooser, Limits
from .conflicts import Conflicts
from .directed import Directed
from .kinds import LAG, LATENCY, MOMENT, ChoiceKind
from .sampling import FaultsOnly, Priorities, Sampler, SlowAwaits

if TYPE_CHECKING:
    from collections import Counter
    from random import Random

    from .steps import Step

# Each run draws one of these.
WITHOUT_LAG: tuple[type[Sampler], ...] = (Sampler, Priorities)
# The last two are for races in state that tracing cannot see.
WITH_LAG: tuple[type[Sampler], ...] = (*[Directed] * 8, Priorities, Sampler)

_FAULTS_ONLY_SHARE = 0.5  # Of a program that has a simulated network.

_FIRST_GAP = 6  # Directed runs between two traced ones. It triples each time.


class Strategies:
    """Makes the chooser of each sampled run, and says which of those runs to trace.

    `Directed` has to learn from a traced run, which costs as much as several plain ones. So its
    first turn goes to such a run. Its own runs may reach branches that the first did not, and we
    trace a few of those too.

    Attributes:
        to_trace: The chooser of a run that is to be traced.
    """

    def __init__(self, limits: Limits, random: Random, survey: Counter[ChoiceKind]) -> None:
        self._limits = limits
        self._random = random
        self._survey = survey
        self._conflicts: list[Conflicts] = []
        self._until_traced = 0
        self.to_trace: Chooser | None = None

    def undirected(self) -> Sampler:
        if self._varies_faults_only():
            return FaultsOnly(self._random, self._survey)
        return self._random.choice(WITHOUT_LAG)(self._random, self._survey)

    def next_chooser(self) -> Chooser:
        random, survey = self._random, self._survey
        if self._varies_faults_only():
            return Chooser(self._limits, {}, FaultsOnly(random, survey))
        strategy = random.choice(WITH_LAG if survey[LAG] else WITHOUT_LAG)
        if strategy is not Directed:
            return Chooser(self._limits, {}, strategy(random, survey))
        sampler = SlowAwaits(random, survey)
        if self._conflicts:
            sampler = Directed(random, survey, random.choice(self._conflicts))
        chooser = Chooser(self._limits, {}, sampler)
        self._until_traced -= 1
        self.to_trace = chooser if self._until_traced < 0 else None
        return chooser

    def _varies_faults_only(self) -> bool:
        has_faults = self._survey[LATENCY] or self._survey[MOMENT]
        return bool(has_faults) and self._random.random() < _FAULTS_ONLY_SHARE

    def learn_from(self, steps: list[Step]) -> None:
        self._until_traced = _FIRST_GAP * 3 ** len(self._conflicts)
        self._conflicts.append(Conflicts(steps, self._limits.max_stall))
