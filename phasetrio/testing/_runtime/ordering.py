"""The choices within one pass of trio's scheduler: who is held back, and who goes first.

A task *lags* when it is runnable but is held back for some passes, as it would be if its
checkpoint were real I/O. A phasetrio loop keeps its rules of order by counting passes, and lag
must not break those. So while any task lags, the fixed tasks wait too. And a task that waits in
phasetrio's own code, as on a promise, never lags.
"""

from __future__ import annotations

from bisect import bisect
from functools import partial
from typing import TYPE_CHECKING

from .._search.descriptions import Description
from .._search.kinds import LAG, ORDER, SLOT, YIELD
from .._search.points import Pick
from .waits import waits_in_phasetrio

if TYPE_CHECKING:
    from .._search.chooser import Chooser
    from .tasks import Pass, Tracked

# Tasks that lag in turn could starve the loop. Once it has waited this long, no new lag begins.
_MOST_WAITED = 32


def _ran_before_phrase(first: Tracked, second: Tracked) -> str:
    one, other = str(first), str(second)
    if one == other:
        one, other = f"{one} [task {first.number}]", f"{other} [task {second.number}]"
    return f"{one} ran before {other}"


def _ran_before(first: Tracked, second: Tracked) -> Description:
    other = second.at()
    where = f", which was at {other.stack[0]}" if other.stack else ""
    return Description(_ran_before_phrase(first, second), f"ran before {other}{where}", first.at())


def _fell_behind(slow: Tracked, ahead: list[Tracked], passes: int) -> Description:
    """If several tasks went ahead, naming any one of them would mislead."""
    action = f"fell {passes} pass{'es' * (passes > 1)} behind"
    who = f"{_ran_before_phrase(ahead[0], slow)}, which" if len(ahead) == 1 else slow
    return Description(f"{who} {action}", action, slow.at())


def _yielded(each: Tracked) -> Description:
    return Description(f"a callback ran before {each}", "let a callback run first", each.at())


class Ordering:
    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._max_lag = chooser.limits.max_lag
        if chooser.stored:
            lags = [value for (kind, _, _), value in chooser.plan.items() if kind is LAG]
            self._max_lag = max([self._max_lag, *lags])
        self._lagging: dict[Tracked, int] = {}  # For how many passes each has, so far.
        self._fixed_waited = 0
        self._yielding: set[Tracked] = set()

    def hold_back(
        self, users: list[Tracked], fixed: list[Tracked], this_pass: Pass
    ) -> tuple[list[Tracked], list[Tracked]]:
        """Those of `users` and of `fixed` that step in this pass."""
        loop_runs = bool(fixed) and not fixed[0].number
        if this_pass.follows_loop_work or not loop_runs:
            self._yielding.clear()
        if this_pass.follows_idle and loop_runs:
            self._yielding = set(filter(self._yields, users))
        if self._yielding:
            return [each for each in users if each not in self._yielding], fixed
        if self._chooser.sampler is not None:
            self._chooser.sampler.pass_begins(users)
        if self._max_lag and (self._lagging or len(users) > 1):
            users = self._lag(users, may_begin=self._fixed_waited < _MOST_WAITED)
        self._fixed_waited = self._fixed_waited + 1 if self._lagging and fixed else 0
        return users, [] if self._lagging else fixed

    def _yields(self, each: Tracked) -> bool:
        """Whether a task that woke together with a loop waits for the loop's callback.

        The loop needs a pass or two to reach its callback, so otherwise it would always lose.
        """
        choice_id = each.next_id(YIELD)
        pick = self._chooser.choose(choice_id, 2, lambda _: _yielded(each))
        return bool(pick.value)

    def _lag(self, users: list[Tracked], *, may_begin: bool) -> list[Tracked]:
        before, self._lagging = self._lagging, {}
        # One task must step, or the pass would not count. Those that already lag choose first.
        queue = sorted(users, key=lambda each: each not in before)
        for each in queue:
            passes = before.get(each, 0)
            must_step = each is queue[-1] and len(self._lagging) == len(queue) - 1
            may_lag = passes < self._max_lag and not must_step and (passes or may_begin)
            if may_lag and self._lags(each, passes):
                self._lagging[each] = passes + 1
        ahead = [each for each in users if each not in self._lagging]
        for each, passes in self._lagging.items():
            self._record_lag(each, passes, ahead)
        return ahead

    def _lags(self, each: Tracked, passes: int) -> bool:
        """To the search, each pass is a choice of its own: step now, or lag one more."""
        chooser, sampler = self._chooser, self._chooser.sampler
        if sampler is None:
            lags = chooser.plan.get(each.next_id(LAG), 0) > passes
        else:
            lags = sampler.lags(each, passes, self._max_lag) and (passes > 0 or sampler.keeps(LAG))
        if chooser.is_quick and not lags:
            return False  # There is nothing to record, and looking at its stack is slow.
        if not passes and waits_in_phasetrio(each.task):
            return False
        if not chooser.is_quick:
            chooser.add_pick(Pick(each.next_id(LAG), passes + lags, range(passes, passes + 2)))
        return lags

    def _record_lag(self, slow: Tracked, passes: int, ahead: list[Tracked]) -> None:
        chooser, choice_id = self._chooser, slow.next_id(LAG)
        if chooser.is_quick and (choice := chooser.choices.get(choice_id)) is not None:
            choice.value = passes
        else:
            describe = partial(_fell_behind, slow, ahead)
            chooser.record(choice_id, passes, self._max_lag, "lag", describe)

    def order(self, users: list[Tracked], fixed: list[Tracked]) -> tuple[list[Tracked], list[Pick]]:
        """The order of the pass, and the choice of slot for each fixed task."""
        if not users:
            return fixed, []
        if len(users) > 1:
            users = self._permute(users)
        if not fixed:
            return users, []
        slots = [self._slot(each, users) for each in fixed]
        placed = [(slot.value, 0, each) for slot, each in zip(slots, fixed, strict=True)]
        placed += [(index, 1, each) for index, each in enumerate(users)]
        placed.sort(key=lambda entry: entry[:2])
        return [each for _, _, each in placed], slots

    def _permute(self, users: list[Tracked]) -> list[Tracked]:
        """Each task in turn chooses how many of the older ones it overtakes.

        Numbering the permutations instead would leave shrinking nothing to take out one by one.
        """
        chooser, sampler = self._chooser, self._chooser.sampler
        order: list[Tracked] = []
        ranks: list[float] = []

        def describe(overtaken: int) -> Description:
            return _ran_before(each, order[-overtaken])

        for each in users:
            sampled = None
            if sampler is not None:
                rank = sampler.rank(each)
                ranks.insert(index := bisect(ranks, rank), rank)
                sampled = len(order) - index
            overtaken = 0
            choice_id, count = each.next_id(ORDER), len(order) + 1
            if order and (sampled or not chooser.is_quick or choice_id in chooser.plan):
                overtaken = chooser.choose(choice_id, count, describe, sampled=sampled).value
            order.insert(len(order) - overtaken, each)
        return order

    def _slot(self, each: Tracked, users: list[Tracked]) -> Pick:
        return self._chooser.choose(
            self._chooser.next_id(SLOT),
            len(users) + 1,
            lambda count: _ran_before(users[count - 1], each),
            matters=bool(each.number),  # For a loop's task, the loop's source finds out later.
        )
