"""Makes a failing run as small as it can be, and checks that runs repeat."""

from __future__ import annotations

from functools import partial
from itertools import permutations, product
from operator import attrgetter
from typing import TYPE_CHECKING

import attrs

from .chooser import Chooser, Limits
from .kinds import LAG, MOMENT, MOMENT_ASLEEP

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from .run import Execute, Run
    from .schedule import ChoiceId, Plan
    from .time_limit import TimeLimit

_MOST_RUNS = 600
_FEW = 16  # Choices.
_SLOW = 0.5  # Real seconds for one run.
_MOST_SLOW_SECONDS = 10.0


def is_slowly_stuck(run: Run) -> bool:
    """Whether a run took long to be given up, as each one like it would."""
    return run.was_stuck and run.seconds >= _SLOW


def rerun(run: Run, execute: Execute) -> Run:
    return execute(run.chooser.following(run.plan))


def repeats(run: Run, execute: Execute, *, doubtful: bool = False) -> bool:
    # What we do not control may be a coin toss, which 12 repeats miss once in 4,000 times.
    times = 12 if (doubtful or run.chooser.uncontrolled) and run.seconds < _SLOW / 5 else 1
    return all(rerun(run, execute).result == run.result for _ in range(times))


def shrink(run: Run, execute: Execute, time_limit: TimeLimit) -> Run:
    """The same failure, with as few and as small choices as can be found."""
    limits = run.chooser.limits
    if not run.plan or (time_limit.is_up and is_slowly_stuck(run)):
        return run
    if not is_slowly_stuck(run):
        return _shrink(run, execute, limits, time_limit)
    # Each attempt would wait as long. So give those up sooner, and confirm the result in full.
    impatient = attrs.evolve(
        limits,
        patience=min(limits.patience, 0.1),
        max_iterations=min(limits.max_iterations or 1000, 1000),
    )
    plan = _shrink(run, execute, impatient, time_limit).plan
    if plan == run.plan and not run.chooser.is_quick:
        return run
    confirmed = execute(Chooser(limits, plan))
    return confirmed if confirmed.fault == run.fault else run


def _shrink(run: Run, execute: Execute, limits: Limits, time_limit: TimeLimit) -> Run:
    take_out = partial(_take_out, execute=execute, limits=limits, time_limit=time_limit)
    is_restated = any(each.restated for each in run.chooser.choices.values())
    # A schedule may place a cancellation by the steps of unrelated tasks, and then none of their
    # choices can be taken out. So we first shrink plans that place it by the block's own steps.
    # Those cancel at the start of a pass. We try the pass that it came in, and then the next.
    if is_restated and len(run.plan) > 1 and not time_limit.is_up:
        for later in 0, 1:
            restated = execute(Chooser(limits, _restated_plan(run, later), is_quick=True))
            if restated.fault == run.fault:
                run = min(run, take_out(restated, _restated_plan), key=attrgetter("size"))
                break
    run = take_out(run, attrgetter("plan"))
    if run.chooser.is_quick:
        described = execute(Chooser(limits, run.plan))
        return described if described.fault == run.fault else run
    return run


def _restated_plan(run: Run, later: int = 0) -> Plan:
    """With each such cancellation as a `CANCEL_SOON`, so many passes `later` than it was."""
    return dict(
        (each.restated[0], each.restated[1] + later) if each.restated else (each.id, each.value)
        for each in run.chooser.choices.values()
    )


def _take_out(
    run: Run,
    plan_of: Callable[[Run], Plan],
    execute: Execute,
    limits: Limits,
    time_limit: TimeLimit,
) -> Run:
    tried: set[frozenset[object]] = set()
    slow_seconds = 0.0
    plans = _smaller_plans(run, plan_of(run), len(run.plan))
    while len(tried) < _MOST_RUNS and slow_seconds < _MOST_SLOW_SECONDS and not time_limit.is_up:
        if (candidate := next(plans, None)) is None:
            break
        plan, stride = candidate
        if (key := frozenset(plan.items())) not in tried:
            tried.add(key)
            attempt = execute(Chooser(limits, plan, is_quick=len(plan) > _FEW))
            slow_seconds += attempt.seconds * (attempt.seconds > _SLOW)
            if attempt.fault == run.fault and attempt.size < run.size:
                run = attempt
                plans = _smaller_plans(run, plan_of(run), stride)
    return run


