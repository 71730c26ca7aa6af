"""`cancel_anywhere`: a block that the explorer cancels."""

from __future__ import annotations

from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import trio

from ..._trio_internals.stacks import frames_of, would_hear_of_cancel
from .._runtime.control import Source
from .._runtime.waits import is_users, line_of, name_task
from .._search.kinds import CANCEL_AFTER, CANCEL_AT_ENTRY, CANCEL_BEFORE

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator

    from trio.lowlevel import Task

    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Pass, Tracked
    from .._search.points import Pick
    from .._search.schedule import ChoiceId


@contextmanager
def cancel_anywhere() -> Iterator[trio.CancelScope]:
    """A `trio.CancelScope` that the explorer cancels at any one checkpoint, or never.

    The checkpoints of tasks started inside the block count too. In the default run, and
    outside the explorer, it is never cancelled.
    """
    canceller = _THIS_RUNS.get()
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


class Cancellation(Source):
    """Offers each place at which a `cancel_anywhere` block could be cancelled.

    Many of trio's checkpoints look for cancellation first and yield afterwards, so the
    places are the block's entry and the end of each step inside it. And since it matters
    what others have done by then, so is each pass that the block spends waiting.
    """

    def attach(self, scheduler: Scheduler) -> None:
        _THIS_RUNS.set(self)
        self._scheduler = scheduler
        self.blocks: dict[Task, list[_Block]] = {}
        scheduler.on_pass_decided.append(self.pass_begins)
        scheduler.steps.on_ended.append(self.step_ended)

    @contextmanager
    def watching(self, cancel_scope: trio.CancelScope) -> Iterator[None]:
        self._scheduler.steps.follow()
        chooser, host = self.chooser, trio.lowlevel.current_task()
        place = chooser.next_id(CANCEL_AT_ENTRY)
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
        if not (self.blocks and stepped.number and stepped.task in self._scheduler.tracked):
            return
        task, place = stepped.task, (CANCEL_AFTER, stepped.number, stepped.steps)
        blocks = list(self._around(task))
        if chosen := self._cancel_one(blocks, place, lambda _: f"cancelled after {_where(task)}"):
            chosen.unheard = place
        for block in blocks:
            block.entry.matters = True
            if block.unheard is not None and would_hear_of_cancel(task):
                self.chooser.choices[block.unheard].description = f"cancelled at {_where(task)}"
                block.unheard = None

    def pass_begins(self, this_pass: Pass) -> None:
        if not (self.blocks and (users := this_pass.users)):
            return
        stepping = {block for each in users for block in self._around(each.task)}
        self._cancel_one(
            [b for blocks in self.blocks.values() for b in blocks if b not in stepping],
            users[0].next_id(CANCEL_BEFORE),
            lambda block: f"cancelled at {_where(block.host)}, just before {users[0]} ran",
        )

    def _cancel_one(
        self, blocks: list[_Block], place: ChoiceId, words: Callable[[_Block], str]
    ) -> _Block | None:
        blocks = [block for block in blocks if not block.cancel_scope.cancel_called]
        if not blocks:
            return None
        value = self.chooser.choose(place, len(blocks) + 1, lambda n: words(blocks[n - 1])).value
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


_THIS_RUNS = trio.lowlevel.RunVar[Cancellation | None]("phasetrio cancellation", default=None)
