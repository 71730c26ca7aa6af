"""Tells a run that is getting nowhere from one that is only long, so as to end it sooner.

A run is getting somewhere if a variable of some task has a number, a string or a length that
it did not have before, or if virtual time is moving towards a deadline that stays put.
"""

from __future__ import annotations

import math
from collections import deque
from itertools import islice
from typing import TYPE_CHECKING

import trio

from ..._core import Timeout, active_handles, running_loops
from ..._trio_internals.scheduling import deadlines_around
from ..._trio_internals.stacks import frames_of
from .._real_time import cpu_seconds
from .waits import all_tasks, is_users

if TYPE_CHECKING:
    from collections.abc import Hashable, Iterator, Mapping

_LOOK_EVERY = 0.25  # Seconds of CPU.
_STUCK_AFTER = 3.0


class ProgressCheck:
    def __init__(self) -> None:
        self._progressed = cpu_seconds()
        self._next_look = self._progressed + _LOOK_EVERY
        self._values: set[Hashable] = set()
        self._deadlines: set[float] = set()
        self._time = -math.inf
        self.time_moves = self._is_stuck = False

    def is_stuck(self) -> bool:
        now = cpu_seconds()
        if now > self._next_look:
            known, deadlines = len(self._values), set(_deadlines())
            self._values.update(_variables())
            self.time_moves = trio.current_time() > self._time
            nearer = self.time_moves and deadlines & self._deadlines
            if nearer or self._time == -math.inf or len(self._values) > known:
                self._progressed = now
            self._deadlines, self._time = deadlines, trio.current_time()
            # A look takes time for every task. With thousands, it must not become most of the run.
            took = cpu_seconds() - now
            self._next_look = now + took + max(_LOOK_EVERY, 10 * took)
            self._is_stuck = now - self._progressed > _STUCK_AFTER
        return self._is_stuck


def _deadlines() -> Iterator[float]:
    for task in all_tasks():
        yield from filter(math.isfinite, deadlines_around(task))
    for loop in running_loops():
        for handle in active_handles(loop):
            if isinstance(handle, Timeout) and math.isfinite(deadline := handle.deadline or 0):
                yield deadline


def _variables() -> Iterator[Hashable]:
    for task in all_tasks():
        for frame in filter(is_users, frames_of(task)):
            for name, value in _summaries(frame.f_locals, depth=2):
                yield frame.f_code, name, value


def _summaries(variables: Mapping[str, object], depth: int) -> Iterator[tuple[str, Hashable]]:
    for name, value in islice(variables.items(), 100):
        # By exact type, so that none of the user's code runs.
        if type(value) in (int, str, bytes):
            yield name, hash(value)
        elif type(value) in (list, dict, set, deque, bytearray):
            yield name, len(value)  # type: ignore[arg-type]
        elif depth and type(value).__dictoffset__ and not callable(value):  # Nor a Recorder.
            yield from _summaries(object.__getattribute__(value, "__dict__"), depth - 1)
