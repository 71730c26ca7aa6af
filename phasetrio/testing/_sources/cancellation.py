"""`cancel_anywhere`: a block that the explorer cancels at each moment when something else could.

It is not enough to cancel at the block's own checkpoints. While the block waits, other tasks
change what its clean-up will find, and time passes. A real cancellation comes from another task,
a callback or a deadline, so the moments are:

- The block's entry. Many of trio's operations look for cancellation before they first yield.
- The end of every step and of every callback, whoever's it is.
- The start of every pass. A task that is woken then misses the pass, unlike one woken earlier.
- Each gap in which every task is asleep: just after it begins, just before it ends, and together
  with the deadline that ends it.

Stored schedules name some of these moments by `CANCEL_AFTER` and `CANCEL_BEFORE`, so those kinds
must keep their meaning. `CANCEL_BETWEEN` has the rest.
"""

from __future__ import annotations

import math
from contextlib import contextmanager
from typing import TYPE_CHECKING

import attrs
import trio
from trio.testing import MockClock

from ..._core import Observer, Work, WorkKind, describe, kind_of
from ..._trio_internals.probe import find_mismatch
from ..._trio_internals.scheduling import count_cancel_points, is_about_to_jump
from ..._trio_internals.stacks import frames_of, would_hear_of_cancel
from ...trace._events import members
from .._runtime.control import Source, observe_loops
from .._runtime.deadlines import jump_to_next_deadline
from .._runtime.instruments import Hooks
from .._runtime.needs_trio import check_in_trio
from .._runtime.tasks import LOOP
from .._runtime.virtual_time import seconds_to_next_deadline
from .._runtime.waits import descendants, is_users, line_at, name_task, users_traceback
from .._search.descriptions import Description
from .._search.kinds import (
    CANCEL_AFTER,
    CANCEL_ASLEEP,
    CANCEL_AT_ENTRY,
    CANCEL_BEFORE,
    CANCEL_BETWEEN,
    CANCEL_SOON,
)

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterator

    from trio.lowlevel import Task

    from .._runtime.scheduler import Scheduler
    from .._runtime.tasks import Pass, Tracked
    from .._search.chooser import Describe
    from .._search.points import Pick
    from .._search.schedule import Choice, ChoiceId

_MARGIN = 1e-6  # How many seconds from either end of a gap a block is cancelled.
_IN_A_GAP = ("just after every task fell asleep", "just before a deadline", "as a deadline expired")


@contextmanager
def cancel_anywhere() -> Iterator[trio.CancelScope]:
    """A `trio.CancelScope` that the explorer cancels at a different moment in each run.

    Put one operation inside it, and afterwards check that nothing has leaked. The moments are those
    at which a real cancellation could arrive: between any two steps or callbacks, and while every
    task is asleep. In some runs, and always outside the explorer, it is not cancelled.
    """
    check_in_trio("cancel_anywhere")
    source = _SOURCE_OF_THIS_RUN.get()
    with trio.CancelScope() as cancel_scope:
        if source is None:
            yield cancel_scope
        else:
            with source.watching(cancel_scope):
                yield cancel_scope


@attrs.define(eq=False)
class _Block:
    cancel_scope: trio.CancelScope
    host: Task
    outer_nurseries: list[trio.Nursery]
    entry: Pick
    # A cancellation that no task has met yet. It is described by the line where one does.
    unheard: ChoiceId | None = None
    choice: Choice | None = None  # The one that cancelled it.
    # For `CANCEL_SOON`: the latest step inside it, that step's pass, and when to cancel.
    last_step: tuple[ChoiceId, int] | None = None
    due_in_pass: float = math.inf

    @property
    def has_one_task(self) -> bool:
        return len(self.host.child_nurseries) == len(self.outer_nurseries)


