"""`Promise.all`, `all_settled`, `race` and `any`.

Each subscribes one job to each of its inputs, which takes as many microtasks as in ECMAScript.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

import outcome
from trio.lowlevel import enable_ki_protection

from ..base.errors import AggregateError
from ..base.kinds import WorkKind
from .settling import FULFILLED, PENDING, REJECTED, Reaction, Settleable

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable


class Input(Reaction):
    __slots__ = ("_combinator", "_origin", "_scope", "_source")
    _kind = WorkKind.PROMISE

    def __init__(self, combinator: Combinator) -> None:
        self._combinator = combinator
        self._scope = combinator.result._scope
        self._origin = None

    def _subject(self) -> object:
        return self._combinator.name

    def _run(self) -> None:
        self._combinator.notify(self._source)


class Combinator:
    """Settles like the first input whose state is `decisive`. If none is, it calls `complete`."""

    name: ClassVar[str]
    decisive: ClassVar[tuple[int, ...]]

    def __init__(self, result: Settleable) -> None:
        self.result = result
        result._value = self
        self._inputs: list[Input] = []
        self._settled = 0

    def complete(self, sources: list[Settleable]) -> None:
        raise NotImplementedError

    @enable_ki_protection
    def gather(self, inputs: Iterable[object], to_promise: Callable[[object], Settleable]) -> None:
        try:
            for item in inputs:
                source = to_promise(item)
                self._inputs.append(Input(self))
                source._subscribe(self._inputs[-1])
        except Exception as error:
            self.result._reject(error, (f"Raised while {self.name} read its argument",))
            self._unsubscribe_all()
        else:
            if not self._inputs:
                self.complete([])

    def notify(self, source: Settleable) -> None:
        if self.result._state != PENDING:
            return
        self._settled += 1
        if source._state in self.decisive:
            self.result._settle_like(source)
        elif self._settled == len(self._inputs):
            self.complete([each._source for each in self._inputs])
        else:
            return
        self._unsubscribe_all()

    def _unsubscribe_all(self) -> None:
        # An input that never settles would keep us alive. It still counts as handled afterwards.
        for each in self._inputs:
            each._source._unsubscribe(each)
        self._inputs.clear()


class All(Combinator):
    name = "Promise.all"
    decisive = (REJECTED,)

    def complete(self, sources: list[Settleable]) -> None:
        self.result._settle(FULFILLED, [source._value for source in sources])


class AllSettled(Combinator):
    name = "Promise.all_settled"
    decisive = ()

    def complete(self, sources: list[Settleable]) -> None:
        self.result._settle(
            FULFILLED,
            [
                outcome.Value(source._value)
                if source._state == FULFILLED
                else outcome.Error(source._value.error)
                for source in sources
            ],
        )


class Race(Combinator):
    name = "Promise.race"
    decisive = (FULFILLED, REJECTED)

    def complete(self, sources: list[Settleable]) -> None:
        """A race with no inputs never ends."""


class FirstValue(Combinator):
    name = "Promise.any"
    decisive = (FULFILLED,)

    def complete(self, sources: list[Settleable]) -> None:
        self.result._reject(AggregateError(source._value.error for source in sources))
