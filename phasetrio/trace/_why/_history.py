"""What led to what, and how much time stood between two events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._records import JOBS, QUEUES, QueueRecord, Wake, microseconds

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


class History:
    def __init__(self, records: list[QueueRecord], withdrawn: list[QueueRecord]) -> None:
        self._records = records
        self._withdrawn = withdrawn
        self._dropped = records[0].event.index
        self._roots: dict[QueueRecord, QueueRecord] = {}
        # The search for the ancestors of one event, which goes on as far back as is asked.
        self._target: QueueRecord | None = None
        self._searched = 0
        self._leads_to: dict[int, QueueRecord] = {}

    def at(self, index: int | None) -> QueueRecord | None:
        if index is None or not 0 <= index - self._dropped < len(self._records):
            return None
        return self._records[index - self._dropped]

    def between(self, a: QueueRecord, b: QueueRecord) -> list[QueueRecord]:
        """The events after `a`, up to and including `b`."""
        return self._records[a.event.index + 1 - self._dropped : b.event.index + 1 - self._dropped]

    def queued_by(self, record: QueueRecord) -> QueueRecord | None:
        return self.at(record.queued_by)

    def root(self, record: QueueRecord) -> QueueRecord:
        """The earliest job that led to this event without leaving the drain."""
        path = []
        while (
            record not in self._roots
            and (queued_by := self.queued_by(record))
            and queued_by.kind in JOBS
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
        for record in self._records if index is not None else ():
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
            record = self._records[self._searched - self._dropped]
            join = record.join and record.join.index
            if self._searched not in leads_to and join in leads_to and join > self._searched:
                leads_to[self._searched] = self._records[join - self._dropped]
            if self._searched in leads_to:
                if record.previous is not None:
                    leads_to.setdefault(record.previous, record)
                # Either task could have got the lock first, so that is no dependency.
                if record.queued_by is not None and record.wake is not Wake.LOCK:
                    leads_to[record.queued_by] = record
        return leads_to.get(a.event.index)

    def ancestors_since(self, a: QueueRecord, b: QueueRecord) -> Iterator[QueueRecord]:
        """Those that `b` could not have run without, itself included, queued after `a` began."""
        self.step_towards(a, b)
        for record in self.between(a, b):
            if record.event.index in self._leads_to and not was_waiting(record, a):
                yield record

    def competing_turn(
        self, job: QueueRecord, sources: tuple[str, ...] = ("step",)
    ) -> QueueRecord | None:
        """Another task's turn, for which the drain could have waited as `sources` queued this."""
        source = self.source(job)
        if source is None or source.kind not in sources:
            return None
        index, descendants = source.event.index, self.descendants(source.event.index)
        for turn in reversed(self._records):
            if not turn.is_turn or turn.kind == "main" or turn.loop != job.loop:
                continue
            if turn.event.task == source.event.task or abs(ran_at(turn) - ran_at(job)) > CLOSE_CALL:
                continue
            is_past = turn.event.index < index and self.step_towards(turn, source)
            if not is_past and turn.queued_by not in descendants:
                return turn
        return None

    def are_apart(
        self, a: QueueRecord, b: QueueRecord, group: Callable[[QueueRecord], int]
    ) -> bool:
        """Whether all of `a`'s loop, or run, came before all of `b`'s."""
        begun = False
        for record in self._records:
            begun = begun or group(record) == group(b)
            if begun and group(record) == group(a):
                return False
        return True

    def margin(self, a: QueueRecord, b: QueueRecord) -> int | None:
        """The least stall that could put `b` first, if only the clock stands between them.

        Any delay on the way to `b` in this run might be absent from the next. So `b` is timed
        from where the two paths part, as if everything but its waits took no time.
        """
        x, y, waits = a, b, 0
        while True:
            if QUEUES.get(x.kind) == "poll" or x.wake is Wake.OUTSIDE:
                return None
            if Wake.LOCK in (x.wake, y.wake):
                return None
            above_x, above_y = self.queued_by(x), self.queued_by(y)
            if above_x is above_y:
                break
            if above_x and (not above_y or above_x.event.index > above_y.event.index):
                x = above_x
            elif above_y:
                waits, y = waits + _wait(y), above_y
        latest = ran_at(a)
        if is_timer(a) and is_timer(b) and a.due is not None:
            # A late loop still goes by deadlines, unless an older timer leads b's list.
            other = self.last_in_same_list(a, b)
            latest = a.due if other is None else max(a.due, other)
        return min(x.set_at, y.set_at) + waits + _wait(y) - latest

    def last_in_same_list(self, a: QueueRecord, b: QueueRecord) -> int | None:
        """Until when another timer could have carried `b`'s list ahead of `a`'s."""
        ancestors, ancestor = set(), self.queued_by(b)
        while ancestor is not None:
            ancestors.add(ancestor.serial)
            ancestor = self.queued_by(ancestor)
        times, descendants = [], self.descendants(a.queued_by)
        is_longer = (b.delay or 0) > (a.delay or 0)
        for other in *self._records, *self._withdrawn:
            if other.delay != b.delay or other.loop != b.loop or other.due is None or other is b:
                continue
            # One that was set later might be set earlier next time.
            is_near = other.serial < b.serial or other.due - (a.due or 0) <= CLOSE_CALL
            is_due_after_a = (
                is_longer and other.serial > a.serial and other.queued_by in descendants
            )
            if is_near and other.serial not in ancestors and not is_due_after_a:
                ran = other.until is None and not other.event.cleared
                times.append(ran_at(other) if ran else other.due)
        return min(ran_at(a), max(times)) if times else None


def _wait(record: QueueRecord) -> int:
    return 0 if record.due is None else max(0, record.due - record.set_at)