class Cancellation(Source, Observer):
    def attach(self, scheduler: Scheduler) -> None:
        _SOURCE_OF_THIS_RUN.set(self)
        self._scheduler = scheduler
        self._by_host: dict[Task, list[_Block]] = {}
        self._open: dict[_Block, None] = {}  # Those that we have not cancelled.
        self._is_listening = self._loop_has_work = self._has_due_block = False
        self._gap_offered_at: float | None = None  # Trio may look for I/O twice in one gap.
        observe_loops(scheduler, self)

    @contextmanager
    def watching(self, cancel_scope: trio.CancelScope) -> Iterator[None]:
        self._listen()
        chooser, host = self.chooser, trio.lowlevel.current_task()
        entry = chooser.choose(
            chooser.next_id(CANCEL_AT_ENTRY),
            2,
            lambda _: self._describe_entry(host),
            matters=False,  # Until it has a checkpoint.
        )
        block = _Block(cancel_scope, host, host.child_nurseries, entry)
        self._by_host.setdefault(host, []).append(block)
        self._open[block] = None
        if entry.value:
            block.unheard = entry.id
            self._cancel(block)
        cancel_points = count_cancel_points(host)
        try:
            yield
        except (trio.Cancelled, BaseExceptionGroup) as error:
            _note_where_raised(block.choice, error)
            raise
        finally:
            entry.matters |= count_cancel_points(host) != cancel_points
            self._open.pop(block, None)
            self._by_host[host].remove(block)
            if not self._by_host[host]:
                del self._by_host[host]

    def _listen(self) -> None:
        if not self._is_listening:
            self._is_listening = True
            self._scheduler.on_pass_decided.append(self._pass_begins)
            self._scheduler.steps.on_ended.append(self._step_ended)
            self._scheduler.steps.follow()
            trio.lowlevel.add_instrument(Hooks(after_io_wait=self._after_io_wait))

    # The moments

    def _step_ended(self, stepped: Tracked) -> None:
        task, around, chosen = stepped.task, [], None
        if self._by_host and stepped.number and task in self._scheduler.tracked:
            around = list(self._blocks_around(task))
            self._note_step(around, stepped)
            choice_id = CANCEL_AFTER, stepped.number, stepped.steps
            chosen = self._offer_some(
                around, choice_id, lambda block: self._describe(block, task, "after")
            )
            if chosen is not None:
                chosen.unheard = choice_id
        for block in around:
            block.entry.matters = True
            if block.unheard is not None and would_hear_of_cancel(task):
                if not self.chooser.is_quick:
                    choice = self.chooser.choices[block.unheard]
                    choice.description = self._describe(block, task, "at")
                block.unheard = None
        all_were_offered = chosen is None and self._open.keys() <= set(around)
        if self._is_moment(stepped) and not all_were_offered:
            self._offer_all(lambda: f"just after {stepped} ran")

    def _note_step(self, around: list[_Block], stepped: Tracked) -> None:
        step_id, now = (CANCEL_SOON, stepped.number, stepped.steps), self._scheduler.pass_number
        for block in around:
            block.last_step = step_id, now
        if around and self.chooser.sampler is not None:
            self.chooser.sampler.waits_in_block(stepped)
        if around and (passes := self.chooser.plan.get(step_id)):
            around[0].due_in_pass, self._has_due_block = now + passes - 1, True

    def _pass_begins(self, this_pass: Pass) -> None:
        self._gap_offered_at = None
        if not self._open:
            return
        stepping = {block for each in this_pass.users for block in self._blocks_around(each.task)}
        first = (this_pass.users or this_pass.others)[0]
        if this_pass.users:
            blocks = [block for each in self._by_host.values() for block in each]
            chosen = self._offer_some(
                [block for block in blocks if block not in stepping],
                first.next_id(CANCEL_BEFORE),
                lambda block: self._describe(block, block.host, "at", f"just before {first} ran"),
            )
            # If a block's only task is about to step, this moment is no different from the last.
            if chosen is None and all(
                block.has_one_task and not this_pass.follows_idle for block in stepping
            ):
                return
        if self._is_moment(first):
            self._offer_all(lambda: f"just before {first} ran")

    def queued(self, work: Work) -> None:
        self._loop_has_work = True

    def finished(self, work: Work) -> None:
        if self._open and kind_of(work) is not WorkKind.MAIN:
            self._offer_all(lambda: f"just after {describe(work).name} ran")

    def _after_io_wait(self, timeout: float) -> None:
        clock, deadlines = trio.lowlevel.current_clock(), self._scheduler.deadlines
        if deadlines is None or find_mismatch() or self._gap_offered_at == clock.current_time():
            return
        assert isinstance(clock, MockClock)
        # A cancellation that wakes no task leaves the rest of the gap for another block.
        while self._open and is_about_to_jump(timeout):
            if not 0 < (gap := seconds_to_next_deadline()) < math.inf:
                return
            self._gap_offered_at = clock.current_time()
            choice_id = self.chooser.next_id(CANCEL_ASLEEP)
            count = len(_IN_A_GAP) * len(self._open) + 1
            if not (value := self.chooser.choose(choice_id, count, self._describe_gap).value):
                return
            index, when = divmod(value - 1, len(_IN_A_GAP))
            margin = min(_MARGIN, gap / 3)
            if when < 2:
                clock.jump((margin, gap - margin)[when])
                deadlines.restart_from_now()
            else:
                jump_to_next_deadline(clock)
            self._cancel(list(self._open)[index])
            self._offer_all(lambda when=when: _IN_A_GAP[when])  # type: ignore[misc]

    def _describe_entry(self, host: Task) -> Description:
        at = self._scheduler.tracked[host].at()
        return Description("cancelled at the start of the block", task=at, cancelled=(at,))

    def _describe_gap(self, value: int) -> Description:
        index, when = divmod(value - 1, len(_IN_A_GAP))
        time = trio.current_time() + (seconds_to_next_deadline() if when else 0)
        block = list(self._open)[index]
        description = self._describe(block, block.host, "at", _IN_A_GAP[when])
        return attrs.evolve(description, phrase=f"{description.phrase} at {time:g} s", time=time)

    def _describe(self, block: _Block, task: Task, word: str, when: str = "") -> Description:
        """`task` is the one in `block` by whose line the cancellation is known."""
        inner = [each for each in block.host.child_nurseries if each not in block.outer_nurseries]
        children = (child for nursery in inner for child in nursery.child_tasks)
        inside = {block.host, *(each for child in children for each in descendants(child))}
        tracked = self._scheduler.tracked
        others = [each for each in tracked.values() if each.task in inside and each.number]
        cancelled = [each.at() for each in dict.fromkeys([tracked[task], *others])]
        when = when and f", {when}"
        action = f"cancelled by `cancel_anywhere`{' as it went on from here' * (word != 'at')}"
        return Description(
            f"cancelled {word} {_where(task)}{when}",
            f"{action}{when}",
            cancelled[0],
            cancelled=tuple(cancelled),
        )

    def _is_moment(self, stepping: Tracked) -> bool:
        """Trio's own steps change nothing that a program sees. Nor do an unused loop's."""
        return bool(stepping.number) or (stepping.role is LOOP and self._loop_has_work)

    # Choosing

    def _offer_some(
        self, blocks: list[_Block], choice_id: ChoiceId, describe: Callable[[_Block], Description]
    ) -> _Block | None:
        """Perhaps cancel one of `blocks`, and return it."""
        blocks = [block for block in blocks if not block.cancel_scope.cancel_called]
        if not blocks:
            return None
        value = self._choose(choice_id, blocks, lambda n: describe(blocks[n - 1]))
        if not value:
            return None
        self._cancel(blocks[value - 1])
        return blocks[value - 1]

    def _offer_all(self, when: Callable[[], str]) -> None:
        """Perhaps cancel any of the open blocks."""

        def tell(value: int) -> Description:
            block = list(self._open)[value - 1]
            return self._describe(block, block.host, "at", when())

        while self._open:
            choice_id = self.chooser.next_id(CANCEL_BETWEEN)
            if not (value := self._choose(choice_id, self._open, tell)):
                return
            self._cancel(list(self._open)[value - 1])

    def _choose(self, choice_id: ChoiceId, blocks: Collection[_Block], describe: Describe) -> int:
        """0, or which block to cancel, counting from 1.

        A `CANCEL_SOON` that has come due turns into this choice, so the schedule is a usual one.
        """
        if self._has_due_block:
            for value, block in enumerate(blocks, 1):
                if block.due_in_pass <= self._scheduler.pass_number:
                    self.chooser.plan[choice_id] = value
        return self.chooser.choose(choice_id, len(blocks) + 1, describe).value

    def _cancel(self, block: _Block) -> None:
        del self._open[block]
        choice = block.choice = next(reversed(self.chooser.choices.values()))
        if block.last_step and choice.id[0] in (CANCEL_BEFORE, CANCEL_BETWEEN):
            step_id, its_pass = block.last_step
            choice.restated = step_id, self._scheduler.pass_number - its_pass + 1
        block.cancel_scope.cancel()

    def _blocks_around(self, task: Task) -> Iterator[_Block]:
        yield from self._by_host.get(task, ())
        while (nursery := task.parent_nursery) is not None:
            task = nursery.parent_task
            yield from (b for b in self._by_host.get(task, ()) if nursery not in b.outer_nurseries)


def _note_where_raised(choice: Choice | None, error: BaseException) -> None:
    cancelled = next((each for each in members(error) if isinstance(each, trio.Cancelled)), None)
    if choice and choice.description and cancelled:
        lines = tuple(reversed(users_traceback(cancelled)))
        choice.description = attrs.evolve(choice.description, raised_at=lines)


def _where(task: Task) -> str:
    """Such as "pool.py:57 in `acquire`, from app.py:12 in `main`"."""
    calls = [str(line_at(frame)) for frame in reversed(frames_of(task)) if is_users(frame)]
    return ", from ".join(calls[:2] + calls[2:][-1:]) or name_task(task)


_SOURCE_OF_THIS_RUN = trio.lowlevel.RunVar[Cancellation | None](
    "phasetrio cancellation", default=None
)
