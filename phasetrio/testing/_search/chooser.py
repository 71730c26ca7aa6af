"""Follows a plan through one run, and notes every point at which it could have gone another way."""

from __future__ import annotations

import math
from collections import Counter
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeAlias

import attrs

from ..._core import MILLISECOND, Delay, to_duration, to_seconds
from .._runtime.outside import PATIENCE
from .._sources.loop.symbolic import Bound, Shift
from .schedule import Choice, ChoiceId, Kind, Plan

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .sampling import Sampler

Describe: TypeAlias = "Callable[[int], str]"

# A run with more choices than this is never searched to the end, and need not list the rest.
_MOST_FORKS = 20_000

# With more, a schedule might be too long to replay.
_MOST_DEPARTURES = 40_000

_SELDOM_MATTER = frozenset({Kind.SLOT, Kind.LATE, Kind.CANCEL_AT_ENTRY})


def check_count(name: str, count: object, least: int) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


def finite_seconds(name: str, delay: Delay) -> float:
    seconds = to_seconds(delay)
    if not 0 <= seconds < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {delay!r}")
    return seconds


@attrs.frozen(kw_only=True)
class Limits:
    """How far a run may depart from the default, and when it is given up."""

    max_stall: float = attrs.field(default=0, converter=to_seconds)
    max_lag: int = 0
    patience: float = attrs.field(default=PATIENCE, converter=to_seconds)
    max_iterations: float | None = None

    def __attrs_post_init__(self) -> None:
        finite_seconds("max_stall", self.max_stall)
        check_count("max_lag", self.max_lag, 0)


@attrs.define
class Pick:
    """A choice among options. The others are tried only if it turns out that it `matters`."""

    place: ChoiceId
    value: int
    options: range
    matters: bool = True

    @property
    def taken(self) -> tuple[ChoiceId, range, int]:
        return self.place, self.options, self.value


@attrs.frozen
class Comparison:
    """The loop compared two times, and stalls might have given the other answer."""

    taken: Bound
    reversible: bool
    shifts: int  # How many there were by then.


ChoicePoint: TypeAlias = Pick | Comparison


