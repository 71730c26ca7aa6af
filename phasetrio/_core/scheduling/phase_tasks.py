"""A task and a nursery for each phase, and the token that lets one of them run at a time.

A phase's task runs its callbacks, passes the token to the next phase that has work, and parks.
Any task that those callbacks start is a child of the phase, in that phase's nursery.

Starting all eight tasks would multiply the cost of opening a loop, and most loops use only a
few. So each starts when it is first needed. Its nursery opens only at its first step, and any
task that is started in the phase before then waits in a list.
"""

from __future__ import annotations

from contextvars import Context
from typing import TYPE_CHECKING

import trio
from trio.lowlevel import enable_ki_protection

from ..base.origins import own_task
from ..base.parking import ParkingSpot

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable

    from ..base.kinds import Phase
    from .loop_state import LoopState

    # Runs a phase, and returns the one to pass the token to, or None when the loop has ended.
    RunPhase = Callable[[Phase], Awaitable[Phase | None]]
    Start = tuple[Context, Callable[[], Awaitable[object]], str]


class PhaseTasks:
    def __init__(self, loop: LoopState) -> None:
        self._loop = loop
        self._token_holder: Phase | None = None
        self._ended = False
        self._parent: tuple[trio.Nursery, RunPhase] | None = None
        self._nurseries: dict[Phase, trio.Nursery] = {}
        self._spots: dict[Phase, ParkingSpot] = {}
        # The tasks that are waiting for their phase to open its nursery.
        self._waiting: dict[Phase, list[Start]] = {}

    def start(self, nursery: trio.Nursery, run_phase: RunPhase) -> None:
        wanted = list(self._waiting)
        self._parent = nursery, run_phase
        for phase in wanted:
            self._start_phase(phase)

    @property
    def nursery(self) -> trio.Nursery | None:
        """The one that holds the phases' tasks."""
        return None if self._parent is None else self._parent[0]

    def forget_tasks(self) -> None:
        self._parent = None
        self._nurseries.clear()

    def start_soon(
        self, phase: Phase, context: Context, async_fn: Callable[[], Awaitable[object]], name: str
    ) -> None:
        """Start a task as a child of a phase, in a copy of `context`, which must not be in use."""
        if phase not in self._nurseries:
            self._ensure_task(phase)
            self._waiting[phase].append((context, async_fn, name))
        else:
            start_soon: Callable[..., None] = self._nurseries[phase].start_soon
            context.run(start_soon, async_fn, name=name)

    def _ensure_task(self, phase: Phase) -> None:
        if phase not in self._waiting:
            self._waiting[phase] = []
            self._start_phase(phase)

    def _start_phase(self, phase: Phase) -> None:
        if self._parent is not None:
            nursery, run_phase = self._parent
            Context().run(lambda: nursery.start_soon(self._run, phase, run_phase, name=phase.value))

    @own_task
    @enable_ki_protection
    async def _run(self, phase: Phase, run_phase: RunPhase) -> None:
        async with trio.open_nursery() as nursery:
            with self._loop.crash_on_error:
                spot = self._spots[phase] = ParkingSpot()
                self._nurseries[phase] = nursery
                for start in self._waiting.pop(phase):
                    self.start_soon(phase, *start)
                while not self._ended:
                    if self._token_holder is phase:
                        self.pass_token(await run_phase(phase))
                    else:
                        await spot.park()

    def pass_token(self, phase: Phase | None) -> None:
        self._token_holder = phase
        if phase is None:
            self._ended = True
            for spot in list(self._spots.values()):
                spot.unpark()
        elif phase in self._spots:
            self._spots[phase].unpark()
        else:
            self._ensure_task(phase)
