"""What the steps that waited on one event, channel or semaphore show about each other.

Trio reports only that one task woke another. That may be chance, if a third could have done it.
And a task that found a value ready was woken by nobody, though it needed the sender all the same.
"""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from .._records import QueueRecord, Wake

if TYPE_CHECKING:
    from collections.abc import Callable


class Use(NamedTuple):
    call: QueueRecord  # The step that ended in the wait,
    step: QueueRecord  # and the one that followed it.


class Sharing:
    """Objects are known by `QueueRecord.waited_on`.

    Attributes:
        contested: Channels and semaphores that have several users on one side.
        seen_in_full: Channels whose backlog shows no `send_nowait` or `receive_nowait`.
        providers: For a step whose wait did not block, the event that it has to thank for that.
    """

    def __init__(
        self, records: list[QueueRecord], at: Callable[[int | None], QueueRecord | None]
    ) -> None:
        self._at = at
        self.contested: set[int | None] = set()
        self.seen_in_full: set[int | None] = set()
        self.providers: dict[QueueRecord, QueueRecord] = {}
        uses: dict[int | None, list[Use]] = defaultdict(list)
        for step in records:
            if step.waited_in not in ("", "lock"):
                uses[step.waited_on].append(Use(at(step.previous) or records[0], step))
        for target, each in uses.items():
            each.sort(key=lambda use: use.call.event.index)
            if each[0].step.waited_in == "event":
                self._note_event(each)
                continue
            if self._has_rivals(each):
                self.contested.add(target)
            if _is_seen_in_full(each):
                self.seen_in_full.add(target)
                if target not in self.contested:
                    self._note_channel(each)

    def _waker(self, step: QueueRecord) -> QueueRecord | None:
        return self._at(step.queued_by) if step.wake in (Wake.EVENT, Wake.LOCK) else None

    def _has_rivals(self, uses: list[Use]) -> bool:
        givers, takers = set[int | None](), set[int | None]()
        for _, step in uses:
            own, other = (givers, takers) if step.waited_in == "send" else (takers, givers)
            own.add(step.event.task)
            if waker := self._waker(step):
                handle = waker.serial if waker.series is None else waker.series
                other.add(waker.event.task or -1 - handle)
        return len(givers) > 1 or len(takers) > 1

    def _note_event(self, uses: list[Use]) -> None:
        """Whatever woke those who came early had set the event for those who came late."""
        wakers = {waker for use in uses if (waker := self._waker(use.step))}
        if len(wakers) == 1:
            [setter] = wakers
            for call, step in uses:
                if step.wake is Wake.PASSED and setter.event.index < call.event.index:
                    self.providers[step] = setter

    def _note_channel(self, uses: list[Use]) -> None:
        sends = [use for use in uses if use.step.waited_in == "send"]
        receives = [use for use in uses if use.step.waited_in == "receive"]
        pairs = list(zip(sends, receives, strict=False))
        # A send that blocked shows the buffer's size, and so which receive makes room for each.
        full = next((use.step for use in sends if use.step.wake is Wake.EVENT), None)
        if full is not None:
            pairs += zip(receives, sends[full.backlog - 1 :], strict=False)
        for giver, taker in pairs:
            if taker.step.wake is Wake.PASSED and giver.call.event.index < taker.call.event.index:
                self.providers[taker.step] = giver.call


def _is_seen_in_full(uses: list[Use]) -> bool:
    backlog = 0
    for _, step in uses:
        backlog += 1 if step.waited_in == "send" else -1
        if step.waited_in not in ("send", "receive") or step.backlog != backlog:
            return False
    return True
