"""Random choices for one run, for programs that have too many paths to try them all.

No one rate suits every race, so each run draws its rates anew.
"""

from __future__ import annotations

from collections import Counter
from random import Random
from typing import TYPE_CHECKING, ClassVar, Protocol

from .kinds import CANCEL_AFTER, LAG, ORDER, ChoiceKind, Sampling

if TYPE_CHECKING:
    from collections.abc import Hashable, Sequence

# A schedule lists every choice that is not the default, and has to stay short enough to replay.
_MOST_VARIED = 30_000


class UnwrappedRandom(Random):
    """A search wraps `Random`'s methods to watch the program. Our own draws skip the wrappers."""

    random = super(Random, Random).random
    getrandbits = super(Random, Random).getrandbits


class Runnable(Protocol):
    """A task that could step in this pass."""

    number: int
    steps: int  # That it has made so far.

    def site(self) -> Hashable:
        """Stands for the stack of awaits at which it waits."""


class Sampler:
    """Every pass is shuffled, and any step may lag.

    `survey` says how many choices of each kind that could matter a run is likely to meet.
    """

    rates: ClassVar[tuple[float, ...]] = (0.05, 0.15, 0.3, 0.5)

    def __init__(self, random: Random, survey: Counter[ChoiceKind]) -> None:
        self._random = random
        self._survey = survey
        self._rates: dict[ChoiceKind, float] = {}
        self._wanted: dict[Runnable, int] = {}
        self._sites_in_block: dict[Runnable, Hashable] = {}
        self._draw_cancel()
        self._share = _MOST_VARIED / (survey.total() or 1)

    def keeps(self, kind: ChoiceKind) -> bool:
        """Whether to keep a value that was sampled, or to take the default after all.

        A very long run cannot vary all of its choices. Stopping when there are enough would
        never vary its end, so we keep an even share from all over it.
        """
        return self._share >= 1 or kind.offered or self._random.random() < self._share

    def pass_begins(self, tasks: Sequence[Runnable]) -> None:
        """These are runnable."""

    def rank(self, task: Runnable) -> float:
        """In each pass, tasks of lower rank go first."""
        return self._random.random()

    def lags(self, task: Runnable, passes: int, most: int) -> bool:
        """Whether a task that has lagged so many passes lags one more."""
        if not passes:
            self._wanted[task] = self.lag(task, most)
        return passes < self._wanted.get(task, 0)

    def lag(self, task: Runnable, most: int) -> int:
        if not self._leaves_default(LAG):
            return 0
        return self._random.choice([1, self._random.randint(1, most), most])

    def value(self, kind: ChoiceKind, count: int) -> int:
        """Any other choice, among `count` options."""
        random = self._random
        if kind.sampling is Sampling.CANCEL:
            if not self._cancels():
                return 0
        elif kind.sampling is Sampling.UNIFORM:
            return random.randrange(count)
        elif not self._survey[kind] or not self._leaves_default(kind):
            return 0
        if kind.sampling is Sampling.STALL and random.random() < 0.5:
            return count - 1
        if kind.sampling is Sampling.SMALL and random.random() < 0.5:
            count = min(count, 16)
        return random.randrange(1, count)

    def cuts(self, kind: ChoiceKind, length: int) -> list[int]:
        """Where to split so many bytes."""
        if length < 2 or not self._leaves_default(kind):
            return []
        # Lengths and delimiters are at the ends of a message.
        inner = range(1, length)
        count = min(len(inner), self._random.choice([1, 1, 4, 48]))
        ends = [*inner[:16], *inner[-4:]] if count > 4 else self._random.sample(inner[:4], 1)
        return sorted({*self._random.sample(inner, count), *ends})

    def _leaves_default(self, kind: ChoiceKind) -> bool:
        if kind not in self._rates:
            self._rates[kind] = self._draw_rate(kind)
        return self._random.random() < self._rates[kind]

    def _draw_rate(self, kind: ChoiceKind) -> float:
        once = 1 / (self._survey[kind] + 1)
        if kind.sampling is Sampling.AT_MOST_ONCE:
            return self._random.choice([0, once])
        always = [1] if kind.sampling is Sampling.STALL else []
        return self._random.choice([once, *self.rates, *always])

    def waits_in_block(self, task: Runnable) -> None:
        """A task inside `cancel_anywhere` has ended a step."""
        if self._waits_until_cancel:
            site = task.site()
            self._waits_until_cancel -= site != self._sites_in_block.get(task)
            self._sites_in_block[task] = site

    def _cancels(self) -> bool:
        if self._waits_until_cancel:
            return False
        self._moments_until_cancel -= 1
        if self._moments_until_cancel:
            return False
        self._draw_cancel()
        return True

    def _draw_cancel(self) -> None:
        """Tossing a coin at each moment would seldom reach the end of a long run, so we count.

        Most moments are other tasks' steps, and lag changes how many of those there are. So half
        of the runs count the operations that the block awaits instead, and then a few moments.
        """
        random, steps = self._random, self._survey[CANCEL_AFTER]
        moments = sum(n for kind, n in self._survey.items() if kind.sampling is Sampling.CANCEL)
        if steps and random.random() < 0.5:
            # We know how many steps the block takes, but one operation may be several of them.
            self._waits_until_cancel = random.randint(
                1, min(steps + 1, random.choice([3, 6, steps + 1]))
            )
            self._moments_until_cancel = random.choice([1, random.randint(1, 2 * moments // steps)])
        else:
            self._waits_until_cancel = 0
            self._moments_until_cancel = random.randint(1, moments + moments // 4 + 1)


class Priorities(Sampler):
    """PCT: each task has a priority, which changes at a few steps, and the lowest always lag.

    See Burckhardt and others, "A Randomized Scheduler with Probabilistic Guarantees of
    Finding Bugs", 2010.
    """

    def __init__(self, random: Random, survey: Counter[ChoiceKind]) -> None:
        super().__init__(random, survey)
        self._ranks: dict[Runnable, float] = {}
        self._change = random.choice([0, 2, 6]) / (survey[ORDER] + 2)
        self._slow_from = random.uniform(0.3, 1)

    def rank(self, task: Runnable) -> float:
        if task not in self._ranks or self._random.random() < self._change:
            self._ranks[task] = self._random.random()
        return self._ranks[task]

    def lag(self, task: Runnable, most: int) -> int:
        return most if self.rank(task) > self._slow_from else 0


class SlowAwaits(Sampler):
    """Each operation that a task awaits is quick or slow as a whole, and passes keep their order.

    A mock's I/O is often several checkpoints at one line. If each drew its own lag, they would
    average out, and no task would ever be quick up to one line and slow after it.
    """

    def __init__(self, random: Random, survey: Counter[ChoiceKind]) -> None:
        super().__init__(random, survey)
        self._slow_share = random.choice([0.15, 0.4, 0.6])
        self._lags: dict[Runnable, tuple[Hashable, int]] = {}

    def rank(self, task: Runnable) -> float:
        return 0

    def lag(self, task: Runnable, most: int) -> int:
        random, site = self._random, task.site()
        if task not in self._lags or self._lags[task][0] != site:
            is_slow = random.random() < self._slow_share
            self._lags[task] = site, is_slow * random.choice([most, most, random.randint(1, most)])
        return self._lags[task][1]


class FaultsOnly(Sampler):
    """Varies only what the program offers, such as a network's delays and the moment of a crash.

    Most bugs between hosts need nothing else. Shuffles and stalls would shift every later time
    and count, and so leave a failure that is hard to shrink.
    """

    def keeps(self, kind: ChoiceKind) -> bool:
        return kind.offered

    def rank(self, task: Runnable) -> float:
        return 0

    def lag(self, task: Runnable, most: int) -> int:
        return 0


class YoungestFirst(Sampler):
    """Reverses every pass, and takes the default for all else."""

    def __init__(self) -> None:
        super().__init__(Random(0), Counter())

    def rank(self, task: Runnable) -> float:
        return -task.number

    def lag(self, task: Runnable, most: int) -> int:
        return 0

    def value(self, kind: ChoiceKind, count: int) -> int:
        return 0
