"""Reaches a verdict on two events, and puts it into a sentence.

"Because" needs a chain of rules, each resting on the next, that ends in one which needs no other.
That one chain ends in a race shows nothing, since another may hold. So "a race" needs a run of the
model in which the two swap. With neither, the recording cannot tell.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TypeAlias

import attrs

from .._events import label
from .._records import QueueRecord, Wake
from ._findings import Finding, Pair, find, span
from ._history import CLOSE_CALL, History, is_timer, ran_at, was_waiting
from ._margins import margin
from ._rules import compare, other_reasons
from ._sentences import FRAMES, RACES, RULES
from ._swaps import USUAL_STALL, find_swap

Walk: TypeAlias = list[tuple[Pair, Finding]]

# A pair may cost a pass over the whole trace. So a search reads at most about this many events.
_SEARCH_BUDGET = 100_000
_MOST_PAIRS = 200


def explain(
    records: list[QueueRecord], withdrawn: list[QueueRecord], a: QueueRecord, b: QueueRecord
) -> str:
    a, b = sorted([a, b], key=lambda record: record.event.index)
    history = History(records, withdrawn)
    if cleared := [record for record in (a, b) if record.event.cleared]:
        return " ".join(_clearing(history, record) for record in cleared)
    words = {"first": label(a.event), "second": label(b.event)}
    walk = _walk(history, a, b)
    if proof := walk if walk[-1][1].key in RULES else _second_reason(history, walk):
        return FRAMES["rule"].format(**words, **_because(proof))
    takes = _what_a_swap_takes(history, walk)
    walk = _doubt(history, walk) if takes is None else _race(walk)
    (x, y), last = walk[-1]
    frame = f"{'after_' if len(walk) > 1 else ''}{'doubt' if takes is None else 'race'}"
    return FRAMES[frame].format(
        **words, x=label(x.event), y=label(y.event), reason=last.reason, takes=takes
    )


def _clearing(history: History, record: QueueRecord) -> str:
    event, by = record.event, ""
    if culprit := event.cleared_by:
        by = f" by {label(culprit)}" if history.at(culprit.index) else f" by #{culprit.index}"
    return FRAMES["cleared"].format(event=label(event), by=by, phase=event.phase.value)


def _because(proof: Walk) -> dict[str, str]:
    (a, b), first = proof[0]
    reason = first.reason
    if len(proof) > 1 and (not was_waiting(b, a) or first.key == "waited_for"):
        (x, y), because = proof[1]
        reason = FRAMES["and"].format(
            reason=reason, a=x.event.index, b=y.event.index, because=because.reason
        )
    margins = [finding.margin for _, finding in proof if finding.margin is not None]
    stall = FRAMES["margin"].format(margin=span(min(margins))) if margins else ""
    return {"reason": reason, "margin": stall}


def _walk(history: History, a: QueueRecord, b: QueueRecord) -> Walk:
    """Follow what decided the order in this run. Each finding rests on an earlier pair."""
    walk = [((a, b), compare(history, a, b))]
    while (pair := walk[-1][1].rests_on) is not None:
        walk.append((pair, compare(history, *pair)))
    return walk


def _second_reason(history: History, walk: Walk) -> Walk | None:
    """Search breadth first for another chain of rules, and then for one that ends in the clock."""
    most = max(2, min(_MOST_PAIRS, _SEARCH_BUDGET // len(history.records)))
    routes: dict[Pair, tuple[Pair, Finding] | None] = {walk[0][0]: None}
    routes |= {pair: before for before, (pair, _) in pairwise(walk)}

    def proof(pair: Pair, last: Finding) -> Walk:
        chain = [(pair, last)]
        while before := routes[chain[-1][0]]:
            chain.append(before)
        return chain[::-1]

    # Those nearest to the end come first, since they keep most of what did happen.
    ends = [pair for pair, _ in (walk[-1], walk[0], *walk[-2:0:-1])]
    pairs = list(dict.fromkeys(ends))[:most]
    for pair in pairs:
        for finding in compare(history, *pair), *other_reasons(history, *pair):
            if finding.key not in RULES:
                continue
            if finding.rests_on is None:
                return proof(pair, finding)
            if finding.rests_on not in routes and len(pairs) < most:
                routes[finding.rests_on] = pair, finding
                pairs.append(finding.rests_on)
    for pair in pairs:
        if timed := _by_the_clock(history, *pair):
            return proof(pair, timed)
    return None


def _by_the_clock(history: History, a: QueueRecord, b: QueueRecord) -> Finding | None:
    stall = margin(history, a, b) if a.run == b.run else None
    if stall is None or stall <= CLOSE_CALL:
        return None
    if a.due is not None and b.due is not None:
        finding = find("due_earlier", a, b, gap=span(b.due - a.due))
    elif b.due is not None:
        sleeper = "the timer" if is_timer(b) else "the task"
        finding = find("not_due", a, b, sleeper=sleeper, gap=span(b.due - ran_at(a)))
    else:
        finding = find("clock", a, b)
    return attrs.evolve(finding, margin=stall)


def _what_a_swap_takes(history: History, walk: Walk) -> str | None:
    """A remark, which may be empty, or None if no swap was found."""
    (a, b), first = walk[0]
    if first.key in ("loops", "threads"):  # The model has one loop, and one thread.
        return None if _blind_spot(history, a, b) else ""
    timing = find_swap(history, a, b, origin=walk[-1][0][0])
    if timing is None:
        return None
    needs = "_stall" * (timing.stall > USUAL_STALL) + "_lag" * (timing.lag > 0)
    return FRAMES[f"takes{needs}"] if needs else ""


def _race(walk: Walk) -> Walk:
    pair = walk[0][0]
    return walk if walk[-1][1].key in RACES else [(pair, find("other_timing", *pair))]


def _doubt(history: History, walk: Walk) -> Walk:
    if walk[-1][1].key not in RACES:
        return walk
    for place in 0, len(walk) - 1:
        pair, finding = walk[place]
        if finding.key != "lock" and (doubt := _blind_spot(history, *pair)):
            return [*walk[:place], (pair, doubt)]
    pair = walk[0][0]
    return [(pair, find("no_swap", *pair))]


def _blind_spot(history: History, a: QueueRecord, b: QueueRecord) -> Finding | None:
    """A place on the way to `b` where a task may have waited for `a` without our seeing it."""
    for step in history.ancestors_since(a, b):
        if step.wake is Wake.UNSEEN:
            return find("unseen_waker", a, b, child=label(step.event))
        if step.wake is Wake.PASSED and not history.provider(step):
            return find("passed", a, b, child=label(step.event))
        if step.waited_in == "semaphore" or history.is_contested(step):
            return find("contested", a, b, child=label(step.event))
    return None
