"""How long a stall it would take to swap two events that only the clock keeps apart."""

from __future__ import annotations

from .._records import QueueRecord, Wake
from ._history import (
    History,
    is_callback,
    is_from_outside,
    is_timer,
    ran_at,
    time_to_spare,
    wait_of,
)

# Each timer or turn that could get in the way costs a search, so we measure only this many
# on either side. In a long trace, we measure one.
_NEAREST = 3
_LONG = 5000


def margin(history: History, a: QueueRecord, b: QueueRecord) -> int | None:
    """The least stall that could put `b` first."""
    if not (is_timer(a) and is_timer(b) and a.loop == b.loop and a.due is not None):
        return _head_start(history, a, b)
    # A late loop still goes by deadlines, unless another timer leads b's list.
    by_deadline = _head_start(history, a, b, by_deadline=True)
    by_list = margin_against_list(history, a, b) if by_deadline else None
    return by_deadline if by_deadline is None or by_list is None else min(by_deadline, by_list)


def margin_of_timeouts(history: History, a: QueueRecord, b: QueueRecord) -> int | None:
    """If `a` led to `b`: the least stall by which a wait on the way could time out without it."""
    spare = []
    while a is not b and (step := history.step_towards(a, b)):
        if step.previous != a.event.index and (time := time_to_spare(step)) is not None:
            spare.append(time)
        a = step
    return min(spare, default=None)


def closest_turn(
    history: History, job: QueueRecord, source: QueueRecord
) -> tuple[int, QueueRecord] | None:
    """The least stall by which the drain could be waiting for a turn as `source` queues a job."""
    turns, index = history.competing_turns(job, source), source.event.index
    older = [each for each in turns if each.event.index < index][-_nearest(history) :]
    newer = [each for each in turns if each.event.index > index][: _nearest(history)]
    stalls = [(_head_start(history, each, source) or 0, each) for each in older]
    stalls += [(_head_start(history, source, each) or 0, each) for each in newer]
    return min(stalls, key=lambda each: each[0], default=None)


def margin_against_list(history: History, a: QueueRecord, b: QueueRecord) -> int | None:
    """The least stall by which another timer could carry `b`'s list ahead of `a`'s, if any can.

    That timer must be due before `a`, and both must still be waiting when `b` is due.
    """
    others = _possible_leaders(history, a, b)
    if not others:
        return None
    older = [each for each in others if each.serial < b.serial][-_nearest(history) :]
    newer = [each for each in others if each.serial > b.serial][: _nearest(history)]
    stalls = []
    for other in older + newer:
        if other.until is not None or other.event.cleared:
            stalls.append(0)
        elif other.serial < b.serial:
            stalls.append(_head_start(history, other, b) or 0)
        else:
            stalls.append(_head_start(history, a, other, by_deadline=True) or 0)
    return max(_head_start(history, a, b) or 0, min(stalls))


def _nearest(history: History) -> int:
    return 1 if len(history.records) > _LONG else _NEAREST


def _possible_leaders(history: History, a: QueueRecord, b: QueueRecord) -> list[QueueRecord]:
    """The timers of `b`'s delay that some run might set before `b`, and have due before `a`."""
    others = [
        each
        for each in (*history.records, *history.withdrawn)
        if each.delay == b.delay and each.loop == b.loop and each.due is not None
        if each is not a and each is not b
    ]
    if not others:
        return []
    ancestors, ancestor = set(), history.at(history.sure_cause(b))
    while ancestor is not None:
        ancestors.add(ancestor)
        ancestor = history.at(history.sure_cause(ancestor))
    after_a, after_b = history.descendants(a.queued_by), history.descendants(b.queued_by)
    is_longer = (b.delay or 0) > (a.delay or 0)
    return sorted(
        (
            each
            for each in others
            if each not in ancestors
            if not (each.serial > b.serial and each.queued_by in after_b)
            if not (is_longer and each.serial > a.serial and each.queued_by in after_a)
        ),
        key=lambda each: each.serial,
    )


def _head_start(
    history: History, a: QueueRecord, b: QueueRecord, *, by_deadline: bool = False
) -> int | None:
    """By how much `a`, or its deadline, comes before the earliest that `b` could run."""
    key = a, b, by_deadline
    if key not in history.head_starts:
        history.head_starts[key] = _measure(history, a, b, by_deadline=by_deadline)
    return history.head_starts[key]


def _measure(history: History, a: QueueRecord, b: QueueRecord, *, by_deadline: bool) -> int | None:
    """Any delay on the way to `b` in this run might be absent from the next.

    So `b` is timed from the last event that all the ways to `a` go through, the `fork`, as if
    nothing but its waits took any time.
    """
    ways_to_a, waits = {a}, {b: 0}  # For each event, the longest wait from it to `b`.
    began: dict[QueueRecord | None, int] = {}  # When it first queued something on either way.
    from_nowhere, startup, fork = 0, 0, None
    takes_lock = has_unseen_cause = needs_loop = False
    for record in history.back_from(max(a, b, key=lambda each: each.event.index)):
        leads_to_a, wait = record in ways_to_a, waits.pop(record, None)
        if not leads_to_a and wait is None:
            continue
        if leads_to_a and wait is not None and len(ways_to_a) == 1 and not has_unseen_cause:
            fork, from_nowhere = record, wait
            break
        ways_to_a.discard(record)
        startup = max(startup, record.startup)
        parents = history.parents(record)
        if leads_to_a:
            if is_from_outside(record):
                return None
            if record.waited_in != "lock" and history.is_contested(record):
                return None
            takes_lock |= record.waited_in == "lock"
            has_unseen_cause |= history.may_owe_anything(record)
            needs_loop |= is_callback(record) and not (by_deadline and record is a)
            ways_to_a.update(parents)
        above: list[QueueRecord | None] = [*parents] or [None]
        for parent in above:
            is_cause = parent is None or parent.event.index == record.queued_by
            at = (
                record.set_at
                if parent is None or (is_cause and not record.wake)
                else ran_at(parent)
            )
            began[parent] = min(at, began.get(parent, at))
            if wait is not None and parent is not None:
                waits[parent] = max(waits.get(parent, 0), wait + is_cause * wait_of(record))
        if wait is not None and not parents:
            from_nowhere = max(from_nowhere, wait + wait_of(record))
    held = _time_in_locks(history, a, fork) if takes_lock or has_unseen_cause else 0
    if held is None or fork not in began:
        return None
    time = a.due if by_deadline and a.due is not None else ran_at(a)
    # The loop's wait for timers at its start delays every callback, just as a stall does.
    if fork is not None and fork.kind == "main":
        startup = fork.startup
    return began[fork] + from_nowhere - time - held - needs_loop * startup


def _time_in_locks(history: History, a: QueueRecord, fork: QueueRecord | None) -> int | None:
    """How much longer `a` might wait if other tasks got to the locks first."""
    total = 0
    for step in history.between(fork or history.records[0], history.records[-1]):
        before = history.at(step.previous)
        if before is None or not before.locks_held or step.event.task == a.event.task:
            continue
        if step.wake not in (Wake.DEADLINE, Wake.CHECKPOINT, Wake.LOCK):
            return None
        total += wait_of(step)
    return total
