"""Finds the next plan worth running, and makes a failing plan as small as it can be."""

from __future__ import annotations

import random
import traceback
from collections import deque
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .._core import leaves
from ._director import Director, Pick
from ._schedule import Kind, Plan, encode, plan_of
from ._symbolic import Bound, solve

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterator

    from ._recorder import Recorder

# Trio's shuffle is a coin toss, so this many repeats miss it once in 4,000 times.
_REPEATS = 12

# Every way taken or queued so far, each leading to the ways beyond it.
Ways: TypeAlias = "dict[Bound | Pick, Ways]"


@attrs.frozen(eq=False)
class Run:
    director: Director
    recorder: Recorder
    error: BaseException | None
    loops: int  # Only the program's own is directed.

    @property
    def plan(self) -> Plan:
        return plan_of(self.director.departures)

    @property
    def schedule(self) -> str:
        return encode(self.director.departures)

    @property
    def size(self) -> tuple[int, int]:
        return len(self.plan), sum(self.plan.values())

    @property
    def fault(self) -> Hashable:
        """What makes two failures the same one: the type of error, and where it was raised."""
        if self.error is None:
            return None
        return frozenset(
            (type(leaf), *((f.filename, f.lineno) for f in _last_frame(leaf)))
            for leaf in leaves(self.error)
        )


def _last_frame(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.walk_tb(error.__traceback__)
    return traceback.StackSummary.extract(frames, lookup_lines=False)[-1:]


Execute: TypeAlias = "Callable[[Plan], Run]"


class Search:
    """Iterate for runs. Afterwards, `exhaustive` says whether every way was tried."""

    def __init__(self, execute: Execute, max_runs: int, seed: int) -> None:
        self.runs = 0
        self.exhaustive = False
        self._execute = execute
        self._max_runs = max_runs
        self._random = random.Random(seed)
        self._ways: Ways = {}
        self._untried: deque[tuple[Director, int, Bound | Pick]] = deque()
        self._tried: set[frozenset[object]] = {frozenset()}

    def __iter__(self) -> Iterator[Run]:
        plan: Plan | None = {}
        one_loop = True
        while plan is not None and self.runs < self._max_runs:
            run = self._execute(plan)
            self.runs += 1
            one_loop &= run.loops <= 1
            yield run
            self._learn(run.director)
            plan = self._next_plan()
        self.exhaustive = plan is None and one_loop

    def _learn(self, director: Director) -> None:
        ways = self._ways
        for index, fork in enumerate(director.forks[: director.calm_from]):
            for other in fork.others:
                if other not in ways:
                    ways[other] = {}
                    self._untried.append((director, index, other))
            ways = ways.setdefault(fork.taken, {})

    def _next_plan(self) -> Plan | None:
        while self._untried:
            # Most races are a departure or two from the default, so the oldest go first.
            if self.runs > self._max_runs // 2:
                self._untried.rotate(-self._random.randrange(len(self._untried)))
            director, index, other = self._untried.popleft()
            way = [*(fork.taken for fork in director.forks[:index]), other]
            shifts = director.shifts[: director.forks[index].shifts]
            plan = solve(shifts, (step for step in way if isinstance(step, Bound)))
            if plan is None:
                continue
            plan |= {step.place: step.value for step in way if isinstance(step, Pick) if step.value}
            if (key := frozenset(plan.items())) not in self._tried:
                self._tried.add(key)
                return plan
        return None


def is_reproducible(runs: list[Run], execute: Execute, repeats: int = _REPEATS) -> bool:
    """Repeat those in which trio had a say, to see whether that makes a difference."""
    suspects = [run for run in runs if run.director.uncontrolled]
    for run in (suspects * _REPEATS)[: min(repeats, _REPEATS)]:
        again = execute(run.plan)
        if (again.recorder.labels, again.fault) != (run.recorder.labels, run.fault):
            return False
    return True


def shrink(run: Run, execute: Execute, max_runs: int = 200) -> Run:
    """The same failure, with as few and as small departures as can be found."""
    tried = {frozenset(run.plan.items())}
    plans = _smaller_plans(run)
    while len(tried) <= max_runs and (plan := next(plans, None)) is not None:
        if (key := frozenset(plan.items())) not in tried:
            tried.add(key)
            attempt = execute(plan)
            if attempt.fault == run.fault and attempt.size < run.size:
                run = attempt
                plans = _smaller_plans(run)
    return run


def _smaller_plans(run: Run) -> Iterator[Plan]:
    plan = run.plan
    stalls = [choice for choice in run.director.departures if choice.place[0] is not Kind.PICK]
    # Longer stalls can stand in for the one that is taken out.
    stretched = plan | {c.place: c.most for c in stalls if c.place[0] is not Kind.WAIT}
    if plan:
        yield {}
    for base in (plan, stretched):
        for place in base:
            yield {place: base[place]}
        for place in base:
            yield {other: value for other, value in base.items() if other != place}
    for choice in stalls:
        for value in (choice.value // 2, choice.value - 1):
            if value:
                yield plan | {choice.place: value}
