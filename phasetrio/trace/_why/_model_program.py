"""A stretch of the recording, as a program that the model can run with other timing.

The model takes each event to queue what it queued in the recording. Where the recording does not
show what an event waited for, it could be anything earlier, so the event must stay behind all that.
"""

from __future__ import annotations

from collections import defaultdict
from typing import Self

from ..._core import Phase
from .._records import QueueRecord, Wake
from ._history import History, is_callback, is_from_outside, is_timer, ran_at

# How many events the stretch takes in on either side, and at most before `a`.
_AROUND = 200
_MOST_BEFORE = 10_000


class Program:
    """Its events, and what each of them waits for.

    Attributes:
        for_b: `b`, and what leads to it. The model hurries these.
        for_a: `a`, and what leads to it but not to `b`. The model delays these.
        timed_out: Waits on the way to `a` that a deadline ended. Any later event might end them.
        loop_may_stall: Whether the model may stall before a timer is set, and before timers run.
        children: What each event helps to queue, in the order of queuing.
        needs: How many events it takes to queue each.
        unexplained: Events that are queued once all those that came before then have run.
        behind: For a step, an index below which every event must have run.
        after: For a step that uses a channel or a semaphore, the last one that did.
        asks: For a step that ends by asking for a lock, the step that has it.
    """

    @classmethod
    def around(
        cls, history: History, a: QueueRecord, b: QueueRecord, origin: QueueRecord
    ) -> Self | None:
        first = history.records[0].event.index
        start = max(first, origin.event.index - _AROUND, a.event.index - _MOST_BEFORE)
        for_a, for_b = _ancestors(history, a, start), _ancestors(history, b, start)
        if not _can_be_timed(history, for_a, for_b, start):
            return None
        # The model can take over a loop only between two phases.
        opening = history.at(start)
        before = history.at(start - 1)
        if before is None and opening and opening.kind not in ("main", "step"):
            before, start = opening, start + 1
        while (each := history.at(start)) and before and _continues(each, before):
            before, start = each, start + 1
        if start > a.event.index or a.run != b.run:
            return None
        events = [
            each
            for index in range(start, b.event.index + _AROUND)
            if (each := history.at(index)) and each.run == a.run and not each.event.cleared
        ]
        return cls(history, events, before, (a, b), (for_a, for_b))

    def __init__(
        self,
        history: History,
        events: list[QueueRecord],
        before: QueueRecord | None,
        pair: tuple[QueueRecord, QueueRecord],
        sides: tuple[set[QueueRecord], set[QueueRecord]],
    ) -> None:
        self.events, (self.a, self.b) = events, pair
        self.for_a, self.for_b = sides[0] - sides[1], sides[1]
        self.is_task_against_loop = _is_task_against_loop(*sides)
        timed_out = (each for each in events if each.wake is Wake.DEADLINE and each.waited_in)
        self.timed_out = [each for each in timed_out if each in self.for_a]
        # The explorer tries a loop's stalls for their effect on its timers, and not on tasks.
        setters = (history.queued_by(each) for each in events if is_timer(each))
        self.loop_may_stall = not (
            any(each.wake is Wake.DEADLINE for each in sides[0] ^ sides[1])
            or (self.is_task_against_loop and any(each and each.kind == "step" for each in setters))
        )
        self.has_steps = any(each.kind == "step" for each in events)
        self.before = before if before and before.run == self.a.run else None
        self.start_time = ran_at(self.before or events[0])
        self.children: dict[QueueRecord, list[QueueRecord]] = defaultdict(list)
        self.needs: dict[QueueRecord, int] = {}
        self.waiting: list[QueueRecord] = []
        self.unexplained: list[QueueRecord] = []
        self.behind: dict[QueueRecord, int] = {}
        self.after: dict[QueueRecord, QueueRecord] = {}
        self.asks: dict[QueueRecord, QueueRecord] = {}

        start, inside = events[0].event.index, set(events)
        steps = [(history.at(each.previous), each) for each in events if each.previous is not None]
        self._knows_locks = all(_shows_its_lock(last, step, inside) for last, step in steps)
        for each in sorted(events, key=lambda each: each.serial):
            parents = [one for one in self._parents(history, each) if one in inside]
            for parent in parents:
                self.children[parent].append(each)
            self.needs[each] = len(parents)
            if _is_unexplained(each) and _queued_at(each) > start:
                self.unexplained.append(each)
                self.needs[each] += 1
            elif not parents:
                self.waiting.append(each)
        self.unexplained.sort(key=_queued_at)
        self._note_waits(history, [(last, step) for last, step in steps if last and step.waited_in])

    def is_free_to_queue(self, unexplained: QueueRecord, first_to_run: int) -> bool:
        return _queued_at(unexplained) <= first_to_run

    def takes_lock(self, step: QueueRecord) -> bool:
        return self._knows_locks and step.waited_in == "lock"

    def _parents(self, history: History, record: QueueRecord) -> list[QueueRecord]:
        parents, waker = history.parents(record), history.queued_by(record)
        if waker is None or waker in parents or self.takes_lock(record):
            return parents
        return [*parents, waker]

    def _note_waits(self, history: History, waits: list[tuple[QueueRecord, QueueRecord]]) -> None:
        """Each pair is the step that began a wait, and the step that followed it."""
        latest: dict[int | None, QueueRecord] = {}
        for last, step in sorted(waits, key=lambda wait: wait[0].event.index):
            target = step.waited_on
            if self.takes_lock(step):
                self.asks[last] = step
                continue
            if step.waited_in != "event":
                if target in latest and latest[target] in self.needs:
                    self.after[last] = latest[target]
                latest[target] = last
            found_free = step.waited_in == "lock" and step.wake is Wake.CHECKPOINT
            if found_free or history.may_owe_anything(step):
                self.behind[step] = last.event.index


