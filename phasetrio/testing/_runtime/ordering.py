"""The choices within one pass of trio's scheduler: who is held back, and who goes first.

The loop keeps its rules by counting passes. So while any task lags, the fixed tasks wait too,
and a task that waits in phasetrio's own code, as on a promise, never lags.
"""

from __future__ import annotations

from bisect import bisect
from typing import TYPE_CHECKING

from .._search.chooser import Pick
from .._search.schedule import Kind
from .waits import waits_in_phasetrio

if TYPE_CHECKING:
    from .._search.chooser import Chooser
    from .tasks import Tracked

# Once the loop has waited this many passes no new lag begins, or lags in turn could starve it.
_MOST_WAITED = 32


def _both(first: Tracked, verb: str, second: Tracked) -> str:
    one, other = str(first), str(second)
    if one == other:
        one, other = f"{one} [task {first.number}]", f"{other} [task {second.number}]"
    return f"{one} {verb} {other}"


class Ordering:
    def __init__(self, chooser: Chooser) -> None:
        self._chooser = chooser
        self._max_lag = max(
            [chooser.limits.max_lag]
            + [chooser.demanded(place) for place in chooser.plan if place[0] is Kind.LAG]
        )
        self._lagging: dict[Tracked, tuple[int, int | None]] = {}  # Passes so far, and wished for.
        self._fixed_waited = 0
        self._yielding: set[Tracked] = set()

    def hold_back(
        self, users: list[Tracked], fixed: list[Tracked], rested: bool, eventful: bool
    ) -> tuple[list[Tracked], list[Tracked]]:
        """Those that step in this pass."""
        loop_runs = bool(fixed) and not fixed[0].number
        if eventful or not loop_runs:
            self._yielding.clear()
        if rested and loop_runs:
            self._yielding = set(filter(self._yields, users))
        if self._yielding:
            return [each for each in users if each not in self._yielding], fixed
        if self._max_lag and (self._lagging or len(users) > 1):
            users = self._lag(users, may_begin=self._fixed_waited < _MOST_WAITED)
        self._fixed_waited = self._fixed_waited + 1 if self._lagging and fixed else 0
        return users, [] if self._lagging else fixed

    def _yields(self, each: Tracked) -> bool:
        """A loop that wakes needs a pass or two to reach a callback, and would always lose."""
        place = each.place(Kind.YIELD)
        return bool(self._chooser.choose(place, 2, lambda _: f"a callback ran before {each}").value)

    def _lag(self, users: list[Tracked], *, may_begin: bool) -> list[Tracked]:
        chooser, before, self._lagging = self._chooser, self._lagging, {}
        going: set[Tracked] = set()
        # One task must step, or the pass would not count. Those that already lag choose first.
        queue = sorted(users, key=lambda each: each not in before)
        for each in queue:
            passes, wish = before.get(each, (0, None))
            if (
                passes >= self._max_lag
                or (each is queue[-1] and not going)
                or (not passes and (not may_begin or waits_in_phasetrio(each.task)))
            ):
                going.add(each)
                continue
            place = each.place(Kind.LAG)
            if wish is None:
                if chooser.sampler is None:
                    wish = chooser.plan.get(place, 0)
                else:
                    wish = passes + chooser.sampler.lag(each.number, self._max_lag)
            planned = chooser.sampler is None  # A sampler may take over in mid-lag.
            chooser.note(Pick(place, passes + (wish > passes), range(passes, passes + 2)))
            if wish > passes:
                self._lagging[each] = passes + 1, None if planned else wish
            else:
                going.add(each)
        ahead = [each for each in users if each in going]
        for each, (passes, _) in self._lagging.items():
            self._note_lag(each, passes, ahead[-1])
        return ahead

    def _note_lag(self, slow: Tracked, passes: int, ahead: Tracked) -> None:
        behind = f", which fell {passes} pass{'es' * (passes > 1)} behind"
        self._chooser.depart(
            slow.place(Kind.LAG),
            passes,
            self._max_lag,
            "lag",
            lambda _: _both(ahead, "ran before", slow) + behind,
        )

    def order(self, users: list[Tracked], fixed: list[Tracked]) -> tuple[list[Tracked], list[Pick]]:
        """The order of the pass, and the loop's choices of slot, which may not matter."""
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
        """By insertion, so that each departure means something without the others."""
        chooser, sampler = self._chooser, self._chooser.sampler
        order: list[Tracked] = []
        ranks: list[float] = []

        def words(overtaken: int) -> str:
            return _both(each, "ran before", order[-overtaken])

        for each in users:
            wish = None
            if sampler is not None:
                rank = sampler.rank(each.number)
                ranks.insert(index := bisect(ranks, rank), rank)
                wish = len(order) - index
            overtaken = 0
            if order and (wish != 0 or not chooser.is_sampled):
                place = each.place(Kind.ORDER)
                overtaken = chooser.choose(place, len(order) + 1, words, wish=wish).value
            order.insert(len(order) - overtaken, each)
        return order

    def _slot(self, each: Tracked, users: list[Tracked]) -> Pick:
        slot = self._chooser.choose(
            self._chooser.next_id(Kind.SLOT),
            len(users) + 1,
            lambda count: _both(users[count - 1], "ran before", each),
        )
        slot.matters = bool(each.number)
        return slot
