"""Decides which sampler makes each sampled run. ``benchmarks/explorer.py`` compares them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .chooser import Chooser, Limits
from .conflicts import Conflicts
from .directed import Directed
from .kinds import LAG, ChoiceKind
from .sampling import Priorities, Sampler, SlowAwaits

if TYPE_CHECKING:
    from collections import Counter
    from random import Random

# Each run draws one of these. No one sampler suits every race.
WITHOUT_LAG: tuple[type[Sampler], ...] = (Sampler, Priorities)
WITH_LAG: tuple[type[Sampler], ...] = (*[Directed] * 7, SlowAwaits, Priorities, Sampler)

_FIRST_GAP = 6  # Directed runs between two traced ones. It triples each time.


class Strategies:
    """`Directed` needs a traced run to learn from, which costs as much as several plain ones.

    Its first run is that traced one. Later ones may reach branches that the first did not, so we
    trace a few of those too.
    """

    def __init__(self, limits: Limits, random: Random, survey: Counter[ChoiceKind]) -> None:
        self._limits = limits
        self._random = random
        self._survey = survey
        self._conflicts: list[Conflicts] = []
        self._until_traced = 0

    def undirected(self) -> Sampler:
        return self._random.choice(WITHOUT_LAG)(self._random, self._survey)

    def next_chooser(self) -> Chooser:
        random, survey = self._random, self._survey
        strategy = random.choice(WITH_LAG if survey[LAG] else WITHOUT_LAG)
        if strategy is not Directed:
            return Chooser(self._limits, {}, strategy(random, survey))
        sampler = SlowAwaits(random, survey)
        if self._conflicts:
            sampler = Directed(random, survey, random.choice(self._conflicts))
        self._until_traced -= 1
        return Chooser(self._limits, {}, sampler, traced=self._until_traced < 0)

    def learn_from(self, traced: Chooser) -> None:
        assert traced.steps is not None
        self._until_traced = _FIRST_GAP * 3 ** len(self._conflicts)
        self._conflicts.append(Conflicts(traced.steps, self._limits.max_stall))
        traced.steps = None  # The search may keep the run, and these are large.
