"""Choice points: the places at which a run could have gone another way.

Most are a `Pick`, where a source takes one of several options. But a source may have too many
options to try, such as any number of milliseconds at every reading of a clock, when all that
matters is how a later comparison comes out. It then reports each comparison as a `Condition`,
and has a `Solver` work out the values that would give the opposite outcome.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol, TypeAlias

import attrs

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterable, Sequence

    from .kinds import ChoiceKind
    from .schedule import ChoiceId, Plan


@attrs.define
class Pick:
    """A choice among options.

    The others are tried only if it `matters`. A source may learn that late, and can set it at
    any time until the run ends.
    """

    id: ChoiceId
    value: int
    options: range
    matters: bool = True

    @property
    def taken(self) -> Hashable:
        return self.id, self.options, self.value


class Condition(Protocol):
    @property
    def taken(self) -> Hashable:
        """The outcome in this run."""

    @property
    def opposite(self) -> Hashable | None:
        """The other outcome, or None if that is not worth trying."""

    @property
    def solver(self) -> Solver: ...


class Solver(Protocol):
    def solve(self, outcomes: Sequence[tuple[Condition, Hashable]]) -> Plan | None:
        """Values that give each condition its outcome, or None if there are none."""

    def kinds_to_sample(self) -> Iterable[ChoiceKind]:
        """The kind of each of this run's choices that a sampler could usefully vary."""


ChoicePoint: TypeAlias = Pick | Condition