class Chooser:
    """Makes each choice as `plan` says, or at random if it has a sampler.

    A `stored` plan is followed even where it goes beyond `limits`. With `planned`, the plan
    makes that many choices, and the sampler only those later ones that are sure to matter.
    """

    def __init__(
        self,
        limits: Limits,
        plan: Plan,
        sampler: Sampler | None = None,
        *,
        planned: int = 0,
        stored: bool = False,
    ) -> None:
        self.limits = limits
        self.plan = plan
        self.stored = stored
        # Describe take time, and a sampled run is run again from its plan before it is shown.
        self.is_sampled = sampler is not None and not planned
        self.sampler = sampler if self.is_sampled else None
        self._planned = planned
        self._next_sampler = sampler
        self.points: list[ChoicePoint] = []
        self.departures: dict[ChoiceId, Choice] = {}
        self.uncontrolled: str | None = None  # The first such thing that took part.
        self.wakes_late = True  # Whether the clock may, even with no other deadline to expire.
        self.has_countless_ways = False  # More than `points` lists.
        self._counts: Counter[tuple[Kind, int]] = Counter()

        # The loop's stalls, in whole milliseconds.
        stall = limits.max_stall
        self.max_stall = int(to_duration(stall)) // MILLISECOND if stall else 0
        self.shifts = [Shift(0, None, None, 0, 0, 0)]
        self.stalled = 0
        self._tightest: dict[tuple[int, int], int] = {}

        # The comparisons from here on only decide which timers share a phase, when nothing could
        # come between them. There are exponentially many, and all give the same order.
        self.calm_from = 0
        self._disturbed = False
        self._rested = False

    def next_id(self, kind: Kind, *, in_script: bool = True) -> ChoiceId:
        subject = 0 if in_script else -1
        self._counts[kind, subject] += 1
        return kind, subject, self._counts[kind, subject]

    def demanded(self, place: ChoiceId) -> int:
        return self.plan.get(place, 0) if self.stored else 0

    def following(self, plan: Plan) -> Chooser:
        """A chooser for another run."""
        return Chooser(self.limits, plan, stored=self.stored)

    def lose_control(self, to: str) -> None:
        self.uncontrolled = self.uncontrolled or to

    def choose(
        self,
        place: ChoiceId,
        count: int,
        words: Describe,
        *,
        wish: int | None = None,
        checksum_input: str = "",
    ) -> Pick:
        """Take one of `count` options. `wish` is the sampler's, if it has been asked already."""
        kind = place[0]
        if self.sampler is None:
            wish = self.plan.get(place, 0)
        elif count == 1 or (self._planned and kind in _SELDOM_MATTER):
            wish = 0
        elif wish is None:
            wish = self.sampler.value(kind, count)
        pick = Pick(place, wish if wish < count else 0, range(count))
        self.note(pick)
        if pick.value:
            self.depart(place, pick.value, count - 1, checksum_input or f"{kind}{count}", words)
        return pick

    def choose_some(self, first: ChoiceId, count: int, words: Describe) -> list[int]:
        """Any of the numbers below `count` but 0, each of which has a place after `first`."""
        kind, subject, base = first
        if self.sampler is not None:
            chosen = self.sampler.cuts(count)
        else:
            named = (n - base for k, s, n in self.plan if k is kind and s == subject)
            chosen = sorted(number for number in named if 0 < number < count)
        self.has_countless_ways |= count > 1
        for number in chosen:
            self.depart((kind, subject, base + number), 1, 1, kind, lambda _, n=number: words(n))  # type: ignore[misc]
        return chosen

    def note(self, pick: Pick) -> None:
        if self.is_sampled:
            return  # The search learns nothing from such a run.
        if len(self.points) < _MOST_FORKS:
            self.points.append(pick)
            if len(self.points) == self._planned:
                self.sampler = self._next_sampler
        else:
            self.has_countless_ways = True

    def depart(
        self, place: ChoiceId, value: int, most: int, checksum_input: str, words: Describe
    ) -> None:
        said = "" if self.is_sampled else words(value)
        self.departures[place] = Choice(place, value, most, checksum_input, said)
        if len(self.departures) > _MOST_DEPARTURES:
            self.sampler = None

    # The loop's choices

    def stall(
        self, place: ChoiceId, after: Shift, most: int, checksum_input: str, words: Describe
    ) -> Shift:
        value = self.demanded(place) or min(most, self.plan.get(place, 0))
        if self.sampler is not None and self.is_sampled and most:
            value = self.sampler.value(place[0], most + 1)
        if value:
            self.stalled += value
            self.depart(place, value, most, checksum_input, words)
        most = max(most, value)
        if not most:
            return after
        shift = Shift(len(self.shifts), after, place, most, after.value + value, after.most + most)
        self.shifts.append(shift)
        return shift

    def pick(self, kinds: Sequence[str], words: Describe, *, in_script: bool) -> int:
        """Choose among things that poll could do next."""
        if len(kinds) == 1:
            return 0
        place = self.next_id(Kind.PICK, in_script=in_script)
        pick = self.choose(place, len(kinds), words, checksum_input=",".join(kinds))
        self._disturbed = self._rested = False
        self.calm_from = len(self.points)
        return pick.value

    def compared(self, bound: Bound, *, calm: bool) -> None:
        pair = bound.left, bound.right
        if pair not in self._tightest or bound.most < self._tightest[pair]:
            self._tightest[pair] = bound.most
            self._point(Comparison(bound, True, len(self.shifts)), calm=calm)

    def require(self, bound: Bound) -> None:
        self._point(Comparison(bound, False, len(self.shifts)), calm=False)

    def disturb(self) -> None:
        """Something has happened that a timer could come before or after."""
        self._disturbed = True
        if not self._rested:
            self.calm_from = len(self.points)

    def rest(self) -> None:
        """The loop has slept, as it would have whatever the stalls."""
        self._rested = True

    def _point(self, comparison: Comparison, *, calm: bool) -> None:
        if self._disturbed:
            self.calm_from = len(self.points)
        self._disturbed = self._rested = False
        self.points.append(comparison)
        if not calm:
            self.calm_from = len(self.points)


CHOOSER: ContextVar[Chooser | None] = ContextVar("phasetrio chooser", default=None)