def _ancestors(history: History, record: QueueRecord, start: int) -> set[QueueRecord]:
    found, todo = {record}, [record]
    while todo:
        each = todo.pop()
        waker = None if each.waited_in == "lock" else history.queued_by(each)
        for parent in waker, *history.parents(each):
            if parent is not None and parent not in found and parent.event.index >= start:
                found.add(parent)
                todo.append(parent)
    return found


def _shows_its_lock(last: QueueRecord | None, step: QueueRecord, inside: set[QueueRecord]) -> bool:
    """False if a lock was in use before the stretch, or if a wait for one was cancelled."""
    if step.waited_in == "lock":
        return last in inside and step.wake in (Wake.LOCK, Wake.CHECKPOINT)
    return last is None or last in inside or not last.locks_held


def _can_be_timed(
    history: History, for_a: set[QueueRecord], for_b: set[QueueRecord], start: int
) -> bool:
    """Whether the model knows enough of the ways to the two events."""
    for each in for_a ^ for_b:
        # Code that is not recorded may keep the two in order.
        is_new = _queued_at(each) > start and not is_from_outside(each)
        if each.scheduler is not None or (is_new and _is_unexplained(each)):
            return False
        # A turn that enters a scope lasts for several passes, and the model gives it one.
        cause, latest = history.queued_by(each), history.at(each.waiting_by - 1)
        if cause and cause.is_turn and latest and latest.kind == "step":
            return False
    # If the library woke a task on the way to both, we do not know how far the loop had got.
    is_adrift = any(_was_woken_by_library(history, each) for each in for_a & for_b)
    return not (is_adrift and _is_task_against_loop(for_a, for_b))


def _was_woken_by_library(history: History, step: QueueRecord) -> bool:
    if step.wake is not Wake.UNSEEN:
        return False
    following = history.at(step.event.index + 1)
    return following is None or following.kind != "main"  # The model knows how a loop opens.


def _is_task_against_loop(for_a: set[QueueRecord], for_b: set[QueueRecord]) -> bool:
    """Whether the order depends on how fast the loop goes beside a task."""
    apart = for_a ^ for_b
    has_step = any(each.kind == "step" for each in apart)
    return has_step and any(is_callback(each) or each.is_turn for each in apart)


def _is_unexplained(record: QueueRecord) -> bool:
    if record.kind == "main":
        return record.previous is None
    return record.queued_by is None or record.wake is Wake.UNSEEN


def _queued_at(record: QueueRecord) -> int:
    """The index of the first event that began with this one certainly in its queue."""
    is_known = record.seen_queued or not (is_from_outside(record) or record.is_turn)
    return record.waiting_by if is_known else record.event.index


def _continues(record: QueueRecord, before: QueueRecord) -> bool:
    one, other = record.event, before.event
    if record.kind in ("step", "main") or (one.phase is Phase.POLL and before.kind == "step"):
        return False
    return (one.iteration, one.phase) == (other.iteration, other.phase)
