"""Runs a failing schedule and a passing one again, recorded, to draw them side by side."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ...trace import Trace, record
from ...trace._comparison import write_comparison
from .._search.chooser import Chooser, Limits
from .._search.schedule import check_fit, decode

if TYPE_CHECKING:
    import os

    from .._search.run import Execute
    from .._search.schedule import Plan


def trace_of_a_pass(failing: Chooser, execute: Execute, known: Plan | None) -> Trace | None:
    """Of a run that passes, and is as like the failing one as may be. `known` is one that does."""
    ids = list(failing.plan)
    nearest = {each: failing.plan[each] for each in ids[:-1]}
    for plan in (nearest, {}, known) if ids else (known,):
        if plan is not None:
            with record(tasks=True) as trace:
                run = execute(failing.following(plan))
            if run.error is None:
                return trace
    return None


def draw(
    schedule: str,
    limits: Limits,
    execute: Execute,
    passing_schedule: str | None,
    path: str | os.PathLike[str],
) -> None:
    chooser = Chooser(limits, decode(schedule), stored=True)
    with record(tasks=True) as failing:
        execute(chooser)
    check_fit(schedule, chooser.schedule)
    known = None if passing_schedule is None else decode(passing_schedule)
    write_comparison(
        path,
        failing=failing,
        passing=trace_of_a_pass(chooser, execute, known),
        explanation=chooser.explanation,
        schedule=schedule,
    )
