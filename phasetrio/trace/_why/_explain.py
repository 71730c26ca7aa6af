"""Follows the rules back from two events, and puts the outcome into a sentence.

Every finding rests on an earlier pair, so the walk ends. The order is as certain as its end.
"""

from __future__ import annotations

import attrs

from .._events import label
from .._records import QueueRecord, Wake
from ._history import CLOSE_CALL, History, is_timer, ran_at, was_waiting
from ._rules import Finding, Pair, compare, find, span
from ._sentences import FRAMES, RACES, RULES

# After one of these, a task may have waited for something without the recording seeing it.
_BLIND_SPOTS = {Wake.PASSED: "passed", Wake.UNSEEN: "unseen_waker", Wake.LOCK: "other_lock"}


def explain(
    records: list[QueueRecord], withdrawn: list[QueueRecord], a: QueueRecord, b: QueueRecord
) -> str:
    a, b = sorted([a, b], key=lambda record: record.event.index)
    history = History(records, withdrawn)
    if cleared := [record for record in (a, b) if record.event.cleared]:
        return " ".join(_clearing(history, record) for record in cleared)
    walk = _walk(history, a, b)
    (x, y), last = walk[-1]
    names = {"first": a, "second": b, "x": x, "y": y}
    words = {key: label(record.event) for key, record in names.items()}
    if last.key not in RULES:
        frame = f"{'after_' if len(walk) > 1 else ''}{'race' if last.key in RACES else 'doubt'}"
        return FRAMES[frame].format(**words, reason=last.reason)
    reason = walk[0][1].reason
    if len(walk) > 1 and not was_waiting(b, a):
        (x, y), because = walk[1]
        reason = FRAMES["and"].format(
            reason=reason, a=x.event.index, b=y.event.index, because=because.reason
        )
    margins = [finding.margin for _, finding in walk if finding.margin is not None]
    margin = FRAMES["margin"].format(margin=span(min(margins))) if margins else ""
    return FRAMES["rule"].format(**words, reason=reason, margin=margin)


def _clearing(history: History, record: QueueRecord) -> str:
    event, by = record.event, ""
    if culprit := event.cleared_by:
        by = f" by {label(culprit)}" if history.at(culprit.index) else f" by #{culprit.index}"
    return FRAMES["cleared"].format(event=label(event), by=by, phase=event.phase.value)


def _walk(history: History, a: QueueRecord, b: QueueRecord) -> list[tuple[Pair, Finding]]:
    walk = [((a, b), compare(history, a, b))]
    while (pair := walk[-1][1].rests_on) is not None:
        walk.append((pair, compare(history, *pair)))
    if walk[-1][1].key in RULES:
        return walk
    # The clock may settle what no rule does. These two cost too much to try at every pair.
    for place in len(walk) - 1, 0:
        pair = walk[place][0]
        if timed := _by_the_clock(history, *pair):
            return [*walk[:place], (pair, timed)]
    if walk[-1][1].key in RACES:
        for place in 0, len(walk) - 1:
            pair, finding = walk[place]
            if finding.key != "lock" and (doubt := _blind_spot(history, *pair)):
                return [*walk[:place], (pair, doubt)]
    return walk


def _by_the_clock(history: History, a: QueueRecord, b: QueueRecord) -> Finding | None:
    margin = history.margin(a, b) if a.run == b.run else None
    if margin is None or margin <= CLOSE_CALL:
        return None
    if a.due is not None and b.due is not None:
        finding = find("due_earlier", a, b, gap=span(b.due - a.due))
    elif b.due is not None:
        sleeper = "the timer" if is_timer(b) else "the task"
        finding = find("not_due", a, b, sleeper=sleeper, gap=span(b.due - ran_at(a)))
    else:
        finding = find("clock", a, b)
    return attrs.evolve(finding, margin=margin)


def _blind_spot(history: History, a: QueueRecord, b: QueueRecord) -> Finding | None:
    for ancestor in history.ancestors_since(a, b):
        if ancestor.wake in _BLIND_SPOTS:
            return find(_BLIND_SPOTS[ancestor.wake], a, b, child=label(ancestor.event))
    return None
