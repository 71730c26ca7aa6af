"""Stands in for the loop of a program that has not been seen to use one.

`explore` runs every program as the main script of a loop. For a small program of plain trio,
opening and closing that loop is more than a third of a run. So the search may leave it out, if
such a run is sure to meet the same choices as it would with the loop. That takes two things:

- An unused loop makes two steps before it falls asleep, and schedules count those passes. We
  start a task that makes the same two steps.
- If the program does look for the loop after all, the run must end so that it can be made again.
  Every way to find the current loop asks the current scope, so we put this object there.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn, cast

import trio

from ..._core import CURRENT, LoopState, Observer, own_task

if TYPE_CHECKING:
    from ..._core import Work


class _LoopNeeded(BaseException):
    """The program asked for the loop in a run that has none. The explorer will run it again."""


class LoopUse(Observer):
    """Notes whether a program has needed its loop."""

    def __init__(self, *, has_loop: bool) -> None:
        self.is_needed = False
        self._has_loop = has_loop

    def queued(self, work: Work) -> None:
        self.is_needed = True

    def opened(self, loop: LoopState) -> None:
        self.is_needed |= not self._has_loop


class _NoLoop:
    def __init__(self, use: LoopUse) -> None:
        self._use = use

    def __getattr__(self, name: str) -> NoReturn:
        self._use.is_needed = True
        raise _LoopNeeded


def stand_in_for_loop(use: LoopUse) -> None:
    """Call this in the main script's first step."""
    CURRENT.set(cast("Any", _NoLoop(use)))
    trio.lowlevel.spawn_system_task(_make_two_steps, name="phasetrio loop")


def is_loop_left_out() -> bool:
    return type(cast("object", CURRENT.get())) is _NoLoop


@own_task
async def _make_two_steps() -> None:
    await trio.lowlevel.cancel_shielded_checkpoint()
