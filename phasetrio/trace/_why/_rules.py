"""Compares two events, of which `a` ran first.

A rule may rest on an earlier pair: two immediates run in the order in which they were queued,
but that is no more certain than the order of the callbacks that queued them.
"""

from __future__ import annotations

from typing import TypeAlias

import attrs

from ..._core import Phase
from .._events import label
from .._records import JOBS, QUEUES, TICKS, QueueRecord, Wake, microseconds
from ._history import CLOSE_CALL, History, is_timer, ran_at, was_waiting
from ._sentences import DOUBTS, RACES, RULES

Pair: TypeAlias = tuple[QueueRecord, QueueRecord]

_RANK = {phase: rank for rank, phase in enumerate(Phase)}
_DESCRIPTORS = ("watcher", "io")
_UNCLEAR = (Wake.UNSEEN, Wake.LOCK)
_REASONS = RULES | RACES | DOUBTS


@attrs.frozen
class Finding:
    key: str
    reason: str
    rests_on: Pair | None = None
    margin: int | None = None


def find(
    key: str, a: QueueRecord, b: QueueRecord, rests_on: Pair | None = None, **words: object
) -> Finding:
    first, second = a.event, b.event
    phases = {"first": first.phase.value, "second": second.phase.value, "queued_in": a.phase.value}
    words |= phases | {"a": first.index, "b": second.index, "queue": QUEUES.get(a.kind)}
    return Finding(key, _REASONS[key].format_map(words), rests_on)


def span(micros: int) -> str:
    return f"{(micros + 5) // 10 / 100:.10g} ms"