def _smaller_plans(run: Run, plan: Plan, stride: int) -> Iterator[tuple[Plan, int]]:
    """Each with the number of choices that it leaves out, from `stride` down."""
    ids = list(plan)
    if stride >= len(ids):
        yield {}, stride
        for kind in dict.fromkeys(kind for kind, _, _ in ids):
            yield {each: plan[each] for each in ids if each[0] is kind}, stride
            yield {each: plan[each] for each in ids if each[0] is not kind}, stride
        yield from ((each, stride) for each in _with_a_moment_moved(plan))
        stride = (len(ids) + 1) // 2
    # One long stall can do the work of several short ones, once those are taken out.
    choices = run.chooser.choices.values()
    stretched = plan | {each.id: each.greatest for each in choices if each.id[0].amount}
    while stride > 1:
        # The latest first, since leaving those out cannot change the meaning of the rest.
        for base, end in product((plan, stretched), range(len(ids), 0, -stride)):
            kept = ids[: max(0, end - stride)] + ids[end:]
            yield {each: base[each] for each in kept}, stride
        stride //= 2
    for base in (plan, stretched):
        for each in reversed(ids):
            yield _without(base, each), 1
        for each in ids if len(ids) <= _FEW else ():
            yield {each: base[each]}, 1
    if len(ids) <= _FEW:
        yield from ((each, 1) for each in _with_lags_merged(run, plan))
    for each, value in plan.items():
        for smaller in (1, *(value - (value >> bits) for bits in range(1, value.bit_length()))):
            if 0 < smaller < value:
                yield plan | {each: smaller}, 1
    if len(ids) <= _FEW:
        yield from ((each, 1) for each in _with_a_choice_moved(plan))


def _without(plan: Plan, *ids: ChoiceId) -> Plan:
    gone = set(ids)
    return {each: value for each, value in plan.items() if each not in gone}


def _with_lags_merged(run: Run, plan: Plan) -> Iterator[Plan]:
    """Often all that matters is how far a task has fallen behind in all."""
    lags = [each for each in run.chooser.choices.values() if each.id[0] is LAG]
    for gone, kept in permutations(lags, 2):
        if gone.id[1] == kept.id[1] and gone.value + kept.value <= kept.greatest:
            yield _without(plan, gone.id) | {kept.id: gone.value + kept.value}


def _with_a_moment_moved(plan: Plan) -> Iterator[Plan]:
    """Delays may be needed only to bring some event to the moment that `any_moment` returns at.

    So we take them all out, and try the other moments.
    """
    if not (delays := [each for each in plan if each[0].amount]):
        return
    for kind, subject, count in [each for each in plan if each[0] in (MOMENT, MOMENT_ASLEEP)][:2]:
        call = count if kind is MOMENT else subject  # Which call of `any_moment` it is about.
        rest = _without(plan, (kind, subject, count), *delays)
        for number in range(1, _FEW + 1):
            yield rest | {(MOMENT, 0, call): number}
        for number in range(1, 2 * _FEW):
            yield rest | {(MOMENT_ASLEEP, call, number): 1}


def _with_a_choice_moved(plan: Plan) -> Iterator[Plan]:
    """A choice may seem to be needed only because it changes the number of a later one.

    For example, a stall that joins two wake-ups turns the eighth wake-up into the seventh.
    """
    for gone, moved in permutations(plan, 2):
        kind, subject, count = moved
        # Taking out a lag of n passes adds at most n steps before any moment.
        for shift in range(-1, plan[gone] + 1) if kind.drifts and not gone[0].offered else ():
            if count + shift > 0:
                yield _without(plan, gone, moved) | {(kind, subject, count + shift): plan[moved]}
