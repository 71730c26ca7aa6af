"""Makes the choices of one run, and notes each point at which it could have gone another way.

Every source of choices asks the run's `Chooser`. It answers from a plan, or from a sampler.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .points import ChoicePoint, Pick
from .schedule import Choice, ChoiceId, Plan, encode, explain

if TYPE_CHECKING:
    from collections.abc import Callable

    from .kinds import ChoiceKind
    from .sampling import Sampler

# Says in the user's terms what taking a value did. It is called only if that is not the default.
Describe: TypeAlias = "Callable[[int], str]"

# A run with more picks than this is never searched to the end, and need not list the rest.
_MOST_PICKS = 20_000

# With more, a schedule might be too long to replay.
_MOST_CHOICES = 40_000


def check_count(name: str, count: object, least: int) -> None:
    if not isinstance(count, int) or isinstance(count, bool) or count < least:
        raise ValueError(f"{name} must be a whole number from {least} up, not {count!r}")


@attrs.frozen(kw_only=True)
class Limits:
    """How far a run may differ from the default, and when it is given up. Times are seconds."""

    max_stall: float = 0
    max_lag: int = 0
    patience: float = 5.0
    max_iterations: float | None = None

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.max_stall < math.inf:
            raise ValueError(f"max_stall must be finite and not negative, not {self.max_stall!r}")
        check_count("max_lag", self.max_lag, 0)


class Chooser:
    """Makes each choice as `plan` says, or at random if it has a sampler.

    With both a sampler and `planned`, the plan makes that many choices and the sampler makes the
    rest. A `stored` plan came from a schedule string, and is followed even beyond `limits`.

    Attributes:
        points: Each choice point so far. It is left empty if the whole run is sampled.
        choices: Those at which the run did not take the default.
        uncontrolled: The first thing that took part and that we do not control, if any.
        has_too_many_paths: Whether there were more alternatives than `points` lists.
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
        self.is_sampled = sampler is not None and not planned
        self.sampler = sampler if self.is_sampled else None
        self.points: list[ChoicePoint] = []
        self.choices: dict[ChoiceId, Choice] = {}
        self.uncontrolled: str | None = None
        self.has_too_many_paths = False
        self._planned = planned
        self._sampler_after_plan = sampler
        self._counts: Counter[tuple[ChoiceKind, int]] = Counter()

    @property
    def schedule(self) -> str:
        return encode(self.choices.values())

    @property
    def explanation(self) -> str:
        return explain(self.choices.values())

    def following(self, plan: Plan) -> Chooser:
        """A chooser for another run."""
        return Chooser(self.limits, plan, stored=self.stored)

    def next_id(self, kind: ChoiceKind, subject: int = 0) -> ChoiceId:
        self._counts[kind, subject] = count = self._counts[kind, subject] + 1
        return kind, subject, count

    def stored_value(self, choice_id: ChoiceId) -> int:
        """What a stored schedule says. A source must allow it, since a replay has no limits."""
        return self.plan.get(choice_id, 0) if self.stored else 0

    def lose_control(self, to: str) -> None:
        self.uncontrolled = self.uncontrolled or to

    def choose(
        self,
        choice_id: ChoiceId,
        count: int,
        describe: Describe,
        *,
        sampled: int | None = None,
        checksum_input: str = "",
    ) -> Pick:
        """Take one of `count` options. Pass `sampled` if the sampler has been asked already."""
        kind = choice_id[0]
        if self.sampler is None:
            value = self.plan.get(choice_id, 0)
        elif count == 1 or (self._planned and kind.seldom_matters):
            value = 0
        else:
            value = self.sampler.value(kind, count) if sampled is None else sampled
        pick = Pick(choice_id, value if value < count else 0, range(count))
        self.add_pick(pick)
        if pick.value:
            checksum_input = checksum_input or f"{kind.name}{count}"
            self.record(choice_id, pick.value, count - 1, checksum_input, describe)
        return pick

    def choose_some(self, first: ChoiceId, count: int, describe: Describe) -> list[int]:
        """Any of the numbers from 1 to below `count`. Each has an id that far after `first`."""
        kind, subject, base = first
        if self.sampler is not None:
            chosen = self.sampler.cuts(kind, count)
        else:
            named = (n - base for k, s, n in self.plan if k is kind and s == subject)
            chosen = sorted(number for number in named if 0 < number < count)
        self.has_too_many_paths |= count > 1
        for number in chosen:
            choice_id = kind, subject, base + number
            self.record(choice_id, 1, 1, kind.name, lambda _, n=number: describe(n))  # type: ignore[misc]
        return chosen

    def add_pick(self, pick: Pick) -> None:
        """Tell the search of a choice. `choose` does this itself."""
        if self.is_sampled:
            return  # The search learns nothing from such a run.
        if len(self.points) < _MOST_PICKS:
            self.points.append(pick)
            if len(self.points) == self._planned:
                self.sampler = self._sampler_after_plan
        else:
            self.has_too_many_paths = True

    def record(
        self,
        choice_id: ChoiceId,
        value: int,
        greatest: int,
        checksum_input: str,
        describe: Describe,
    ) -> None:
        """Put a choice into the schedule. `choose` does this itself."""
        # Describing is slow, and a sampled run is run again from its plan before it is shown.
        description = "" if self.is_sampled else describe(value)
        self.choices[choice_id] = Choice(choice_id, value, greatest, checksum_input, description)
        if len(self.choices) > _MOST_CHOICES:
            self.sampler = None
