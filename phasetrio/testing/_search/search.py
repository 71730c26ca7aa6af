"""Finds the next run worth making.

The search is systematic, fewest departures first, for as long as the ways that it knows of
could all still be tried. So a program that fits is searched to the end. Meanwhile every other
run is sampled from its new branch onwards. Once they cannot, most runs go to samplers.
"""

from __future__ import annotations

import random
import sys
import time
from collections import Counter, deque
from itertools import islice
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .._sources.loop.symbolic import Bound, solve
from .chooser import Chooser, Comparison, Limits, Pick
from .sampling import STRATEGIES, Sampler
from .schedule import CANCEL_KINDS, LOOP_KINDS, Kind, Plan

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from .._runtime.control import Execute, Run
    from .schedule import ChoiceId

Step: TypeAlias = "Bound | tuple[ChoiceId, range, int]"

# Every way taken or queued so far, each leading to the ways beyond it.
Ways: TypeAlias = "dict[Step, Ways]"

_SYSTEMATIC_SHARE = 4  # One run in this many, once sampling has begun.
_LAG_SHARE = 3  # Before then, one in this many is sampled, if there are lags and `_MANY` ways.
_MANY = 30
_OFFERED = CANCEL_KINDS | {Kind.CHOOSE}
_PROGRESS_AFTER = 2.0


@attrs.define
class _Branch:
    """A run's way as far as one point, and another step from there."""

    chooser: Chooser
    index: int
    step: Step

    @property
    def way(self) -> list[Step]:
        return [*(point.taken for point in self.chooser.points[: self.index]), self.step]

    @property
    def is_offered(self) -> bool:
        """Whether the program itself asked for this choice."""
        return isinstance(self.step, tuple) and self.step[0][0] in _OFFERED

    def plan(self, way: list[Step]) -> Plan | None:
        plan = {}
        if bounds := [step for step in way if isinstance(step, Bound)]:
            points = self.chooser.points[: self.index + 1]
            count = max(point.shifts for point in points if isinstance(point, Comparison))
            if (stalls := solve(self.chooser.shifts[:count], bounds)) is None:
                return None
            plan = stalls
        return plan | {step[0]: step[2] for step in way if isinstance(step, tuple) and step[2]}


