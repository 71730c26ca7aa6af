"""Time that remembers how it was compared, so that the explorer tries only stalls that matter.

Each stall is an unknown. A clock reading is a fixed part plus the *shift* that stalls
have added up to by then, in whole milliseconds. When the loop compares two times, the
answer puts a bound on the difference of two shifts. A run's bounds describe all the
stalls that would lead the loop the same way; negate one, solve, and the loop goes
another. This is concolic testing, with Bellman-Ford for a solver.

For example, a 1 ms timer is set at shift 0, and the first timers phase reads the clock at
shift 1. With no stall the timer is not due, which gives ``shifts[1] - shifts[0] <= 0``. The
negation is solved by a stall of 1 ms before that phase, and the timer then beats an immediate.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any

import attrs

from ...._core import MILLISECOND

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from ..._search.schedule import ChoiceId


@attrs.frozen(eq=False)
class Shift:
    """The total of the stalls behind one clock reading: its parent's, and one more."""

    number: int
    parent: Shift | None
    id: ChoiceId | None
    longest_stall: int
    value: int  # In this run.
    most: int  # In any run.
    depth: int = 0
    # An ancestor, which lets a walk up the tree take logarithmic time. See Myers, "An
    # applicative random-access stack", 1983.
    jump: Shift | None = None

    def followed_by(self, number: int, stall_id: ChoiceId, longest: int, value: int) -> Shift:
        near = self.jump or self
        far = near.jump or near
        jump = far if self.depth - near.depth == near.depth - far.depth else self
        totals = self.value + value, self.most + longest
        return Shift(number, self, stall_id, longest, *totals, self.depth + 1, jump)

    def lead_over(self, other: Shift) -> int:
        """The most by which this can exceed `other`: all stalls since their common ancestor."""
        ours: Any = self
        theirs: Any = other
        while ours is not theirs:
            if ours.depth < theirs.depth:
                ours, theirs = theirs, ours
            if ours.depth > theirs.depth:
                ours = ours.jump if ours.jump.depth >= theirs.depth else ours.parent
            elif ours.jump is theirs.jump:
                ours, theirs = ours.parent, theirs.parent
            else:
                ours, theirs = ours.jump, theirs.jump
        return self.most - int(ours.most)


@attrs.frozen
class Bound:
    """``shifts[left] - shifts[right] <= most``."""

    left: int
    right: int
    most: int

    def negated(self) -> Bound:
        return Bound(self.right, self.left, -self.most - 1)


class Instant(int):
    """A time in nanoseconds, which tells `on_compare` of comparisons that a stall could flip.

    Beware that ``<`` and the like have this side effect. The alternative was a call to the
    explorer beside every comparison in the loop's timer queue, the heap's included. That would
    slow every program, and one that was forgotten would make `exhaustive` wrong.
    """

    shift: Shift
    on_compare: Callable[[Bound], None]

    @classmethod
    def of(cls, nanos: int, shift: Shift, on_compare: Callable[[Bound], None]) -> Instant:
        instant = cls(nanos)
        instant.shift = shift
        instant.on_compare = on_compare
        return instant

    def slack_before(self, other: Instant, margin: int = 0) -> int:
        """How far our shift may exceed `other`'s, with us still `margin` or more before it."""
        gap = int(other) - int(self) - margin
        return gap // MILLISECOND + self.shift.value - other.shift.value

    def is_always_before(self, other: Instant, margin: int) -> bool:
        slack = self.slack_before(other, margin)
        return self.shift.most <= slack or self.shift.lead_over(other.shift) <= slack

    def _precedes(self, other: Any, margin: int) -> bool:
        if not isinstance(other, Instant):
            return bool(int(self) + margin <= other)
        bound = Bound(self.shift.number, other.shift.number, self.slack_before(other, margin))
        if int(self) + margin <= int(other):
            if not self.is_always_before(other, margin):
                self.on_compare(bound)
            return True
        if not other.is_always_before(self, 1 - margin):
            self.on_compare(bound.negated())
        return False

    def __add__(self, duration: Any) -> Any:
        total = int(self) + duration
        return Instant.of(total, self.shift, self.on_compare) if isinstance(total, int) else total

    def __le__(self, other: Any) -> bool:
        return self._precedes(other, 0)

    def __lt__(self, other: Any) -> bool:
        return self._precedes(other, 1)

    def __ge__(self, other: Any) -> bool:
        return not self._precedes(other, 1)

    def __gt__(self, other: Any) -> bool:
        return not self._precedes(other, 0)

    def __eq__(self, other: Any) -> bool:
        return self._precedes(other, 0) and not self._precedes(other, 1)

    __hash__ = int.__hash__


def solve(shifts: Sequence[Shift], bounds: Iterable[Bound]) -> dict[ChoiceId, int] | None:
    """The least stalls that meet all the bounds, or None if none do."""
    pushes: list[list[tuple[int, int]]] = [[] for _ in shifts]
    for shift in shifts:
        if shift.parent is not None:
            pushes[shift.number].append((shift.parent.number, shift.longest_stall))
            pushes[shift.parent.number].append((shift.number, 0))
    for bound in bounds:
        pushes[bound.left].append((bound.right, bound.most))

    values, hops = [0] * len(shifts), [0] * len(shifts)
    raised = deque(range(len(shifts)))
    while raised:
        left = raised.popleft()
        for right, most in pushes[left]:
            if values[right] < values[left] - most:
                values[right] = values[left] - most
                hops[right] = hops[left] + 1
                if values[right] > shifts[right].most or hops[right] > len(shifts):
                    return None
                raised.append(right)
    return {
        shift.id: stall
        for shift in shifts
        if shift.parent and shift.id
        if (stall := values[shift.number] - values[shift.parent.number])
    }
