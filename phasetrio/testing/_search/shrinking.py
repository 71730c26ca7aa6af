"""Makes a failing run as small as it can be, and checks that runs repeat."""

from __future__ import annotations

from itertools import product
from typing import TYPE_CHECKING

import attrs

from ..._core import leaves
from .._runtime.runaway import StuckError
from .chooser import Chooser, Limits
from .schedule import Kind

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._runtime.control import Execute, Run
    from .schedule import Plan

_MOST_RUNS = 600
_SLOW = 0.5  # Real seconds for one run.
_MOST_SLOW_SECONDS = 10.0
_STRETCHABLE = (Kind.TIMERS, Kind.ARM, Kind.PERIOD, Kind.LATE, Kind.LAG, Kind.ORDER)


def is_slowly_stuck(run: Run) -> bool:
    """Whether a run took long to be given up, as each one like it would."""
    if run.error is None or run.seconds < _SLOW:
        return False
    return any(isinstance(leaf, StuckError) for leaf in leaves(run.error))


def rerun(run: Run, execute: Execute) -> Run:
    return execute(run.chooser.following(run.plan))


def repeats(run: Run, execute: Execute, *, doubtful: bool = False) -> bool:
    # What is out of control may be a coin toss, which 12 repeats miss once in 4,000 times.
    times = 12 if (doubtful or run.chooser.uncontrolled) and run.seconds < _SLOW / 5 else 1
    return all(rerun(run, execute).result == run.result for _ in range(times))


def shrink(run: Run, execute: Execute) -> Run:
    """The same failure, with as few and as small departures as can be found."""
    limits = run.chooser.limits
    if not run.plan:
        return run
    if not is_slowly_stuck(run):
        return _shrink(run, execute, limits)
    hasty = attrs.evolve(
        limits,
        patience=min(limits.patience, 0.1),
        max_iterations=min(limits.max_iterations or 1000, 1000),
    )
    plan = _shrink(run, execute, hasty).plan
    if plan == run.plan and all(each.words for each in run.chooser.departures.values()):
        return run
    confirmed = execute(Chooser(limits, plan))
    return confirmed if confirmed.fault == run.fault else run


def _shrink(run: Run, execute: Execute, limits: Limits) -> Run:
    tried: set[frozenset[object]] = set()
    slow_seconds = 0.0
    plans = _smaller_plans(run, len(run.plan))
    while len(tried) < _MOST_RUNS and slow_seconds < _MOST_SLOW_SECONDS:
        if (candidate := next(plans, None)) is None:
            break
        plan, stride = candidate
        if (key := frozenset(plan.items())) not in tried:
            tried.add(key)
            attempt = execute(Chooser(limits, plan))
            slow_seconds += attempt.seconds * (attempt.seconds > _SLOW)
            if attempt.fault == run.fault and attempt.size < run.size:
                run = attempt
                plans = _smaller_plans(run, stride)
    if not all(each.words for each in run.chooser.departures.values()):
        worded = execute(Chooser(limits, run.plan))  # A sampled run has none.
        return worded if worded.fault == run.fault else run
    return run


def _smaller_plans(run: Run, stride: int) -> Iterator[tuple[Plan, int]]:
    """Each with the number of departures that it leaves out, from `stride` down."""
    plan, departures = run.plan, list(run.chooser.departures.values())
    places = list(plan)
    if stride >= len(places):
        yield {}, stride
        for kind in dict.fromkeys(kind for kind, _, _ in places):
            yield {place: plan[place] for place in places if place[0] is kind}, stride
            yield {place: plan[place] for place in places if place[0] is not kind}, stride
        stride = (len(places) + 1) // 2
    # Greater departures can stand in for those that are taken out.
    stretched = plan | {
        each.place: each.most for each in departures if each.place[0] in _STRETCHABLE
    }
    while stride > 1:
        # The latest first, since leaving those out cannot change the meaning of the rest.
        for base, end in product((plan, stretched), range(len(places), 0, -stride)):
            kept = places[: max(0, end - stride)] + places[end:]
            yield {place: base[place] for place in kept}, stride
        stride //= 2
    for base in (plan, stretched):
        for place in reversed(places):
            yield {other: value for other, value in base.items() if other != place}, 1
        for place in places if len(places) <= 16 else ():
            yield {place: base[place]}, 1
    for place, value in plan.items():
        for smaller in (1, *(value - (value >> bits) for bits in range(1, value.bit_length()))):
            if 0 < smaller < value:
                yield plan | {place: smaller}, 1
