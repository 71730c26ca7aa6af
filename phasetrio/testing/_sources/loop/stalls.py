"""The stalls of one loop in one run, and the comparisons of times that they could turn.

Many comparisons cannot change the order. With 50 timers and nothing else, a stall only decides
which of them share a timers phase. That gives exponentially many paths, all with the same
order. Such a comparison is *order-independent*, and is not tried the other way. But that holds
only to the end of the run: if anything happens later that could come between two timers, every
comparison before it counts again.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs

from ...._core import MILLISECOND, to_duration
from ..._search.kinds import PICK, WAIT, ChoiceKind
from .symbolic import Bound, Shift, solve

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from ..._search.chooser import Chooser, Describe
    from ..._search.schedule import ChoiceId, Plan


@attrs.frozen
class Comparison:
    """The loop compared two times, and stalls might have given the other answer."""

    taken: Bound
    reversible: bool
    solver: Stalls
    index: int  # Among this loop's comparisons.
    shifts: int  # How many there were by then.

    @property
    def opposite(self) -> Bound | None:
        matters = self.reversible and self.index < self.solver.independent_from
        return self.taken.negated() if matters else None


class Stalls:
    """All in whole milliseconds. `on_stall` is told of each.

    Attributes:
        independent_from: The comparisons from this one on are order-independent.
    """

    def __init__(self, chooser: Chooser, on_stall: Callable[[int], None]) -> None:
        self.chooser = chooser
        seconds = chooser.limits.max_stall
        self.max_stall = int(to_duration(seconds)) // MILLISECOND if seconds else 0
        self.shifts = [Shift(0, None, None, 0, 0, 0)]
        self.independent_from = 0
        self._on_stall = on_stall
        self._comparisons = 0
        self._tightest: dict[tuple[int, int], int] = {}
        self._is_dependent = self._was_idle = False  # Since the last comparison.

    def next_id(self, kind: ChoiceKind, *, in_script: bool) -> ChoiceId:
        """A choice that only a fixture brings about is counted apart: see `script_view`."""
        return self.chooser.next_id(kind, 0 if in_script else -1)

    def stall(
        self,
        choice_id: ChoiceId,
        after: Shift,
        most: int,
        about: Callable[[], object],
        describe: Describe,
    ) -> Shift:
        """`about` gives the checksum's input, and is called only if there is a stall."""
        chooser = self.chooser
        value = chooser.stored_value(choice_id) or min(most, chooser.plan.get(choice_id, 0))
        if chooser.sampler is not None and chooser.is_sampled and most:
            kind = choice_id[0]
            value = chooser.sampler.value(kind, most + 1) if chooser.sampler.keeps(kind) else 0
        if value:
            self._on_stall(value)
            chooser.record(choice_id, value, most, about(), describe)
        most = max(most, value)
        if not most:
            return after
        shift = after.followed_by(len(self.shifts), choice_id, most, value)
        self.shifts.append(shift)
        return shift

    def pick(self, count: int, kinds: object, describe: Describe, *, in_script: bool) -> int:
        """Choose among things that poll could do next."""
        if count == 1:
            return 0
        choice_id = self.next_id(PICK, in_script=in_script)
        pick = self.chooser.choose(choice_id, count, describe, checksum_input=kinds)
        self._is_dependent = self._was_idle = False
        self.independent_from = self._comparisons
        return pick.value

    def compared(self, bound: Bound, *, order_independent: bool) -> None:
        pair = bound.left, bound.right
        if pair not in self._tightest or bound.most < self._tightest[pair]:
            self._tightest[pair] = bound.most
            self._add(bound, reversible=True, order_independent=order_independent)

    def require(self, bound: Bound) -> None:
        self._add(bound, reversible=False, order_independent=False)

    def mark_dependent(self) -> None:
        """Something has happened that a timer could come before or after."""
        self._is_dependent = True
        if not self._was_idle:
            self.independent_from = self._comparisons

    def went_idle(self) -> None:
        """The loop has slept, as it would have whatever the stalls."""
        self._was_idle = True

    def _add(self, bound: Bound, *, reversible: bool, order_independent: bool) -> None:
        if self._is_dependent:
            self.independent_from = self._comparisons
        self._is_dependent = self._was_idle = False
        comparison = Comparison(bound, reversible, self, self._comparisons, len(self.shifts))
        self.chooser.points.append(comparison)
        self._comparisons += 1
        if not order_independent:
            self.independent_from = self._comparisons

    # For the search

    def solve(self, outcomes: Sequence[tuple[Any, Any]]) -> Plan | None:
        last, _ = outcomes[-1]
        return solve(self.shifts[: last.shifts], [bound for _, bound in outcomes])

    def kinds_to_sample(self) -> Iterator[ChoiceKind]:
        for shift in self.shifts if self.independent_from else ():
            # Only the solver knows how long poll may sleep.
            if shift.id is not None and shift.id[0] is not WAIT:
                yield shift.id[0]