class Search:
    """Iterate for runs. Afterwards, `shortfall` says why not every way was tried, or is None."""

    def __init__(self, execute: Execute, limits: Limits, max_runs: int, seed: int) -> None:
        self.runs = 0
        self.shortfall: str | None = "the search was stopped"
        self.uncontrolled: str | None = None
        self.strayed = False  # A run did not go the way that its plan should have led.
        self._execute = execute
        self._limits = limits
        self._max_runs = max_runs
        self._random = random.Random(seed)
        self._ways: Ways = {}
        self._untried: deque[_Branch] = deque()
        self._tried: set[Hashable] = {frozenset()}
        self._survey: Counter[Kind] = Counter()
        self._too_many = False

    def __iter__(self) -> Iterator[Run]:
        next_run: tuple[Chooser, list[Step]] | None = Chooser(self._limits, {}), []
        with _Progress(self._max_runs) as progress:
            while next_run is not None and self.runs < self._max_runs:
                chooser, way = next_run
                run = self._execute(chooser)
                self.runs += 1
                progress.show(self.runs)
                self.uncontrolled = self.uncontrolled or chooser.uncontrolled
                self.strayed |= [point.taken for point in chooser.points[: len(way)]] != way
                self._too_many |= self.strayed and self._has_tasks()
                yield run
                if not chooser.is_sampled:
                    self._take_stock(chooser)
                    self._learn(chooser)
                next_run = self._next_run()
        if self.uncontrolled is not None:
            self.shortfall = f"it could not control {self.uncontrolled}"
        elif self.strayed and not self._untried:
            self.shortfall = "some ways could not be reached, as when timers and sleeps are close"
        elif next_run is not None or self._too_many or self.strayed:
            self.shortfall = "there are more than it had runs for"
        else:
            self.shortfall = None

    def _take_stock(self, chooser: Chooser) -> None:
        seen = Counter(
            point.place[0] for point in chooser.points if isinstance(point, Pick) and point.matters
        )
        if any(isinstance(point, Comparison) for point in chooser.points[: chooser.calm_from]):
            seen.update(shift.place[0] for shift in chooser.shifts if shift.place)
            del seen[Kind.WAIT]  # Only the solver knows how long poll may sleep.
        self._survey |= seen
        self._too_many |= chooser.has_countless_ways

    def _learn(self, chooser: Chooser) -> None:
        branches: list[_Branch] = []
        ways = self._ways
        room = 4 * self._max_runs - len(self._untried) if self._has_tasks() else sys.maxsize
        if room <= 0:
            self._too_many = True
            return
        for index, point in enumerate(chooser.points):
            others: list[Step] = []
            if isinstance(point, Comparison):
                if point.reversible and index < chooser.calm_from:
                    others = [point.taken.negated()]
            elif len(branches) > room and point.place[0] not in _OFFERED:
                self._too_many = True
            elif point.matters:
                # The first few are enough to show that there are too many.
                most = self._max_runs + 1
                self._too_many |= len(point.options) > most
                others = [(point.place, point.options, v) for v in islice(point.options, most)]
            taken = point.taken
            for other in others:
                if other != taken and other not in ways:
                    ways[other] = {}
                    branches.append(_Branch(chooser, index, other))
            ways = ways.setdefault(taken, {})
        if self._has_tasks():
            self._random.shuffle(branches)
            branches.sort(key=lambda branch: not branch.is_offered)
        self._untried += branches

    def _has_tasks(self) -> bool:
        """Whether there is anything to sample. The solver does better with the loop's choices."""
        return not self._survey.keys() <= LOOP_KINDS

    def _next_run(self) -> tuple[Chooser, list[Step]] | None:
        hopeless = self._too_many or len(self._untried) > self._max_runs - self.runs
        if hopeless and self._has_tasks() and (self.runs % _SYSTEMATIC_SHARE or not self._untried):
            return Chooser(self._limits, {}, self._sampler()), []
        # Long lags are many branches deep, and so would come last.
        if self._survey[Kind.LAG] and len(self._untried) > _MANY and self.runs % _LAG_SHARE == 0:
            return Chooser(self._limits, {}, self._sampler()), []
        while self._untried:
            # Most races are a departure or two from the default, so the oldest go first.
            if self.runs > self._max_runs // 2:
                self._untried.rotate(-self._random.randrange(len(self._untried)))
            branch = self._untried.popleft()
            way = branch.way
            if (plan := branch.plan(way)) is None:
                continue
            if not hopeless and self.runs % 2 == 0 and self._has_tasks() and not _has_bounds(way):
                # Whatever follows a new branch is a new way, so this sample costs nothing.
                return Chooser(self._limits, plan, self._sampler(), planned=len(way)), way
            key = frozenset(plan.items())
            if key not in self._tried or not _has_bounds(way):
                self._tried.add(key)
                return Chooser(self._limits, plan), way
        return None

    def _sampler(self) -> Sampler:
        return self._random.choice(STRATEGIES)(self._random, self._survey)


def _has_bounds(way: list[Step]) -> bool:
    return any(isinstance(step, Bound) for step in way)


class _Progress:
    """A line on the terminal, if there is one, that counts the runs of a long search."""

    def __init__(self, max_runs: int) -> None:
        self._max_runs = max_runs
        self._due = time.monotonic() + _PROGRESS_AFTER
        self._shown = False

    def __enter__(self) -> _Progress:
        return self

    def show(self, runs: int) -> None:
        if time.monotonic() >= self._due and sys.stderr is not None and sys.stderr.isatty():
            self._due, self._shown = time.monotonic() + 0.2, True
            text = f" exploring: run {runs:,} of {self._max_runs:,}"
            # The cursor goes back, since pytest may be halfway through a line.
            print(f"\x1b[K{text}\x1b[{len(text)}D", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
