"""What led to what, and how much time stood between two events."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._tickets import JOBS, QUEUES, Ticket, Wake, microseconds

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

# A stall of so many microseconds is ordinary, so an order that it could change is a race.
CLOSE_CALL = 5000


def was_waiting(b: Ticket, a: Ticket) -> bool:
    """Whether `b` was in its queue when `a` started."""
    return b.waiting_by <= a.event.index


def ran_at(ticket: Ticket) -> int:
    return microseconds(ticket.event.time)


def is_timer(ticket: Ticket) -> bool:
    return QUEUES.get(ticket.kind) == "timers"


class History:
    def __init__(self, tickets: list[Ticket], withdrawn: list[Ticket]) -> None:
        self._tickets = tickets
        self._withdrawn = withdrawn
        self._dropped = tickets[0].event.index
        self._roots: dict[Ticket, Ticket] = {}
        # The search for the forebears of one event, which goes on as far back as is asked.
        self._heir: Ticket | None = None
        self._searched = 0
        self._leads_to: dict[int, Ticket] = {}

    def at(self, index: int | None) -> Ticket | None:
        if index is None or not 0 <= index - self._dropped < len(self._tickets):
            return None
        return self._tickets[index - self._dropped]

    def between(self, a: Ticket, b: Ticket) -> list[Ticket]:
        """The events after `a`, up to and including `b`."""
        return self._tickets[a.event.index + 1 - self._dropped : b.event.index + 1 - self._dropped]

    def issuer(self, ticket: Ticket) -> Ticket | None:
        return self.at(ticket.issuer)

    def root(self, ticket: Ticket) -> Ticket:
        """The earliest job that led to this event without leaving the drain."""
        path = []
        while ticket not in self._roots and (issuer := self.issuer(ticket)) and issuer.kind in JOBS:
            path.append(ticket)
            ticket = issuer
        root = self._roots.get(ticket, ticket)
        self._roots.update(dict.fromkeys(path, root))
        return root

    def source(self, job: Ticket) -> Ticket | None:
        """The callback, step or turn whose drain this job is in."""
        source = self.issuer(job)
        while source and source.kind in JOBS and not source.is_turn:
            source = self.issuer(source)
        return source

    def offspring(self, index: int | None) -> set[int | None]:
        """An event, and all that it scheduled, however indirectly."""
        found = {index}
        for ticket in self._tickets if index is not None else ():
            if ticket.issuer in found:
                found.add(ticket.event.index)
        return found

    def step_towards(self, a: Ticket, b: Ticket) -> Ticket | None:
        """If `b` could not have run without `a`, the next event on the way from `a` to `b`."""
        if self._heir is not b:
            self._heir, self._searched, self._leads_to = b, b.event.index + 1, {b.event.index: b}
        leads_to = self._leads_to
        while self._searched > a.event.index:
            self._searched -= 1
            ticket = self._tickets[self._searched - self._dropped]
            join = ticket.join and ticket.join.index
            if self._searched not in leads_to and join in leads_to and join > self._searched:
                leads_to[self._searched] = self._tickets[join - self._dropped]
            if self._searched in leads_to:
                if ticket.previous is not None:
                    leads_to.setdefault(ticket.previous, ticket)
                # Who holds a lock first is not given.
                if ticket.issuer is not None and ticket.wake is not Wake.LOCK:
                    leads_to[ticket.issuer] = ticket
        return leads_to.get(a.event.index)

    def forebears_since(self, a: Ticket, b: Ticket) -> Iterator[Ticket]:
        """Those that `b` could not have run without, itself included, queued after `a` began."""
        self.step_towards(a, b)
        for ticket in self.between(a, b):
            if ticket.event.index in self._leads_to and not was_waiting(ticket, a):
                yield ticket

    def rival_turn(self, job: Ticket, sources: tuple[str, ...] = ("step",)) -> Ticket | None:
        """Another task's turn, for which the drain could have waited as `sources` queued this."""
        source = self.source(job)
        if source is None or source.kind not in sources:
            return None
        index, offspring = source.event.index, self.offspring(source.event.index)
        for turn in reversed(self._tickets):
            if not turn.is_turn or turn.kind == "main" or turn.loop != job.loop:
                continue
            if turn.event.task == source.event.task or abs(ran_at(turn) - ran_at(job)) > CLOSE_CALL:
                continue
            is_past = turn.event.index < index and self.step_towards(turn, source)
            if not is_past and turn.issuer not in offspring:
                return turn
        return None

    def are_apart(self, a: Ticket, b: Ticket, group: Callable[[Ticket], int]) -> bool:
        """Whether all of `a`'s loop, or run, came before all of `b`'s."""
        begun = False
        for ticket in self._tickets:
            begun = begun or group(ticket) == group(b)
            if begun and group(ticket) == group(a):
                return False
        return True

    def margin(self, a: Ticket, b: Ticket) -> int | None:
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
            above_x, above_y = self.issuer(x), self.issuer(y)
            if above_x is above_y:
                break
            if above_x and (not above_y or above_x.event.index > above_y.event.index):
                x = above_x
            elif above_y:
                waits, y = waits + _wait(y), above_y
        latest = ran_at(a)
        if is_timer(a) and is_timer(b) and a.due is not None:
            # A late loop still goes by deadlines, unless an older timer leads b's list.
            mate = self.last_list_mate(a, b)
            latest = a.due if mate is None else max(a.due, mate)
        return min(x.set_at, y.set_at) + waits + _wait(y) - latest

    def last_list_mate(self, a: Ticket, b: Ticket) -> int | None:
        """Until when another timer could have carried `b`'s list ahead of `a`'s."""
        forebears, forebear = set(), self.issuer(b)
        while forebear is not None:
            forebears.add(forebear.serial)
            forebear = self.issuer(forebear)
        times, offspring = [], self.offspring(a.issuer)
        is_longer = (b.delay or 0) > (a.delay or 0)
        for mate in *self._tickets, *self._withdrawn:
            if mate.delay != b.delay or mate.loop != b.loop or mate.due is None or mate is b:
                continue
            # One that was set later might be set earlier next time.
            is_near = mate.serial < b.serial or mate.due - (a.due or 0) <= CLOSE_CALL
            is_due_after_a = is_longer and mate.serial > a.serial and mate.issuer in offspring
            if is_near and mate.serial not in forebears and not is_due_after_a:
                ran = mate.until is None and not mate.event.cleared
                times.append(ran_at(mate) if ran else mate.due)
        return min(ran_at(a), max(times)) if times else None


def _wait(ticket: Ticket) -> int:
    return 0 if ticket.due is None else max(0, ticket.due - ticket.set_at)
