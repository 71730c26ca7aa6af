"""What is done with a failing run before it is reported: shrink it, and learn what it needs."""

from __future__ import annotations

from operator import attrgetter
from typing import TYPE_CHECKING

import attrs

from .._search.chooser import Chooser
from .._search.kinds import PATCH_TIME, SEED
from .._search.progress_line import announce
from .._search.run import execute_traced
from .._search.search import Search
from .._search.shrinking import is_slowly_stuck, shrink
from .._search.steps import AccessLog
from .details import Evidence, first_line
from .swaps import find_swaps, history_around

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._search.run import Execute, Run
    from .._search.schedule import Plan
    from .._search.time_limit import TimeLimit

_SHORT_ENOUGH = 5  # Choices.
_SEARCH_RUNS = 60  # For each search for the same failure.
_MOST_NEIGHBOURS = 8  # Slightly changed runs to compare the failing one with.
_MOST_SECONDS = 5.0  # If runs are slow, we make fewer of either kind, to keep to about this.


@attrs.frozen
class Diagnosis:
    run: Run
    evidence: Evidence


def announce_failure(run: Run, subject: str) -> None:
    assert run.error is not None
    announce(f"{subject} failed with {first_line(run.error)}\nschedule: {run.chooser.schedule}")


def diagnose(run: Run, execute: Execute, time_limit: TimeLimit) -> Diagnosis:
    found = run
    run, without_lag = shrink(run, execute, time_limit), None
    if run.has_lag and not (time_limit.is_up or is_slowly_stuck(run)):
        run, without_lag = _try_without_lag(run, execute, time_limit)
    if run.has_lag and not is_slowly_stuck(run):
        run = _try_afresh(run, execute, time_limit)
    if run.plan != found.plan:
        announce(f"shrunk to: {run.chooser.schedule}")
    evidence = Evidence(without_lag, ran_out_of_time=time_limit.is_up)
    if time_limit.is_up or is_slowly_stuck(run):
        return Diagnosis(run, evidence)
    return Diagnosis(run, _compare(run, execute, time_limit, evidence))


def _affordable(runs: int, run: Run) -> int:
    return max(1, min(runs, int(_MOST_SECONDS / max(run.seconds, 1e-3))))


def _try_without_lag(run: Run, execute: Execute, time_limit: TimeLimit) -> tuple[Run, str | None]:
    """A failure that was found with lag may not need it, and a user would wrongly blame a mock.

    Returns the same failure with no lag, or else this run and how hard we looked.
    """
    limits = attrs.evolve(run.chooser.limits, max_lag=0)
    search = Search(execute, limits, _affordable(_SEARCH_RUNS, run), 0, time_limit)
    for other in search:
        if other.fault == run.fault:
            return shrink(other, execute, time_limit), None
    if search.incomplete_reason is None:
        return run, "Without lag, no order fails like this."
    if time_limit.is_up:
        return run, None
    return run, f"Without lag, it did not happen in {search.runs} further run(s)."


def _try_afresh(run: Run, execute: Execute, time_limit: TimeLimit) -> Run:
    """Shrinking only takes choices out. If many are left, a shorter way may need other choices.

    So we search for the same failure again. A lower `max_lag` rules out the longest ways.
    """
    limits = run.chooser.limits
    for seed, max_lag in enumerate([limits.max_lag // 2 or 1, limits.max_lag], 1):
        if len(run.plan) <= _SHORT_ENOUGH or time_limit.is_up:
            break
        lower, runs = attrs.evolve(limits, max_lag=max_lag), _affordable(_SEARCH_RUNS, run)
        search = Search(execute, lower, runs, seed, time_limit)
        if other := next((each for each in search if each.fault == run.fault), None):
            other = execute(Chooser(limits, other.plan, is_quick=True))
            if other.fault == run.fault:
                run = min(run, shrink(other, execute, time_limit), key=attrgetter("size"))
    return run


def _compare(run: Run, execute: Execute, time_limit: TimeLimit, evidence: Evidence) -> Evidence:
    plans = list(_neighbours(run.plan))[-_affordable(_MOST_NEIGHBOURS, run) :]
    if run.was_stuck and not plans:
        return evidence
    traced, steps = execute_traced(execute, run.chooser.following(run.plan))
    if traced.fault != run.fault:
        return evidence
    passing = []
    for plan in plans:
        if time_limit.is_up:
            break
        other, its_steps = execute_traced(execute, run.chooser.following(plan))
        if other.error is None:
            passing.append(AccessLog(its_steps))
    failing = AccessLog(steps)
    swaps = find_swaps(failing, passing, was_stuck=run.was_stuck)
    raisers = {line: step for step in steps for line in step.raised_at}
    return attrs.evolve(
        evidence, swaps=swaps, history=history_around(failing, swaps), raisers=raisers
    )


def _neighbours(plan: Plan) -> Iterator[Plan]:
    """For each choice that is about timing, the plan with a little less of it."""
    for choice_id, value in plan.items():
        kind = choice_id[0]
        if not (kind.offered or kind in (SEED, PATCH_TIME)):
            yield plan | {choice_id: value - 1 if kind.amount else 0}
