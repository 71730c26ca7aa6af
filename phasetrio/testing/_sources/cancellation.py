"""Choices that a program offers to the explorer: `choose` and `cancel_anywhere`."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING, TypeVar

import attrs
import trio

from ..._core import find_origin
from .._runtime.waits import frames_of, is_users, line_of, name_task, would_hear_of_cancel
from .._search.chooser import CHOOSER
from .._search.schedule import Kind

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from trio.lowlevel import Task

    from .._runtime.tasks import Tracked
    from .._search.chooser import Chooser, Pick
    from .._search.schedule import ChoiceId

T = TypeVar("T")


def choose(options: Iterable[T]) -> T:
    """One of `options`. The explorer tries each; anywhere else, this gives the first.

    A set is taken in the order of its members' reprs, so that a schedule replays.

    Raises:
        ValueError: if there are none.
    """
    if isinstance(options, set | frozenset):
        options = sorted(options, key=repr)
    listed = options if isinstance(options, Sequence) else list(options)
    if not listed:
        raise ValueError("choose needs at least one option")
    chooser = CHOOSER.get()
    if chooser is None or len(listed) == 1:
        return listed[0]

    def words(index: int) -> str:
        origin = find_origin()
        where = f" at {PurePath(origin.filename).name}:{origin.lineno}" if origin else ""
        return f"`choose` gave {reprlib.repr(listed[index])}{where}"

    return listed[chooser.choose(chooser.next_id(Kind.CHOOSE), len(listed), words).value]


@contextmanager
def cancel_anywhere() -> Iterator[trio.CancelScope]:
    """A `trio.CancelScope` that the explorer cancels at any one checkpoint, or never.

    The checkpoints of tasks started inside the block count too. In the default run, and
    outside the explorer, it is never cancelled.
    """
    canceller = CANCELLER.get()
    with trio.CancelScope() as cancel_scope:
        if canceller is None:
            yield cancel_scope
        else:
            with canceller.watching(cancel_scope):
                yield cancel_scope


@attrs.define(eq=False)
class _Block:
    cancel_scope: trio.CancelScope
    host: Task
    outer_nurseries: list[trio.Nursery]
    entry: Pick
    unheard: ChoiceId | None = None  # A cancellation whose checkpoint is still to come.


class Canceller:
    """Offers each place at which a `cancel_anywhere` block could be cancelled.

    Many of trio's checkpoints look for cancellation first and yield afterwards, so the
    places are the block's entry and the end of each step inside it. And since it matters
    what others have done by then, so is each pass that the block spends waiting.
    """

    def __init__(self, chooser: Chooser, follow_steps: Callable[[], None]) -> None:
        self._chooser = chooser
        self._follow_steps = follow_steps
        self.blocks: dict[Task, list[_Block]] = {}

    @contextmanager
    def watching(self, cancel_scope: trio.CancelScope) -> Iterator[None]:
        self._follow_steps()
        chooser, host = self._chooser, trio.lowlevel.current_task()
        place = chooser.next_id(Kind.CANCEL_AT_ENTRY)
        entry = chooser.choose(place, 2, lambda _: "cancelled at the start of the block")
        entry.matters = False  # Until it has a checkpoint.
        block = _Block(cancel_scope, host, host.child_nurseries, entry)
        if entry.value:
            block.unheard = place
            cancel_scope.cancel()
        self.blocks.setdefault(host, []).append(block)
        try:
            yield
        finally:
            self.blocks[host].remove(block)
            if not self.blocks[host]:
                del self.blocks[host]

    def step_ended(self, stepped: Tracked) -> None:
        task, place = stepped.task, (Kind.CANCEL_AFTER, stepped.number, stepped.steps)
        blocks = list(self._around(task))
        if chosen := self._cancel_one(blocks, place, lambda _: f"cancelled after {_where(task)}"):
            chosen.unheard = place
        for block in blocks:
            block.entry.matters = True
            if block.unheard is not None and would_hear_of_cancel(task):
                self._chooser.departures[block.unheard].words = f"cancelled at {_where(task)}"
                block.unheard = None

    def pass_begins(self, users: list[Tracked]) -> None:
        stepping = {block for each in users for block in self._around(each.task)}
        self._cancel_one(
            [b for blocks in self.blocks.values() for b in blocks if b not in stepping],
            users[0].place(Kind.CANCEL_BEFORE),
            lambda block: f"cancelled at {_where(block.host)}, just before {users[0]} ran",
        )

    def _cancel_one(
        self, blocks: list[_Block], place: ChoiceId, words: Callable[[_Block], str]
    ) -> _Block | None:
        blocks = [block for block in blocks if not block.cancel_scope.cancel_called]
        if not blocks:
            return None
        value = self._chooser.choose(place, len(blocks) + 1, lambda n: words(blocks[n - 1])).value
        if not value:
            return None
        blocks[value - 1].cancel_scope.cancel()
        return blocks[value - 1]

    def _around(self, task: Task) -> Iterator[_Block]:
        yield from self.blocks.get(task, ())
        while (nursery := task.parent_nursery) is not None:
            task = nursery.parent_task
            yield from (b for b in self.blocks.get(task, ()) if nursery not in b.outer_nurseries)


def _where(task: Task) -> str:
    """Such as "pool.py:57 in `acquire`, from app.py:12 in `main`"."""
    frames = [frame for frame in reversed(frames_of(task)) if is_users(frame)]
    calls = [f"{line_of(frame)} in `{frame.f_code.co_name}`" for frame in frames]
    return ", from ".join(calls[:2] + calls[2:][-1:]) or name_task(task)


CANCELLER = trio.lowlevel.RunVar[Canceller | None]("phasetrio canceller", default=None)
