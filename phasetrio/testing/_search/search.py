"""Finds the next run worth making.

A run's *path* is what it took at each of its choice points. Each run shows new points, and each
alternative at one of them is a *branch* to try later. When no branch is left, every path has
been tried.

The search starts with the branches that differ least from the default, since most races are
one or two choices away from it. If there are too many for `max_runs`, it switches to random
sampling for most runs.
"""

from __future__ import annotations

from collections import Counter, deque
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from .chooser import MOST_NAMED, Chooser, Limits
from .kinds import LAG, ChoiceKind
from .points import ChoicePoint, Condition, Pick, Solver
from .progress_line import ProgressLine
from .run import execute_traced
from .sampling import UnwrappedRandom
from .shrinking import rerun
from .strategies import Strategies
from .time_limit import NO_LIMIT, TimeLimit

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from .run import Execute, Run
    from .schedule import Plan

Path: TypeAlias = "list[Hashable]"

# Every path that has been taken or queued, as a tree.
Paths: TypeAlias = "dict[Hashable, Paths]"

_SYSTEMATIC_SHARE = 4  # Once sampling has begun, one run in this many is still systematic.
_SYSTEMATIC_SHARE_WITH_LAG = 12
# Before then, one in this many is sampled, if there are lags and `_MANY` branches.
_LAG_SHARE = 3
_MANY = 30


@attrs.define
class _Branch:
    """The path of an earlier run as far as one of its points, and an alternative there."""

    points: list[ChoicePoint]
    index: int
    alternative: Hashable

    @property
    def path(self) -> Path:
        return [*(point.taken for point in self.points[: self.index]), self.alternative]

    @property
    def is_offered(self) -> bool:
        point = self.points[self.index]
        return isinstance(point, Pick) and point.id[0].offered

    @property
    def has_conditions(self) -> bool:
        return not all(isinstance(point, Pick) for point in self.points[: self.index + 1])

    def plan(self, path: list[Any]) -> Plan | None:
        """What leads a run along `path`, or None if nothing can."""
        picked: Plan = {}
        conditions: dict[Solver, list[tuple[Condition, Hashable]]] = {}
        for point, taken in zip(self.points, path, strict=False):
            if not isinstance(point, Pick):
                conditions.setdefault(point.solver, []).append((point, taken))
            elif value := taken[2]:
                picked[point.id] = value
        solved: Plan = {}
        for solver, outcomes in conditions.items():
            if (values := solver.solve(outcomes)) is None:
                return None
            solved |= values
        return solved | picked


