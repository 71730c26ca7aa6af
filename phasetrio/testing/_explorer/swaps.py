"""Finds the lines whose order differs between a failing run and one that passes.

A schedule says which task was slow, but not what it was too slow for. The lag may even come
long before the lines at fault. Making one choice of a shrunk schedule a little smaller gives a
run that passes and is almost the same. So we trace both, and look for two accesses to the same
state that have changed places. That is evidence, and no proof that they caused the failure.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator

    from .._search.steps import Access, AccessLog, Occurrence

_MOST_SWAPS = 3
_MOST_IN_A_STEP = 8
_CONTEXT = 3  # Lines of history before and after a swap.


@attrs.frozen
class Swap:
    """In the failing run `first` came before `second`, and in a passing run it came after."""

    first: Occurrence
    second: Occurrence
    second_ran: bool  # If not, the failing run never reached it, and it is the passing run's.

    @property
    def those_that_ran(self) -> list[Occurrence]:
        return [self.first, self.second] if self.second_ran else [self.first]

    @property
    def lines(self) -> Hashable:
        return self.first.access.line, self.second.access.line


def find_swaps(failing: AccessLog, passing_runs: list[AccessLog], *, was_stuck: bool) -> list[Swap]:
    """The likeliest swap for each passing run, in the order of the failing run."""
    best: dict[Hashable, Swap] = {}
    for passing in passing_runs:
        # A stuck run leaves much undone, and that is the effect and not the cause.
        swaps = (each for each in _swaps(failing, passing) if each.second_ran or not was_stuck)
        if (swap := min(swaps, key=_rank, default=None)) is not None:
            best.setdefault(swap.lines, swap)
    likeliest = sorted(best.values(), key=_rank)[:_MOST_SWAPS]
    return sorted(likeliest, key=lambda swap: swap.first.position)


def _swaps(failing: AccessLog, passing: AccessLog) -> Iterator[Swap]:
    for earlier, later in passing.conflicts():
        first = failing.by_identity.get(later.identity)
        second = failing.by_identity.get(earlier.identity)
        if first is None:
            continue
        if second is None:
            yield Swap(first, earlier, second_ran=False)
        elif second.position > first.position and _is_same_item(first.access, second.access):
            yield Swap(first, second, second_ran=True)


def _is_same_item(one: Access, other: Access) -> bool:
    return one.state == other.state and one.overlaps(other)


def _rank(swap: Swap) -> tuple[object, ...]:
    """The earliest goes first, since later ones may follow from it.

    But two tasks that run the same line, such as one that appends to a log, usually do no harm.
    """
    first, second = swap.first, swap.second
    is_one_line = first.access.line == second.access.line
    return (
        is_one_line,
        first.step.pass_number,
        not swap.second_ran,
        second.position,
        first.position,
    )


def history_around(failing: AccessLog, swaps: list[Swap]) -> list[Occurrence]:
    """The failing run's accesses that bear on the swaps. There is one for each line that ran."""
    conflicts = list(failing.conflicts()) if swaps else []
    shown: list[Occurrence] = []
    for swap in swaps:
        shown += _same_state(failing, swap)
        shown += _other_state(conflicts, swap)
    shown.sort(key=lambda each: each.position)
    return list({(each.step, each.access.line): each for each in shown}.values())


def _same_state(failing: AccessLog, swap: Swap) -> Iterator[Occurrence]:
    lines: dict[Hashable, Occurrence] = {}
    for each in failing.by_state[swap.first.access.state]:
        if any(each.access.overlaps(end.access) for end in swap.those_that_ran):
            lines.setdefault((each.step, each.access.line), each)
    keys, history = list(lines), list(lines.values())
    for each in swap.those_that_ran:
        index = keys.index((each.step, each.access.line))
        yield from history[max(0, index - _CONTEXT) : index + _CONTEXT + 1]


def _other_state(
    conflicts: list[tuple[Occurrence, Occurrence]], swap: Swap
) -> Iterator[Occurrence]:
    """The swap may be only a symptom, and the fault in other state that the two tasks share.

    So for each of them we also show those accesses: all in the swapped step, and the nearest one
    on either side of it, such as a check that it then acted on.
    """
    pair = {swap.first.step.lineage, swap.second.step.lineage}
    shared = {
        each.position: each
        for both in conflicts
        if {both[0].step.lineage, both[1].step.lineage} == pair
        for each in both
    }
    for step in (each.step for each in swap.those_that_ran):
        own = [shared[n] for n in sorted(shared) if shared[n].step.lineage == step.lineage]
        yield from [each for each in own if each.step.pass_number < step.pass_number][-1:]
        yield from [each for each in own if each.step is step][:_MOST_IN_A_STEP]
        yield from [each for each in own if each.step.pass_number > step.pass_number][:1]
