"""What the search knows of a run that has ended. It does not know how one is made."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, TypeAlias

import attrs

from .kinds import LAG
from .points import Pick

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from .chooser import Chooser
    from .schedule import Plan
    from .steps import Step


@attrs.frozen(eq=False, kw_only=True)
class Run:
    """One execution of a program or a test.

    Attributes:
        labels: What the program recorded.
        fault: Equal for two runs that failed in the same way, and None for one that passed.
        was_stuck: Whether it was ended as a deadlock or a runaway.
        seconds: How long it really took.
    """

    chooser: Chooser
    labels: tuple[Hashable, ...]
    error: BaseException | None
    fault: Hashable
    was_stuck: bool
    seconds: float

    @property
    def plan(self) -> Plan:
        """A plan that makes the same choices."""
        return {each.id: each.value for each in self.chooser.choices.values()}

    @property
    def has_lag(self) -> bool:
        return any(kind is LAG for kind, _, _ in self.chooser.choices)

    @property
    def size(self) -> tuple[bool, int, int, int]:
        """Of two runs that show the same thing, we report the smaller.

        Lag counts most, since a failure without it can happen with no real I/O.
        """
        choices = self.chooser.choices.values()
        versions = sum(each.id[0].version for each in choices)
        return self.has_lag, len(choices), sum(each.value for each in choices), versions

    @property
    def result(self) -> tuple[object, ...]:
        """What a replay must give again."""
        return self.labels, self.fault, self.chooser.schedule

    @property
    def picks(self) -> list[Hashable]:
        return [point.taken for point in self.chooser.points if isinstance(point, Pick)]


Execute: TypeAlias = "Callable[[Chooser], Run]"


def execute_traced(execute: Execute, chooser: Chooser) -> tuple[Run, list[Step]]:
    """Make a run, and record what each of its steps reads and changes.

    A thread has one tracer, and coverage.py or a debugger may be it. They match calls with
    returns, so we have to set them aside and put them back within one frame.
    """
    steps: list[Step] = []
    chooser.steps, outer = steps, sys.gettrace()
    sys.settrace(None)
    try:
        return execute(chooser), steps
    finally:
        sys.settrace(outer)
        chooser.steps = None
