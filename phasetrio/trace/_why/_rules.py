"""Compares two events, of which `a` ran first.

A rule may rest on an earlier pair: two immediates run in the order in which they were queued,
but that is no more certain than the order of the callbacks that queued them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from ..._core import Phase
from .._events import label
from .._records import JOBS, QUEUES, TICKS, QueueRecord, Wake, microseconds
from ._findings import Finding, Pair, find, span
from ._history import (
    CLOSE_CALL,
    History,
    is_callback,
    is_timer,
    nearly_timed_out,
    ran_at,
    was_waiting,
)
from ._margins import closest_turn, margin_against_list, margin_of_timeouts
from ._phases import RANK, is_first_at_startup, phases_apart
from ._sentences import RULES

if TYPE_CHECKING:
    from collections.abc import Iterator

_DESCRIPTORS = ("watcher", "io")


def compare(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    """What decided the order in this run."""
    if child := history.step_towards(a, b):
        rule = _descent(history, a, child, b)
        return rule if rule.key == "same_task" else _unless_timed_out(history, rule, a, b)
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
        return _drained(history, a, b)
    if b.kind in JOBS:
        return find("unheld", a, b)
    return _callbacks(history, a, b)


def other_reasons(history: History, a: QueueRecord, b: QueueRecord) -> Iterator[Finding]:
    """Rules that would give the same order if the reason from `compare` were left to chance."""
    if a.run != b.run or b.queued_by is None:
        return
    if a.loop and a.loop == b.loop and is_callback(b):
        yield from _loop_reasons(history, a, b)
    starter = history.queued_by(a) if a.wake is Wake.START else None
    if starter and starter.kind == "main" and starter.loop == b.loop and is_callback(b):
        yield find("started_by_main", a, b)
    if a.kind == "step" and _was_runnable(a, b):
        yield _given_queue_order(history, find("runnable_first", a, b), a, b)
    for parent in history.parents(b):
        if parent.event.index > a.event.index:
            yield _waited_for(history, a, parent, b)


def _loop_reasons(history: History, a: QueueRecord, b: QueueRecord) -> Iterator[Finding]:
    if a.kind in JOBS:
        yield _drained(history, a, b)
    elif is_timer(a) and is_timer(b):
        yield _timers(history, a, b)
        yield from _longer_in_all(history, a, b)
    elif a.event.phase not in (Phase.TIMERS, Phase.POLL):
        if a.event.phase is b.event.phase and a.serial < b.serial:
            yield _given_queue_order(history, find("phase_fifo", a, b), a, b)
        for x, y in phases_apart(history, a, b):
            yield find("fewer_phases", a, b, None if x is y else (x, y), x=x.event.index)


def _descent(history: History, a: QueueRecord, child: QueueRecord, b: QueueRecord) -> Finding:
    if a.series is not None and a.series == b.series:
        return find("same_handle", a, b)
    if a.event.task is not None and a.event.task == b.event.task and "step" in (a.kind, b.kind):
        return find("same_task", a, b)
    name = label(child.event)
    is_cause = history.sure_cause(child) == a.event.index
    if is_cause and child.kind != "step":
        return find("scheduled", a, b, via="" if child is b else f", by way of {name}")
    if child.previous == a.event.index:
        return find("same_task" if child is b else "went_on", a, b, child=name)
    if is_cause:
        whom = "it" if child is b else f"{name}, which led to it"
        return find("started" if child.wake is Wake.START else "woke", a, b, whom=whom)
    key = "provided" if history.provider(child) is a else "joined"
    return find(key, a, b, child=f"#{b.event.index}" if child is b else name)


def _waited_for(history: History, a: QueueRecord, ancestor: QueueRecord, b: QueueRecord) -> Finding:
    rule = find("waited_for", a, b, (a, ancestor), child=label(ancestor.event))
    return _unless_timed_out(history, rule, ancestor, b)


def _unless_timed_out(history: History, rule: Finding, a: QueueRecord, b: QueueRecord) -> Finding:
    return attrs.evolve(rule, margin=margin_of_timeouts(history, a, b))


def _queued_later(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    ancestor = b
    while not was_waiting(ancestor, a):
        if held := _held_lock(history, a, ancestor):
            return find("lock", a, b, held, child=label(ancestor.event))
        cause = history.at(history.sure_cause(ancestor))
        if cause is None or cause.event.index <= a.event.index:
            break
        ancestor = cause
    if ancestor is not b:
        if is_timer(a) and is_timer(b):
            direct = _timers(history, a, b)
            if direct.key in RULES and direct.rests_on is None:
                return direct
        return _waited_for(history, a, ancestor, b)
    if a.kind in JOBS and _from_one_task(history, a, b):
        return find("flushed", a, b)
    if b.kind == "step":
        key = "contested" if history.is_contested(b) else "unseen_waker"
        return find("timeout" if nearly_timed_out(b) else key, a, b, child=f"#{b.event.index}")
    return find("unrecorded", a, b)


def _held_lock(history: History, a: QueueRecord, step: QueueRecord) -> Pair | None:
    """If `a`'s task handed a lock to this step: the two steps that had asked for it."""
    releaser = history.queued_by(step)
    if step.wake is not Wake.LOCK or step.waited_in != "lock" or releaser is None:
        return None
    if releaser.event.task != a.event.task or releaser.event.index < a.event.index:
        return None
    if step.timeout is not None:
        return None
    got = releaser
    while got.waited_on != step.waited_on and (earlier := history.at(got.previous)):
        got = earlier
    asked, then = history.at(got.previous), history.at(step.previous)
    return (asked, then) if asked and then and asked.event.index < then.event.index else None


