"""Counts the phases that the loop passes on its way to an event.

That the pending phase comes before the check phase orders two callbacks only if both run in one
iteration, and a timer on the way to either can move it to another. So we count from the last event
on the way to `a` whose iteration is open. From there `a` takes a fixed number of phases, and `b`
takes at least as many as it would if all its timers and descriptors were ready at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._core import Phase
from ._history import History, is_callback, is_from_outside, is_timer

if TYPE_CHECKING:
    from .._records import QueueRecord
    from ._findings import Pair

RANK = {phase: rank for rank, phase in enumerate(Phase)}


def is_first_at_startup(history: History, timer: QueueRecord) -> bool:
    """Whether a timer runs in the first timers phase of every run."""
    if not timer.awaited_at_startup or timer.event.iteration != 1:
        return False
    cause = history.queued_by(timer)
    while cause is not None and cause.kind not in ("main", "step") and history.has_one_cause(cause):
        cause = history.queued_by(cause)
    return cause is not None and cause.kind == "main"


def phases_apart(history: History, a: QueueRecord, b: QueueRecord) -> list[Pair]:
    """Pairs (x, y), on the ways to `a` and to `b`: if y is not before x, `b` is after `a`."""
    way, x = [], a
    while _has_fixed_phase(history, x) and (cause := history.queued_by(x)):
        way.append(x)
        x = cause
    phases = [each.event.phase for each in reversed(way) if is_callback(each)]
    if not phases:
        return []
    # A task may queue a callback in any phase. At worst, that is the callback's own.
    start = RANK[x.event.phase if is_callback(x) else phases[0]]
    goal = start
    for phase in phases:
        goal = _next(goal, phase)

    # Going up from `b`: the phase of the callback nearest to `y`, and the count from that to `b`.
    y: QueueRecord | None = b
    nearest, count, found = b.event.phase, 0, []
    while y is not None and y.event.index >= x.event.index:
        if is_callback(y) and y.loop != a.loop:
            break
        if is_callback(y):
            # A descriptor may be served again in the same poll.
            if y is not b and not (y.event.phase is nearest is Phase.POLL):
                count += _next(RANK[y.event.phase], nearest) - RANK[y.event.phase]
            nearest = y.event.phase
            reached = start if RANK[nearest] == start else _next(start, nearest)
        else:
            reached = _next(start, nearest)
        if reached + count > goal:
            found.append((x, y))
        y = history.at(history.sure_cause(y))
    return found[::-1]


def _has_fixed_phase(history: History, record: QueueRecord) -> bool:
    """Whether the phase in which this is queued decides the one in which it runs."""
    if is_timer(record):
        return is_first_at_startup(history, record)
    is_loops = record.kind not in ("main", "step") and not is_from_outside(record)
    return is_loops and history.has_one_cause(record)


def _next(position: int, phase: Phase) -> int:
    """Where the loop next begins a phase, in phases since the start of some iteration."""
    return position + (RANK[phase] - position - 1) % len(RANK) + 1
