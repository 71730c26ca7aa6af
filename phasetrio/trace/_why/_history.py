"""What led to what."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING

from .._records import JOBS, QUEUES, QueueRecord, Wake, microseconds
from ._sharing import Sharing

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# Any program may stall for this many microseconds. If that could change an order, it is a race.
CLOSE_CALL = 5000


def was_waiting(b: QueueRecord, a: QueueRecord) -> bool:
    """Whether `b` was in its queue when `a` started."""
    return b.waiting_by <= a.event.index


def ran_at(record: QueueRecord) -> int:
    return microseconds(record.event.time)


def is_timer(record: QueueRecord) -> bool:
    return QUEUES.get(record.kind) == "timers"


def wait_of(record: QueueRecord) -> int:
    """How long a timer or a sleep had to wait for the clock."""
    return 0 if record.due is None else max(0, record.due - record.set_at)


def time_to_spare(step: QueueRecord) -> int | None:
    """By how much a wait for another task beat its deadline, if it had one."""
    return None if step.timeout is None else step.timeout - ran_at(step)


def nearly_timed_out(step: QueueRecord) -> bool:
    spare = time_to_spare(step)
    return spare is not None and spare <= CLOSE_CALL


def is_from_outside(record: QueueRecord) -> bool:
    return QUEUES.get(record.kind) == "poll" or record.wake is Wake.OUTSIDE


def is_callback(record: QueueRecord) -> bool:
    return record.kind not in JOBS and record.kind != "step"


class History:
    def __init__(self, records: list[QueueRecord], withdrawn: list[QueueRecord]) -> None:
        self.records = records
        self.withdrawn = withdrawn
        self._dropped = records[0].event.index
        self._roots: dict[QueueRecord, QueueRecord] = {}
        self._parents: dict[QueueRecord, list[QueueRecord]] = {}
        self.head_starts: dict[tuple[QueueRecord, QueueRecord, bool], int | None] = {}
        # The search for the ancestors of one event, which goes on as far back as is asked.
        self._target: QueueRecord | None = None
        self._searched = 0
        self._leads_to: dict[int, QueueRecord] = {}

    def at(self, index: int | None) -> QueueRecord | None:
        if index is None or not 0 <= index - self._dropped < len(self.records):
            return None
        return self.records[index - self._dropped]

    def between(self, a: QueueRecord, b: QueueRecord) -> list[QueueRecord]:
        """The events after `a`, up to and including `b`."""
        return self.records[a.event.index + 1 - self._dropped : b.event.index + 1 - self._dropped]

    def back_from(self, record: QueueRecord) -> Iterator[QueueRecord]:
        """An event and all before it, latest first."""
        return map(self.records.__getitem__, range(record.event.index - self._dropped, -1, -1))

    def queued_by(self, record: QueueRecord) -> QueueRecord | None:
        return self.at(record.queued_by)

    def is_contested(self, step: QueueRecord) -> bool:
        """Whether another task could have taken, or given, what this step waited for."""
        if step.waited_in in ("", "lock"):
            return step.waited_in == "lock"
        return step.waited_on in self.sharing.contested

    @cached_property
    def sharing(self) -> Sharing:
        return Sharing(self.records, self.at)

    def provider(self, step: QueueRecord) -> QueueRecord | None:
        if step.wake is not Wake.PASSED or nearly_timed_out(step):
            return None
        return self.sharing.providers.get(step)

    def may_owe_anything(self, step: QueueRecord) -> bool:
        """Whether a wait did not block, thanks to a call that we cannot see, such as `set`."""
        if step.wake is Wake.PASSED:
            return (
                step not in self.sharing.providers
                and step.waited_on not in self.sharing.seen_in_full
            )
        return step.wake is Wake.CHECKPOINT and step.waited_in == "semaphore"

    def sure_cause(self, record: QueueRecord) -> int | None:
        """What queued an event, unless something else could have done so in its place."""
        was_woken = record.waited_in and record.queued_by != record.previous
        if was_woken and (self.is_contested(record) or nearly_timed_out(record)):
            return None
        return record.queued_by

    def parents(self, record: QueueRecord) -> list[QueueRecord]:
        """The events without which this one could not have been queued."""
        if record.previous is None and record.event.task is None:
            cause = self.at(record.queued_by)
            return [cause] if cause else []
        if record not in self._parents:
            cause, previous = self.at(self.sure_cause(record)), self.at(record.previous)
            found = (
                cause,
                previous,
                self.provider(record),
                *self._joined.get(record.event.index, ()),
            )
            self._parents[record] = list(dict.fromkeys(each for each in found if each))
        return self._parents[record]

    @cached_property
    def _joined(self) -> dict[int, list[QueueRecord]]:
        joined = defaultdict(list)
        for record in self.records:
            if record.join and (record.join.index or 0) > record.event.index:
                joined[record.join.index or 0].append(record)
        return joined

    def has_one_cause(self, record: QueueRecord) -> bool:
        """Whether the same event queues this in every run.

        A task goes on once it has begun to wait and has been woken, and either may come last.
        """
        if record.previous is None:
            return True
        if record.waited_in not in ("", "event") or record.wake in (Wake.PASSED, Wake.UNSEEN):
            return False
        cause = self.queued_by(record)
        others = (each for each in self.parents(record) if each is not cause)
        return cause is not None and all(self.step_towards(each, cause) for each in others)

    def root(self, record: QueueRecord) -> QueueRecord:
        """The earliest job that led to this event without leaving the drain."""
        path = []
        while (
            record not in self._roots
            and (queued_by := self.queued_by(record))
            and queued_by.kind in JOBS
            and self.has_one_cause(record)
        ):
            path.append(record)
            record = queued_by
        root = self._roots.get(record, record)
        self._roots.update(dict.fromkeys(path, root))
        return root

    def source(self, job: QueueRecord) -> QueueRecord | None:
        """The callback, step or turn whose drain this job is in."""
        source = self.queued_by(job)
        while source and source.kind in JOBS and not source.is_turn:
            source = self.queued_by(source)
        return source

    def descendants(self, index: int | None) -> set[int | None]:
        """An event, and all that it scheduled, however indirectly."""
        found = {index}
        for record in self.records if index is not None else ():
            if record.queued_by in found:
                found.add(record.event.index)
        return found

    def step_towards(self, a: QueueRecord, b: QueueRecord) -> QueueRecord | None:
        """If `b` could not have run without `a`, the next event on the way from `a` to `b`."""
        if self._target is not b:
            self._target, self._searched, self._leads_to = b, b.event.index + 1, {b.event.index: b}
        leads_to = self._leads_to
        while self._searched > a.event.index:
            self._searched -= 1
            record = self.records[self._searched - self._dropped]
            join = record.join and record.join.index
            if self._searched not in leads_to and join in leads_to and join > self._searched:
                leads_to[self._searched] = self.records[join - self._dropped]
            if self._searched in leads_to:
                if record.previous is not None:
                    leads_to.setdefault(record.previous, record)
                if provider := self.provider(record):
                    leads_to.setdefault(provider.event.index, record)
                if (cause := self.sure_cause(record)) is not None:
                    leads_to[cause] = record
        return leads_to.get(a.event.index)

    def ancestors_since(self, a: QueueRecord, b: QueueRecord) -> Iterator[QueueRecord]:
        """Those that `b` could not have run without, itself included, queued after `a` began."""
        self.step_towards(a, b)
        for record in self.between(a, b):
            if record.event.index in self._leads_to and not was_waiting(record, a):
                yield record

    def competing_turns(self, job: QueueRecord, source: QueueRecord) -> list[QueueRecord]:
        """Other tasks' turns, for which the drain could be waiting when `source` queues a job."""
        turns = [
            each
            for each in reversed(self.records)
            if each.is_turn and each.kind != "main" and each.loop == job.loop
            if each.event.task != source.event.task
        ]
        descendants = self.descendants(source.event.index) if turns else set()
        return [
            turn
            for turn in turns
            if turn.queued_by not in descendants
            if turn.event.index > source.event.index or not self.step_towards(turn, source)
        ][::-1]

    def are_apart(
        self, a: QueueRecord, b: QueueRecord, group: Callable[[QueueRecord], int]
    ) -> bool:
        """Whether all of `a`'s loop, or run, came before all of `b`'s."""
        begun = False
        for record in self.records:
            begun = begun or group(record) == group(b)
            if begun and group(record) == group(a):
                return False
        return True
