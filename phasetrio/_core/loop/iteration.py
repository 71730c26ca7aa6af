"""The order of the phases, and what each one's task does while it holds the token."""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio
from trio.lowlevel import cancel_shielded_checkpoint

from ..base.durations import SECOND, Nanos
from ..base.kinds import Phase
from ..base.parking import ParkingSpot, stay_parked
from ..phases.callbacks import CloseQueue, IdleQueue, PendingQueue, PrepareQueue
from ..phases.dispatcher import TIME_SLICE, Batch, Dispatcher
from ..phases.immediates import ImmediateQueue
from ..phases.timer_queue import TimerQueue

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..scheduling.registry import ScopeRegistry
    from ..scheduling.scope import ScopeState
    from .seams import ReadySource
    from .wake_log import WakeLogReader

MAIN, TIMERS, PENDING, IDLE, PREPARE, POLL, CHECK, CLOSE = Phase

_MOMENT = 5e-6


class Iteration:
    def __init__(
        self,
        registry: ScopeRegistry[ScopeState],
        dispatcher: Dispatcher,
        source: ReadySource,
        wakes: WakeLogReader,
    ) -> None:
        self._loop = registry.loop
        self._registry = registry
        self._dispatcher = dispatcher
        self._source = source
        self._wakes = wakes
        self._script = ParkingSpot()
        self._order = self._phases()
        self._batch: Batch = ()

    def _phases(self) -> Iterator[tuple[Phase, Batch]]:
        """Node's diagram. A phase with nothing to do is skipped, to save a pass of trio's."""
        loop, registry, queues = self._loop, self._registry, self._registry.queues
        may_sleep, poll_has_work = self._dispatcher.may_sleep, self._source.has_work
        timers, pending, idle = queues[TimerQueue], queues[PendingQueue], queues[IdleQueue]
        prepare, check, close = queues[PrepareQueue], queues[ImmediateQueue], queues[CloseQueue]

        while not loop.ended:
            if loop.script_is_waiting:
                loop.iteration = 0
                yield MAIN, ()
            loop.iteration += 1
            if timers.alarm_has_rung():
                yield TIMERS, timers.take()
            if registry.out_of_work and loop.iteration > 1:
                self._check_scopes()  # Node, too, looks for signs of life only here.
            if pending.waiting:
                yield PENDING, pending.take()
            if idle.waiting:
                yield IDLE, idle.take()
            if prepare.waiting:
                yield PREPARE, prepare.take()
            if may_sleep() or poll_has_work():
                yield POLL, ()
            if check.waiting:
                check.begin_phase()
                yield CHECK, ()
            if close.waiting:
                yield CLOSE, close.take()

    def _check_scopes(self) -> None:
        scopes, self._registry.out_of_work = self._registry.out_of_work, {}
        for scope in scopes:
            scope.check_done()

    def _advance(self) -> Phase | None:
        for self._loop.phase, self._batch in self._order:  # noqa: B020
            return self._loop.phase
        return None

    def first_phase(self) -> Phase | None:
        """After the main script, which needs a task of its own only if the loop must wait."""
        timers = self._registry.queues[TimerQueue]
        return self._advance() if self._startup_deadline(timers.time.now()) is None else MAIN

    def _startup_deadline(self, began: Nanos) -> Nanos | None:
        """The last deadline within `startup` of the script's end, unless it has passed."""
        timers, startup = self._registry.queues[TimerQueue], self._loop.startup
        if not startup:
            return None
        deadline = timers.last_deadline_by(began + round(startup * SECOND))
        return deadline if deadline > timers.time.now() else None

    async def run_phase(self, phase: Phase) -> Phase | None:
        """Run a phase, and again if it is next. Returns the one that follows."""
        loop, wakes, stopwatch = self._loop, self._wakes, self._loop.clock.stopwatch
        immediates, last_woken = self._registry.queues[ImmediateQueue], wakes.last_two
        step_began = stopwatch()
        while True:
            if phase is CHECK and not (last_woken[0] is last_woken[1] is wakes.task):
                wakes.note_pass_sat_out()
                await cancel_shielded_checkpoint()  # Tasks that are runnable step first.
                step_began = stopwatch()
            loop.slice_ends = step_began + TIME_SLICE
            if phase is CHECK:
                if not immediates.run_fast():
                    await self._dispatcher.serve(immediates.rest())
            elif phase is POLL:
                await self._source.poll()
            elif phase is MAIN:
                await self._start_up()
            else:
                await self._dispatcher.serve(self._batch)

            following = self._advance()
            if following is not phase:
                wakes.stop()
                return following
            # Other tasks get a turn in every iteration. When none is runnable, a pass can only
            # look for I/O and deadlines, which a moment of real time may wait.
            alone = last_woken[0] is last_woken[1] is wakes.task and loop.clock.is_real
            if not (alone and stopwatch() < step_began + _MOMENT):
                await cancel_shielded_checkpoint()
                step_began = stopwatch()

    async def _start_up(self) -> None:
        """Let the main script drain, then wait for any timer that is about to be due."""
        loop, dispatcher = self._loop, self._dispatcher
        await dispatcher.wait_until_ready(None)
        if loop.script_is_waiting:
            loop.script_is_waiting = False
            self._registry.drain.reserve_turn()
            self._script.unpark()
            await dispatcher.wait_until_ready(None)
        began = self._registry.queues[TimerQueue].time.now()
        while (until := self._startup_deadline(began)) is not None:
            await dispatcher.sleep(until, trio.sleep_forever)
        await dispatcher.wait_until_ready(None)

    async def wait_for_main_phase(self) -> None:
        """Have the loop go back to its start, for a new main script: the caller's next step."""
        self._loop.script_is_waiting = True
        self._loop.wake()
        await self._script.park(stay_parked)

    def end(self) -> None:
        self._wakes.stop()
        self._script.unpark()