def _drained(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    rule, root = find("drained", a, b), history.root(a)
    source = history.queued_by(root)
    if source is not None and history.has_one_cause(root):
        return attrs.evolve(rule, rests_on=None if b.queued_by == root.queued_by else (source, b))
    return _given_queue_order(history, rule, root, b)


def _job_before_step(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    source = history.source(a)
    if source is None:
        return find("dropped_cause", a, b)
    if any(each.event.task for each in history.between(source, a)):
        return find("drain_waited", a, b)
    rule = find("drain_first", a, b, (source, b))
    return rule if is_callback(source) else _unless_drain_waits(history, rule, a, b)


def _unless_drain_waits(history: History, rule: Finding, a: QueueRecord, b: QueueRecord) -> Finding:
    """A task's job is left in its queue for as long as the drain waits for another task."""
    source = history.source(a)
    closest = source and closest_turn(history, a, source)
    if not closest:
        return rule
    stall, turn = closest
    if stall <= CLOSE_CALL:
        return find("drain_may_wait", a, b, child=label(turn.event))
    return attrs.evolve(rule, margin=stall)


def _with_step(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    for each, when in (a, "later"), (b, "sooner"):
        if each.wake is Wake.OUTSIDE:
            return find("outside", a, b, which=each.event.index, when=when)
    if b.due is not None and b.due - ran_at(a) > CLOSE_CALL:
        return find("moved_deadline", a, b, gap=span(b.due - ran_at(a)))
    for each in b, a:
        if each.wake is Wake.DEADLINE:
            return find("deadline", a, b, which=each.event.index)
    if _was_runnable(a, b):
        return _given_queue_order(history, find("runnable_first", a, b), a, b)
    return find("tasks" if a.kind == b.kind else "unheld", a, b)


def _was_runnable(a: QueueRecord, b: QueueRecord) -> bool:
    """Whether `b` is an immediate, and the step `a` was runnable when it was set."""
    is_ready = a.wake in (Wake.START, Wake.CHECKPOINT, Wake.EVENT)
    return is_ready and b.kind == "immediate" and b.seen_queued and a.serial < b.serial


def _from_one_task(history: History, a: QueueRecord, b: QueueRecord) -> bool:
    task = history.root(a).scheduler
    return task is not None and task == history.root(b).scheduler


def _is_from_a_task(history: History, record: QueueRecord) -> bool:
    root = history.root(record)
    source = history.queued_by(root)
    return root.scheduler is not None or (source is not None and source.kind == "step")


def _given_queue_order(history: History, rule: Finding, a: QueueRecord, b: QueueRecord) -> Finding:
    """A rule that holds if the two were queued when they were."""
    if not history.has_one_cause(a):
        return find("two_causes", a, b, reason=rule.reason)
    x, y = history.queued_by(a), history.queued_by(b)
    if a.queued_by is not None and a.queued_by == b.queued_by:
        return rule
    if x is not None and y is not None:
        in_order = x.event.index < y.event.index
        return attrs.evolve(rule, rests_on=(x, y)) if in_order else find("no_swap", a, b)
    if (a.queued_by is not None and x is None) or (b.queued_by is not None and y is None):
        return find("dropped", a, b, reason=rule.reason)
    roots = history.root(a), history.root(b)
    unknown = any(each.scheduler is None and each.queued_by is None for each in roots)
    by_tasks = sum(each.scheduler is not None for each in roots)
    in_turn = (x and x.kind == "main") or _from_one_task(history, a, b)
    if unknown or not by_tasks or (in_turn and a.serial < b.serial):
        return rule
    return find(
        "by_tasks" if by_tasks == 2 and not in_turn else "by_task", a, b, reason=rule.reason
    )


def _jobs(history: History, a: QueueRecord, b: QueueRecord) -> Finding:
    if not b.seen_queued:
        return find("awaited_drain", a, b)
    if QUEUES[a.kind] == QUEUES[b.kind]:
        rule = find("job_order", a, b)
    else:
        rule = find("ticks_first" if QUEUES[a.kind] == TICKS else "microtasks_finish", a, b)
        if (source := history.source(a)) and source.kind == "step":
            rule = _unless_drain_waits(history, rule, a, b)
    if rule.key not in RULES:
        return rule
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
        if is_first_at_startup(history, a):
            return find("startup", a, b)
        return find("sooner" if second is Phase.POLL else "happened_due", a, b, world=_world(b))
    if first is second:
        return _given_queue_order(history, find("phase_fifo", a, b), a, b)
    key = "phase_order" if RANK[first] < RANK[second] else "phase_round"
    for x, y in phases_apart(history, a, b):
        is_plain = key == "phase_order" or a.phase is b.phase
        return find(
            key if is_plain else "fewer_phases", a, b, None if x is y else (x, y), x=x.event.index
        )
    # Work queued for the running phase, or an earlier one, waits for the next iteration.
    in_time = b.phase is not Phase.MAIN and RANK[b.phase] < RANK[second]
    earliest = b.iteration + (not in_time), RANK[second]
    too_late = b.seen_queued and (a.event.iteration, RANK[first]) < earliest
    if too_late or second not in (Phase.TIMERS, Phase.POLL):
        return _phases_by_chance(history, find(key, a, b), a, b)
    if second is Phase.POLL:
        return find("sooner", a, b, world=_world(b))
    to_go = _to_go(a, b)
    return find("moved_deadline" if to_go > CLOSE_CALL else "nearly_due", a, b, gap=span(to_go))


def _phases_by_chance(history: History, rule: Finding, a: QueueRecord, b: QueueRecord) -> Finding:
    if _is_from_a_task(history, a) or _is_from_a_task(history, b):
        return find("phase_by_chance", a, b, reason=rule.reason)
    x, y = (history.queued_by(history.root(each)) for each in (a, b))
    if x is None or y is None:
        return find("dropped", a, b, reason=rule.reason)
    if is_timer(b) and is_timer(x) and y.event.index < x.event.index:
        return find("split_phase", a, b, x=x.event.index, y=y.event.index)
    return find("iteration_by_chance", a, b, reason=rule.reason)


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
    if a.delay < b.delay and (shorter := _due_first(history, "shorter", a, b, b)):
        return shorter
    gap = (b.due or 0) - (a.due or 0)
    if gap > CLOSE_CALL:
        return find("moved_deadline", a, b, gap=span(gap))
    return find("whole_list" if gap < 0 else "close_deadlines", a, b, gap=span(abs(gap)))


def _longer_in_all(history: History, a: QueueRecord, b: QueueRecord) -> Iterator[Finding]:
    """The timer `a` is due first if `b` ends a longer chain of timers, begun after `a` was set."""
    link, total = history.queued_by(b), b.delay or 0
    while link is not None and link.serial > a.serial:
        total += link.delay or 0
        if microseconds(total) > microseconds(a.delay or 0):
            if link.delay and (rule := _due_first(history, "shorter_than_chain", a, link, b)):
                yield rule
            return
        link = history.at(history.sure_cause(link))


def _due_first(
    history: History, key: str, a: QueueRecord, link: QueueRecord, b: QueueRecord
) -> Finding | None:
    """`a` is due before `b` if it is set before `link`, which is `b` or leads to it."""
    if not a.seen_queued or a.serial > link.serial:
        return None
    # An interval counts from the start of its last run, so from before all that the run did.
    if link.series not in (None, link.serial) and a.queued_by == link.queued_by:
        return None
    margin = margin_against_list(history, a, b)
    if margin is not None and margin <= CLOSE_CALL:
        return None
    rule = attrs.evolve(find(key, a, b, child=label(link.event)), margin=margin)
    return _given_queue_order(history, rule, a, link)
