"""Follows a plan through one run, and notes every fork at which it could have gone another way."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import attrs

from ._schedule import Choice, Kind, Place, Plan
from ._symbolic import Bound, Shift

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


@attrs.frozen
class Pick:
    place: Place
    value: int


@attrs.frozen
class Fork:
    taken: Bound | Pick
    others: tuple[Bound | Pick, ...]
    shifts: int  # How many there were by then.


class Director:
    def __init__(self, plan: Plan, max_stall: int) -> None:
        self.max_stall = max_stall
        self.shifts = [Shift(0, None, None, 0, 0, 0)]
        self.forks: list[Fork] = []
        self.departures: list[Choice] = []
        self.uncontrolled = False  # A plain trio step did something, at a time of trio's choosing.

        # The forks from here on only decide which timers share a phase, when nothing could
        # come between them. There are exponentially many, and all give the same order.
        self.calm_from = 0
        self._disturbed = False
        self._rested = False

        self.plan = plan
        self._counts: Counter[Kind] = Counter()
        self._tightest: dict[tuple[int, int], int] = {}

    def next_place(self, kind: Kind) -> Place:
        self._counts[kind] += 1
        return kind, self._counts[kind]

    def stall(
        self, place: Place, after: Shift, most: int, stake: str, words: Callable[[int], str]
    ) -> Shift:
        value = self.plan.get(place, 0)
        if value:
            self.departures.append(Choice(place, value, most, stake, words(value)))
        most = max(most, value)
        if not most:
            return after
        shift = Shift(len(self.shifts), after, place, most, after.value + value, after.most + most)
        self.shifts.append(shift)
        return shift

    def pick(self, kinds: Sequence[str], words: Callable[[int], str]) -> int:
        """Choose among things that poll could do next."""
        if len(kinds) == 1:
            return 0
        place = self.next_place(Kind.PICK)
        value = self.plan.get(place, 0)
        if value >= len(kinds):
            value = 0
        if value:
            stake = ",".join(kinds)
            self.departures.append(Choice(place, value, len(kinds) - 1, stake, words(value)))
        others = tuple(Pick(place, other) for other in range(len(kinds)) if other != value)
        self._fork(Pick(place, value), others, calm=False)
        return value

    def compared(self, bound: Bound, *, calm: bool) -> None:
        pair = bound.left, bound.right
        if pair not in self._tightest or bound.most < self._tightest[pair]:
            self._tightest[pair] = bound.most
            self._fork(bound, (bound.negated(),), calm=calm)

    def require(self, bound: Bound) -> None:
        self._fork(bound, (), calm=False)

    def disturb(self) -> None:
        """Something has happened that a timer could come before or after."""
        self._disturbed = True
        if not self._rested:
            self.calm_from = len(self.forks)

    def rest(self) -> None:
        """The loop has slept, as it would have whatever the stalls."""
        self._rested = True

    def _fork(self, taken: Bound | Pick, others: tuple[Bound | Pick, ...], *, calm: bool) -> None:
        if self._disturbed:
            self.calm_from = len(self.forks)
        self._disturbed = self._rested = False
        self.forks.append(Fork(taken, others, len(self.shifts)))
        if not calm:
            self.calm_from = len(self.forks)
