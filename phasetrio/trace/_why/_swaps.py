"""Looks for a timing under which the model runs `b` before `a`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._history import CLOSE_CALL
from ._model_program import Program
from ._model_trio import Timing, TrioModel

if TYPE_CHECKING:
    from collections.abc import Iterator

    from .._records import QueueRecord
    from ._history import History

USUAL_STALL = 2000  # What the explorer tries by default.

_RANDOM_TRIES = 10  # For each kind of timing,
_SMALL = 1000  # in a program with fewer events than this.
_BUDGET = 30_000  # About how many events the model runs, over all timings.


def find_swap(
    history: History, a: QueueRecord, b: QueueRecord, origin: QueueRecord
) -> Timing | None:
    """`origin` is the earliest event whose timing is thought to matter."""
    program = Program.around(history, a, b, origin)
    if program is None:
        return None
    spent = 0
    for timing in _timings(program):
        model = TrioModel(program, timing)
        if model.swaps(_BUDGET - spent):
            return timing
        spent += model.work
        if spent > _BUDGET:
            break
    return None


def _timings(program: Program) -> Iterator[Timing]:
    """The likeliest in real life come first."""
    seeds = range(1 + _RANDOM_TRIES * (len(program.events) < _SMALL))
    lags = range(3 if program.has_steps else 1)
    for lag in lags:
        yield Timing(0, lag, 0)
        yield from (Timing(USUAL_STALL, lag, seed) for seed in seeds)
    yield from (Timing(CLOSE_CALL, 0, seed) for seed in seeds)
    # A swap that takes long stalls, lag and luck as well is too rare for `explore` to confirm.
    if not program.is_task_against_loop:
        yield from (Timing(CLOSE_CALL, lag, 0) for lag in lags[1:])
