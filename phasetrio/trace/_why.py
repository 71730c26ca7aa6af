"""Which rule put one event before another, or whether it was a race.

One `Step` compares two events. Its rule may rest on an earlier pair: two immediates
run in the order in which they were queued, but that is no more certain than the order
of the callbacks that queued them. So we follow the steps back, and the order is a race
if any of them is. Every step moves to earlier events, so the walk ends.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .._core import Phase
from ._events import JOBS, QUEUES, TICKS, Event, label, milliseconds

if TYPE_CHECKING:
    from collections.abc import Iterator

# A timer that is due sooner than this, in seconds, is within reach of an ordinary stall.
CLOSE_CALL = 0.005

Pair: TypeAlias = tuple[Event, Event]
Slot: TypeAlias = tuple[int, int]  # An iteration, and a phase's place in it.

_RANK = {phase: rank for rank, phase in enumerate(Phase)}
_DESCRIPTORS = ("watcher", "io")


@attrs.frozen
class Step:
    reason: str
    race: bool = False
    rests_on: Pair | None = None


def explain(events: list[Event], a: Event, b: Event) -> str:
    a, b = sorted([a, b], key=lambda event: event.index)
    if cleared := [event for event in (a, b) if event.cleared]:
        return " ".join(map(_clearing, cleared))
    steps = list(_Judge(events).walk(a, b))
    order = f"{label(a)} ran before {label(b)}"
    (x, y), last = steps[-1]
    if last.race and len(steps) == 1:
        return f"{order}, but it was a race: {last.reason}."
    if last.race:
        return f"{order}, but that follows a race between {label(x)} and {label(y)}: {last.reason}."
    reason = steps[0][1].reason
    if len(steps) > 1 and not _was_waiting(b, a):
        (x, y), step = steps[1]
        reason += f", and #{x.index} came before #{y.index} because {step.reason}"
    return f"{order} because {reason}."


def _clearing(event: Event) -> str:
    by = f" by {label(event.cleared_by)}" if event.cleared_by else ""
    return f"{label(event)} did not run: it was cleared{by} in the {event.phase.value} phase."


def _was_waiting(b: Event, a: Event) -> bool:
    """Whether `b` was in its queue when `a` started."""
    return not b._ticket.witnessed or b._ticket.issued < a.start


def _earliest_slot(event: Event) -> Slot:
    """Work queued for the running phase, or an earlier one, waits for the next iteration."""
    ticket = event._ticket
    in_time = ticket.phase is not Phase.MAIN and _RANK[ticket.phase] < _RANK[event.phase]
    return ticket.iteration + (not in_time), _RANK[event.phase]


def _deadline(timer: Event) -> float:
    return math.inf if timer._ticket.deadline is None else timer._ticket.deadline


def _outside_world(event: Event) -> str:
    return "its descriptor is ready" if event.kind in _DESCRIPTORS else "another thread is done"


class _Judge:
    def __init__(self, events: list[Event]) -> None:
        self._events = events
        self._dropped = events[0].index

    def walk(self, a: Event, b: Event) -> Iterator[tuple[Pair, Step]]:
        pair: Pair | None = a, b
        while pair is not None:
            step = self._compare(*pair)
            yield pair, step
            pair = step.rests_on

    def _issuer(self, event: Event) -> Event | None:
        index = event._ticket.issuer
        if index is None or index < self._dropped:
            return None
        return self._events[index - self._dropped]

    def _compare(self, a: Event, b: Event) -> Step:
        ancestor = b
        while not _was_waiting(ancestor, a) and (issuer := self._issuer(ancestor)):
            if issuer is a:
                return self._descent(a, ancestor, b)
            if issuer.index < a.index:
                break
            ancestor = issuer
        if a.loop != b.loop:
            return Step("they are in different loops, which keep no order between them", True)
        if a.kind == "main":
            return Step("the main script runs to its first checkpoint before anything else")
        if ancestor is not b:
            step = self._compare_timers(a, b) if a.delay and b.delay else None
            if step is not None and not step.race and step.rests_on is None:
                return step
            return Step(
                f"#{b.index} had to wait for {label(ancestor)}, which led to it",
                rests_on=(a, ancestor),
            )
        if not _was_waiting(b, a):
            return self._compare_with_task(a, b)
        if a.kind in JOBS:
            return self._compare_jobs(a, b) if b.kind in JOBS else self._compare_with_drain(a, b)
        if b.kind in JOBS:
            return Step(f"#{b.index} is the turn of a trio task, which no phase holds back", True)
        return self._compare_callbacks(a, b)

    def _descent(self, a: Event, child: Event, b: Event) -> Step:
        if a._ticket.origin is b._ticket.origin and a.kind == b.kind and a.cause is b.cause:
            return Step("they are runs of one handle, which never overlap")
        how = "" if child is b else f", by way of {label(child)}"
        return Step(f"#{a.index} scheduled it{how}, and nothing interrupts a running callback")

    def _compare_with_task(self, a: Event, b: Event) -> Step:
        if a.kind in JOBS and self._from_one_task(a, b):
            return Step(f"a task's jobs are flushed at its checkpoint, before it queued #{b.index}")
        return Step(
            f"#{b.index} was scheduled later, by a trio task or a thread, which no phase "
            "holds back",
            race=True,
        )

    def _from_one_task(self, a: Event, b: Event) -> bool:
        task = self._root(a)._ticket.task
        return task is not None and task == self._root(b)._ticket.task

    def _root(self, event: Event) -> Event:
        """The earliest job that led to this event without leaving the drain."""
        while (issuer := self._issuer(event)) is not None and issuer.kind in JOBS:
            event = issuer
        return event

    # Both were waiting

    def _resting(self, reason: str, a: Event, b: Event) -> Step:
        """A rule that holds if the two were queued when they were."""
        x, y = self._issuer(a), self._issuer(b)
        if x is not None and _was_waiting(b, x):
            return Step(reason, rests_on=(x, b))
        if x is not None and y is not None:
            if x is y:
                return Step(reason)
            return Step(reason, rests_on=(x, y) if x.index < y.index else (y, x))
        tickets = self._root(a)._ticket, self._root(b)._ticket
        unknown = any(each.task is None and each.issuer is None for each in tickets)
        by_tasks = [each.task for each in tickets if each.task is not None]
        in_main = x is not None and x.kind == "main"
        if unknown or not by_tasks or in_main or self._from_one_task(a, b):
            return Step(reason)
        who = "different trio tasks, which trio runs in any order"
        if len(by_tasks) == 1:
            who = "a callback and a trio task, which no phase holds back"
        return Step(f"{reason}, but they were queued by {who}", race=True)

    def _compare_jobs(self, a: Event, b: Event) -> Step:
        if not b._ticket.witnessed:
            return Step(f"#{b.index} was waiting for the drain to finish")
        if QUEUES[a.kind] == QUEUES[b.kind]:
            reason = f"it was queued first, and {QUEUES[a.kind]} run first in, first out"
        elif QUEUES[a.kind] == TICKS:
            reason = "the drain runs all ticks before any microtask"
        else:
            reason = "once microtasks have begun, they all run before the next tick"
        if self._issuer(a) and self._issuer(b):
            return Step(reason)  # Within one drain, nothing is left to chance.
        return self._resting(reason, a, b)

    def _compare_with_drain(self, a: Event, b: Event) -> Step:
        reason = f"{QUEUES[a.kind]} are drained before the loop runs its next callback"
        return self._resting(reason, self._root(a), b)

    def _compare_callbacks(self, a: Event, b: Event) -> Step:
        if a.phase is Phase.POLL:
            return self._compare_from_poll(a, b)
        if a.phase is b.phase is Phase.TIMERS:
            return self._compare_timers(a, b)
        if a.phase is Phase.TIMERS:
            return self._compare_from_timers(a, b)
        if a.phase is b.phase:
            reason = f"it was queued first, and the {a.phase.value} phase is first in, first out"
            return self._resting(reason, a, b)
        ran_in = a.iteration, _RANK[a.phase]
        certain = b.phase not in (Phase.TIMERS, Phase.POLL)
        if certain or (b._ticket.witnessed and ran_in < _earliest_slot(b)):
            return self._resting(self._phase_order(a, b), a, b)
        if b.phase is Phase.POLL:
            return Step(f"#{b.index} runs when {_outside_world(b)}, which could be sooner", True)
        to_go = _deadline(b) - a.time
        if to_go > CLOSE_CALL:
            return Step(f"the timer was not due for another {milliseconds(to_go)}")
        return Step(
            "the timer was not quite due when the loop passed the timers phase; "
            "after a short stall it would have been first",
            race=True,
        )

    def _phase_order(self, a: Event, b: Event) -> str:
        first, second = a.phase.value, b.phase.value
        if _RANK[a.phase] < _RANK[b.phase]:
            return f"the {first} phase comes before the {second} phase in each iteration"
        return (
            f"after the {a._ticket.phase.value} phase, where it was queued, the loop reaches "
            f"the {first} phase before it comes round to the {second} phase"
        )

    def _compare_from_timers(self, a: Event, b: Event) -> Step:
        if a._ticket.awaited_at_startup and a.iteration == 1:
            reason = (
                "the loop waits for a timer that is due within `startup` before it begins, "
                "and the timers phase comes first"
            )
            return self._resting(reason, a, b)
        if b.phase is Phase.POLL:
            return Step(f"#{b.index} runs when {_outside_world(b)}, which could be sooner", True)
        return Step(
            "the timer happened to be due when the loop reached the timers phase; had the loop "
            f"been quicker, the {b.phase.value} phase would have come first",
            race=True,
        )

    def _compare_from_poll(self, a: Event, b: Event) -> Step:
        if b.phase is Phase.POLL and a.iteration == b.iteration and b.kind in _DESCRIPTORS:
            reason = (
                "both descriptors were ready for the same poll, which serves them in the order "
                "that their watchers were made, but either could have been ready sooner"
            )
        else:
            reason = f"#{a.index} runs when {_outside_world(a)}, which could be later"
            if b.phase is Phase.TIMERS and (to_go := _deadline(b) - a.time) > 0:
                reason += f"; the timer had {milliseconds(to_go)} to go"
            elif b.iteration == a.iteration and b.phase is not Phase.POLL:
                reason += f"; it was in time for poll, which comes before {b.phase.value}"
        return Step(reason, race=True)

    def _compare_timers(self, a: Event, b: Event) -> Step:
        assert a.delay is not None
        assert b.delay is not None
        gap = _deadline(b) - _deadline(a)
        set_first = a._ticket.witnessed and a._ticket.serial < b._ticket.serial
        if a.delay == b.delay:
            reason = f"it was set first, and timers of {milliseconds(a.delay)} share one list"
            return self._resting(reason, a, b)
        if gap > CLOSE_CALL:
            return Step(f"it was due {milliseconds(gap)} earlier")
        if set_first and a.delay < b.delay and not self._has_list_mate(b):
            return self._resting("it was set first and with a shorter delay, so due first", a, b)
        if gap < -1e-9:
            return Step(
                f"#{b.index} was due {milliseconds(-gap)} earlier, but the loop was late, and "
                "one delay's list runs all its due timers before the next list",
                race=True,
            )
        return Step(
            f"their delays differ, and their deadlines were only {milliseconds(abs(gap))} apart, "
            "so a short stall could swap them",
            race=True,
        )

    def _has_list_mate(self, timer: Event) -> bool:
        """Whether an older timer could have carried this one's list to the front."""
        since = max(0, timer._ticket.since - self._dropped)
        return any(
            other.delay == timer.delay
            and other.loop == timer.loop
            and other._ticket.serial < timer._ticket.serial
            and other.index != timer._ticket.issuer
            for other in self._events[since : timer.index - self._dropped]
        )