class Search:
    """Iterate over it for runs.

    Attributes:
        incomplete_reason: Afterwards, why not every path was tried, or None if every one was.
        uncontrolled: Things that took part in any run and that we do not control.
        strayed: Whether some run did not take the path that its plan should have led it along.
    """

    def __init__(
        self,
        execute: Execute,
        limits: Limits,
        max_runs: int,
        seed: int,
        time_limit: TimeLimit = NO_LIMIT,
    ) -> None:
        self._time_limit = time_limit
        self.runs = 0
        self.incomplete_reason: str | None = "the search was stopped"
        self.uncontrolled: list[str] = []
        self.strayed = False
        self._execute = execute
        self._limits = limits
        # We plan by this number, and someone who sets a time may well give a huge one.
        self._max_runs = min(max_runs, time_limit.most_runs)
        self._random = UnwrappedRandom(seed)
        self._paths: Paths = {}
        self._untried: deque[_Branch] = deque()
        self._tried: set[Hashable] = {frozenset()}
        self._survey: Counter[ChoiceKind] = Counter()
        self._strategies = Strategies(limits, self._random, self._survey)
        self._too_many = False
        self._unsolved = 0  # Branches that no values could lead a run along.
        self._left_untried: str | None = None

    def __iter__(self) -> Iterator[Run]:
        next_run: tuple[Chooser, Path] | None = Chooser(self._limits, {}), []
        with ProgressLine(self._max_runs) as progress:
            while next_run is not None and self.runs < self._max_runs:
                run, path = self._make_run(next_run[0]), next_run[1]
                chooser = run.chooser
                self.runs += 1
                progress.show(self.runs)
                self.uncontrolled = [*dict.fromkeys(self.uncontrolled + chooser.uncontrolled)]
                self._left_untried = self._left_untried or chooser.untried
                self.strayed |= [point.taken for point in chooser.points[: len(path)]] != path
                self._too_many |= self.strayed and self._needs_sampling()
                yield run
                if not chooser.is_sampled:
                    self._add_to_survey(chooser)
                    self._add_branches(chooser.points)
                next_run = self._next_run()
                if next_run is not None and self._time_limit.is_up:
                    self.incomplete_reason = str(self._time_limit)
                    return
        self.incomplete_reason = self._why_incomplete(has_more=next_run is not None)

    def _make_run(self, chooser: Chooser) -> Run:
        if chooser is not self._strategies.to_trace:
            return self._execute(chooser)
        run, steps = execute_traced(self._execute, chooser)
        self._strategies.learn_from(steps)
        # Tracing keeps objects alive, which could itself cause a failure or another order.
        return rerun(run, self._execute) if run.error is not None or run.labels else run

    def _why_incomplete(self, *, has_more: bool) -> str | None:
        if self.uncontrolled:
            return f"it could not control {', or '.join(self.uncontrolled[:MOST_NAMED])}"
        if self._left_untried is not None:
            return self._left_untried
        if self.strayed and not self._untried:
            return "some orders could not be reached, as when timers and sleeps are close"
        if has_more or self._too_many or self.strayed:
            return "there are too many orders: more than it had runs for"
        return None

    def _add_to_survey(self, chooser: Chooser) -> None:
        """Count the choices of each kind, from which the samplers take their rates."""
        points = chooser.points
        seen = Counter(point.id[0] for point in points if isinstance(point, Pick) and point.matters)
        for solver in dict.fromkeys(each.solver for each in points if not isinstance(each, Pick)):
            seen.update(solver.kinds_to_sample())
        self._survey |= seen + chooser.unlisted
        self._too_many |= chooser.has_too_many_paths

    def _add_branches(self, points: list[ChoicePoint]) -> None:
        # Branches that could never be tried would only use up memory.
        room = 4 * self._max_runs - len(self._untried)
        if room <= 0 and self._needs_sampling():
            self._too_many = True
            return
        branches: list[_Branch] = []
        paths = self._paths
        for index, point in enumerate(points):
            taken = point.taken
            for other in self._alternatives(point, has_room=len(branches) <= room):
                if other != taken and other not in paths:
                    paths[other] = {}
                    branches.append(_Branch(points, index, other))
            paths = paths.setdefault(taken, {})
        if self._needs_sampling():
            self._random.shuffle(branches)
            branches.sort(key=lambda branch: not branch.is_offered)
        self._untried += branches

    def _alternatives(self, point: ChoicePoint, *, has_room: bool) -> list[Hashable]:
        if not isinstance(point, Pick):
            return [] if point.opposite is None else [point.opposite]
        if not point.matters or len(point.options) == 1:
            return []
        if not has_room:
            # Keep one for each point where sampling would not do, so that all of a run is varied.
            self._too_many = True
            if point.id[0].needs_sampling and not point.id[0].offered:
                return []
            return [(point.id, point.options, self._random.choice(point.options[1:]))]
        most = self._max_runs + 1  # That is enough to show that there are too many.
        self._too_many |= len(point.options) > most
        return [(point.id, point.options, value) for value in islice(point.options, most)]

    def _needs_sampling(self) -> bool:
        return any(kind.needs_sampling for kind in self._survey)

    def _next_run(self) -> tuple[Chooser, Path] | None:
        cannot_finish = self._too_many or len(self._untried) > self._max_runs - self.runs
        may_sample = self._needs_sampling()
        if cannot_finish and may_sample and not self._is_systematic_turn():
            return self._strategies.next_chooser(), []
        # A long lag is many branches deep, so the systematic search would come to it last.
        if self._survey[LAG] and len(self._untried) > _MANY and self.runs % _LAG_SHARE == 0:
            return self._strategies.next_chooser(), []
        while self._untried:
            # The oldest branches go first, until half of the runs are used. Then any may.
            if self.runs > self._max_runs // 2:
                self._untried.rotate(-self._random.randrange(len(self._untried)))
            branch = self._untried.popleft()
            path = branch.path
            if (plan := branch.plan(path)) is None:
                self._unsolved += 1
                if self._unsolved > self._most_unsolved(len(branch.points)):
                    self._too_many = True
                    return None
                continue
            is_solved = branch.has_conditions
            if not cannot_finish and self.runs % 2 == 0 and may_sample and not is_solved:
                # Whatever follows a new branch is a new path, so sampling there wastes no run.
                return Chooser(
                    self._limits, plan, self._strategies.undirected(), planned=len(path)
                ), path
            # A solver may give the same values for two paths.
            key = frozenset(plan.items())
            if key not in self._tried or not is_solved:
                self._tried.add(key)
                return Chooser(self._limits, plan), path
        return None

    def _is_systematic_turn(self) -> bool:
        if not self._untried:
            return False
        # With lag, a large program's races are too many choices deep for one change to find them.
        seldom_pays = self._survey[LAG] and not self._untried[0].is_offered
        return self.runs % (_SYSTEMATIC_SHARE_WITH_LAG if seldom_pays else _SYSTEMATIC_SHARE) == 0

    def _most_unsolved(self, points: int) -> int:
        """A long run has many such branches, and each takes as long to rule out as the run is."""
        return 10 * self._max_runs + 100_000 // points
