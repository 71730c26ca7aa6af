"""Makes the choices of one run, and notes each point at which it could have gone another way.

Every source of choices asks the run's `Chooser`. It answers from a plan, or from a sampler.
"""

from __future__ import annotations

import math
from collections import Counter
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .descriptions import Description, Moment, NetworkEvent
from .kinds import PATCH_TIME
from .points import ChoicePoint, Pick
from .schedule import Choice, ChoiceId, Plan, encode, explain

if TYPE_CHECKING:
    from collections.abc import Callable

    from .kinds import ChoiceKind
    from .sampling import Sampler
    from .steps import Step

# Says in the user's terms what taking a value did. It is called only if that is not the default.
Describe: TypeAlias = "Callable[[int], Description | str]"

# A run with more picks that matter is never searched to the end, and need not list the rest.
_MOST_PICKS = 20_000

MOST_NAMED = 3  # Of the things that we do not control.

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
    patch_time: bool = False
    patience: float = 5.0
    max_iterations: float | None = None

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.max_stall < math.inf:
            raise ValueError(f"max_stall must be finite and not negative, not {self.max_stall!r}")
        check_count("max_lag", self.max_lag, 0)

    def describe(self) -> str:
        """The bounds within which a search that ended has tried everything."""
        stall = f"max_stall={self.max_stall:g} ({self.max_stall * 1000:g} ms)"
        return f"max_lag={self.max_lag} and {stall}"


class Chooser:
    """Makes each choice as `plan` says, or at random if it has a sampler.

    With both a sampler and `planned`, the plan makes that many choices and the sampler makes the
    rest. A `stored` plan came from a schedule string, and is followed even beyond `limits`.

    Describing choices and listing choice points are both slow. A run that `is_quick` does neither,
    since it will not be shown or searched from. A run that is sampled throughout is always quick.

    Attributes:
        points: Each choice point so far.
        choices: Those at which the run did not take the default.
        uncontrolled: Things that took part and that we do not control.
        untried: Why a source did not offer every choice that could matter, if so.
        unlisted: How many choices of each kind were left out of `points`.
        has_too_many_paths: Whether there were more alternatives than `points` lists.
        steps: For `execute_traced`. If it is a list, the run is traced into it.
        deadlocked: If the run was found to be stuck, where each task was.
        network_events: What a simulated network did, unless the run `is_quick`.
        now: Tells where the run has got to. The scheduler sets it.
    """

    def __init__(
        self,
        limits: Limits,
        plan: Plan,
        sampler: Sampler | None = None,
        *,
        planned: int = 0,
        stored: bool = False,
        is_quick: bool = False,
    ) -> None:
        self.limits = limits
        self.plan = plan
        self.stored = stored
        self.is_sampled = sampler is not None and not planned
        self.sampler = sampler if self.is_sampled else None
        self.is_quick = is_quick or self.is_sampled
        self.steps: list[Step] | None = None
        self.deadlocked: list[Moment] = []
        self.network_events: list[NetworkEvent] = []
        self.now: Callable[[], Moment] = Moment
        self.points: list[ChoicePoint] = []
        self.choices: dict[ChoiceId, Choice] = {}
        self.uncontrolled: list[str] = []
        self.untried: str | None = None
        self.unlisted: Counter[ChoiceKind] = Counter()
        self.has_too_many_paths = False
        self._picks_that_matter = 0
        self._planned = planned
        self._sampler_after_plan = sampler
        self._counts: Counter[tuple[ChoiceKind, int]] = Counter()

    @property
    def schedule(self) -> str:
        return encode(self.choices.values())

    @property
    def changes(self) -> list[Choice]:
        """The choices that led to this run's order. `patch_time` is the user's own setting."""
        return [each for each in self.choices.values() if each.id[0] is not PATCH_TIME]

    @property
    def explanation(self) -> str:
        return explain(self.changes)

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
        if to not in self.uncontrolled and len(self.uncontrolled) < MOST_NAMED:
            self.uncontrolled.append(to)

    def leave_untried(self, why: str) -> None:
        self.untried = self.untried or why

    def leave_to_sampling(self, kind: ChoiceKind) -> None:
        """The run met a choice that the systematic search is not told of."""
        self.unlisted[kind] += 1
        self.has_too_many_paths = True

    def choose(
        self,
        choice_id: ChoiceId,
        options: int | range,
        describe: Describe,
        *,
        sampled: int | None = None,
        checksum_input: object = "",
        matters: bool = True,
    ) -> Pick:
        """Take one of `options`, or of that many. The first must be 0, which is the default.

        Pass `sampled` if the sampler has been asked already.
        """
        kind = choice_id[0]
        if isinstance(options, int):
            options = range(options)
        count = len(options)
        if self.sampler is None:
            value = self.plan.get(choice_id, 0)
        elif count == 1 or (self._planned and kind.seldom_matters):
            value = 0
        else:
            index = self.sampler.value(kind, count) if sampled is None else sampled
            value = options[index] if index and self.sampler.keeps(kind) else 0
        pick = Pick(choice_id, value if value in options else 0, options, matters)
        self.add_pick(pick)
        if pick.value:
            checksum_input = checksum_input or f"{kind.name}{count}"
            self.record(choice_id, pick.value, options[-1], checksum_input, describe)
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
        if self.is_quick:
            return
        if self._picks_that_matter < _MOST_PICKS:
            self._picks_that_matter += pick.matters
            self.points.append(pick)
            if len(self.points) == self._planned:
                self.sampler = self._sampler_after_plan
        elif pick.matters:
            self.leave_to_sampling(pick.id[0])

    def record(
        self,
        choice_id: ChoiceId,
        value: int,
        greatest: int,
        checksum_input: object,
        describe: Describe,
    ) -> None:
        """Put a choice into the schedule. `choose` does this itself."""
        description = moment = None
        if not self.is_quick:
            words, moment = describe(value), self.now()
            description = Description(words) if isinstance(words, str) else words
        choice = Choice(choice_id, value, greatest, checksum_input, description, moment)
        self.choices[choice_id] = choice
        if len(self.choices) > _MOST_CHOICES:
            self.sampler = None