def compare(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    if child := history.step_towards(a, b):
        return _descent(a, child, b)
    if a.run != b.run:
        if a.thread == b.thread:
            return find("runs_in_turn", a, b)
        apart = history.are_apart(a, b, lambda record: record.run)
        return find("runs_apart" if apart else "threads", a, b)
    if a.loop and b.loop and a.loop != b.loop:
        apart = history.are_apart(a, b, lambda record: record.loop)
        return find("loops_apart" if apart else "loops", a, b)
    if a.kind == "main" and b.loop:
        return find("main", a, b)
    if a.kind in JOBS and not a.is_turn and b.kind == "step":
        return _job_before_step(history, a, b)
    if not was_waiting(b, a):
        return _queued_later(history, a, b)
    if "step" in (a.kind, b.kind):
        return _with_step(history, a, b)
    if a.kind in JOBS and b.kind in JOBS:
        return _jobs(history, a, b)
    if a.kind in JOBS:
        return _given_queue_order(history, find("drained", a, b), history.root(a), b)
    if b.kind in JOBS:
        return find("unheld", a, b)
    return _callbacks(history, a, b)


def _descent(a: QueueRecord, child: QueueRecord, b: QueueRecord) -> Finding:
    if a.series is not None and a.series == b.series:
        return find("same_handle", a, b)
    if a.event.task is not None and a.event.task == b.event.task and "step" in (a.kind, b.kind):
        return find("same_task", a, b)
    name = label(child.event)
    if child.queued_by == a.event.index and child.kind != "step":
        return find("scheduled", a, b, via="" if child is b else f", by way of {name}")
    if child.previous == a.event.index:
        return find("same_task" if child is b else "went_on", a, b, child=name)
    if child.queued_by == a.event.index:
        whom = "it" if child is b else f"{name}, which led to it"
        return find("started" if child.wake is Wake.START else "woke", a, b, whom=whom)
    return find("joined", a, b, child=f"#{b.event.index}" if child is b else name)


def _queued_later(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    ancestor = b
    while not was_waiting(ancestor, a):
        queued_by = history.queued_by(ancestor)
        if ancestor.wake is Wake.LOCK and queued_by and queued_by.event.task == a.event.task:
            asked, then = history.at(ancestor.rival), history.at(ancestor.previous)
            if asked and then and asked.event.index < then.event.index:
                return find("lock", a, b, (asked, then), child=label(ancestor.event))
        if (
            ancestor.wake is Wake.LOCK
            or queued_by is None
            or queued_by.event.index <= a.event.index
        ):
            break
        ancestor = queued_by
    if ancestor is not b:
        if is_timer(a) and is_timer(b):
            direct = _timers(history, a, b)
            if direct.key in RULES and direct.rests_on is None:
                return direct
        return find("waited_for", a, b, (a, ancestor), child=label(ancestor.event))
    if a.kind in JOBS and _from_one_task(history, a, b):
        return find("flushed", a, b)
    if b.kind == "step":
        name = f"#{b.event.index}"
        return find("other_lock" if b.wake is Wake.LOCK else "unseen_waker", a, b, child=name)
    return find("unrecorded", a, b)


def _job_before_step(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    source = history.source(a)
    if source is None:
        return find("dropped_cause", a, b)
    if any(each.event.task for each in history.between(source, a)):
        return find("drain_waited", a, b)
    if turn := history.competing_turn(a, ("step", "task", "await")):
        return find("drain_may_wait", a, b, child=label(turn.event))
    return find("drain_first", a, b, (source, b))


def _with_step(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    for each, when in (a, "later"), (b, "sooner"):
        if each.wake is Wake.OUTSIDE:
            return find("outside", a, b, which=each.event.index, when=when)
    if b.due is not None and b.due - ran_at(a) > CLOSE_CALL:
        return find("moved_deadline", a, b, gap=span(b.due - ran_at(a)))
    for each in b, a:
        if each.wake is Wake.DEADLINE:
            return find("deadline", a, b, which=each.event.index)
    if b.kind == "immediate" and b.seen_queued and a.serial < b.serial and a.wake not in _UNCLEAR:
        return _given_queue_order(history, find("runnable_first", a, b), a, b)
    return find("tasks" if a.kind == b.kind else "unheld", a, b)


def _from_one_task(history: History, a: QueueRecord, b: QueueRecord) -> bool:
    task = history.root(a).scheduler
    return task is not None and task == history.root(b).scheduler


def _is_from_a_task(history: History, record: QueueRecord) -> bool:
    root = history.root(record)
    source = history.queued_by(root)
    return root.scheduler is not None or (source is not None and source.kind == "step")


def _given_queue_order(history: History, rule: Finding, a: QueueRecord, b: QueueRecord) -> Finding:
    """A rule that holds if the two were queued when they were."""
    x, y = history.queued_by(a), history.queued_by(b)
    if x is not None and was_waiting(b, x):
        return attrs.evolve(rule, rests_on=(x, b))
    if a.queued_by is not None and a.queued_by == b.queued_by:
        return rule
    if x is not None and y is not None:
        return attrs.evolve(rule, rests_on=(x, y) if x.event.index < y.event.index else (y, x))
    if (a.queued_by is not None and x is None) or (b.queued_by is not None and y is None):
        return find("dropped", a, b, reason=rule.reason)
    roots = history.root(a), history.root(b)
    unknown = any(each.scheduler is None and each.queued_by is None for each in roots)
    by_tasks = sum(each.scheduler is not None for each in roots)
    if unknown or not by_tasks or (x and x.kind == "main") or _from_one_task(history, a, b):
        return rule
    return find("by_tasks" if by_tasks == 2 else "by_task_and_callback", a, b, reason=rule.reason)


def _jobs(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    if not b.seen_queued:
        return find("awaited_drain", a, b)
    if QUEUES[a.kind] == QUEUES[b.kind]:
        rule = find("job_order", a, b)
    else:
        rule = find("ticks_first" if QUEUES[a.kind] == TICKS else "microtasks_finish", a, b)
    if rule.key != "job_order" and (turn := history.competing_turn(a)):
        return find("drain_may_wait", a, b, child=label(turn.event))
    x, y = history.root(a), history.root(b)
    # Within one drain nothing is left to chance, unless a task adds to it while it waits.
    if x is y or (x.queued_by is not None and x.queued_by == y.queued_by):
        return rule
    if x.scheduler is not None and x.scheduler == y.scheduler:
        return rule
    if _is_from_a_task(history, a) or _is_from_a_task(history, b):
        return (
            find("unheld", a, b) if a.serial > b.serial else _given_queue_order(history, rule, a, b)
        )
    return rule


def _callbacks(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    first, second = a.event.phase, b.event.phase
    if first is Phase.POLL:
        return _from_poll(a, b)
    if first is second is Phase.TIMERS:
        return _timers(history, a, b)
    if first is Phase.TIMERS:
        if a.awaited_at_startup and a.event.iteration == 1 and not _is_from_a_task(history, a):
            return _given_queue_order(history, find("startup", a, b), a, b)
        return find("sooner" if second is Phase.POLL else "happened_due", a, b, world=_world(b))
    if first is second:
        return _given_queue_order(history, find("phase_fifo", a, b), a, b)
    # Work queued for the running phase, or an earlier one, waits for the next iteration.
    in_time = b.phase is not Phase.MAIN and _RANK[b.phase] < _RANK[second]
    earliest = b.iteration + (not in_time), _RANK[second]
    too_late = b.seen_queued and (a.event.iteration, _RANK[first]) < earliest
    if too_late or second not in (Phase.TIMERS, Phase.POLL):
        rule = find("phase_order" if _RANK[first] < _RANK[second] else "phase_round", a, b)
        if _is_from_a_task(history, a) or _is_from_a_task(history, b):
            return find("phase_by_chance", a, b, reason=rule.reason)
        x, y = (history.queued_by(history.root(each)) for each in (a, b))
        if is_timer(b) and x and y and is_timer(x) and y.event.index < x.event.index:
            return find("split_phase", a, b, x=x.event.index, y=y.event.index)
        return _given_queue_order(history, rule, a, b)
    if second is Phase.POLL:
        return find("sooner", a, b, world=_world(b))
    to_go = _to_go(a, b)
    return find("moved_deadline" if to_go > CLOSE_CALL else "nearly_due", a, b, gap=span(to_go))


def _world(record: QueueRecord) -> str:
    if record.kind == "signal":
        return "its signal has come"
    return "its descriptor is ready" if record.kind in _DESCRIPTORS else "another thread is done"


def _to_go(a: QueueRecord, b: QueueRecord) -> int:
    return 0 if b.due is None else b.due - ran_at(a)


def _from_poll(a: QueueRecord, b: QueueRecord) -> Finding:
    key = "later"
    if _to_go(a, b) > 0:
        key = "later_than_timer"
    elif a.event.iteration == b.event.iteration and b.event.phase is not Phase.POLL:
        key = "later_than_phase"
    elif a.event.iteration == b.event.iteration and b.kind in _DESCRIPTORS:
        key = "one_poll"
    return find(key, a, b, world=_world(a), gap=span(_to_go(a, b)))


def _timers(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    assert a.delay is not None
    assert b.delay is not None
    if a.delay == b.delay:
        rule = find("one_list", a, b, delay=span(microseconds(a.delay)))
        return _given_queue_order(history, rule, a, b)
    if a.seen_queued and a.serial < b.serial and a.delay < b.delay:
        other = history.last_in_same_list(a, b)
        margin = None if other is None else a.set_at + microseconds(b.delay) - other
        if margin is None or margin > CLOSE_CALL:
            return _given_queue_order(
                history, attrs.evolve(find("shorter", a, b), margin=margin), a, b
            )
    gap = (b.due or 0) - (a.due or 0)
    if gap > CLOSE_CALL:
        return find("moved_deadline", a, b, gap=span(gap))
    return find("whole_list" if gap < 0 else "close_deadlines", a, b, gap=span(abs(gap)))
