"""Notices a loop that will never come to rest, and names what keeps it going."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, final

from ..._core import LoopState, Observer, Work, describe, kind_of, loop_of

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

_JOB_KINDS = frozenset({"tick", "microtask", "then", "promise", "await", "task"})
_SAMPLE = 60


@final
class StuckError(AssertionError):
    """The program is deadlocked, or keeps running without getting to its end."""


def bullets(lines: Iterable[object]) -> str:
    return "".join(f"\n  - {line}" for line in lines)


class RunawayDetector(Observer):
    """Past a limit, samples the next few callbacks and reports the commonest.

    `max_jobs` counts ticks and microtasks in a row, with no other callback between them.
    """

    def __init__(
        self, max_iterations: float, max_jobs: float, on_runaway: Callable[[str], object]
    ) -> None:
        self._max_jobs = max_jobs
        self.max_iterations = max_iterations
        self._on_runaway = on_runaway
        self._baselines: dict[LoopState, int] = {}
        self._jobs = 0
        self._sample: list[str] = []

    def restart_count(self) -> None:
        self._baselines.clear()

    def started(self, work: Work) -> None:
        if kind_of(work) in _JOB_KINDS:
            self._jobs += 1
            if self._jobs > self._max_jobs:
                self._suspect(work, f"{self._max_jobs:,} ticks and microtasks ran in a row")
            return
        self._jobs = 0
        loop = loop_of(work)
        baseline = self._baselines.setdefault(loop, loop.iteration)
        if (iterations := loop.iteration - baseline) >= self.max_iterations:
            self._suspect(work, f"the loop ran {iterations:,} iterations while the test waited")

    def _suspect(self, work: Work, complaint: str) -> None:
        self._sample.append(str(describe(work)))
        # A small limit must be kept to closely, even at the price of a small sample.
        if len(self._sample) > min(_SAMPLE, self.max_iterations // 100):
            culprits = [name for name, _ in Counter(self._sample).most_common(5)]
            self._sample.clear()
            self._jobs = 0
            self.restart_count()
            self._on_runaway(f"Runaway: {complaint}. These keep coming:{bullets(culprits)}")
