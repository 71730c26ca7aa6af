"""The order of the phases, and what each one's task does while it holds the token.

`Iteration._phases` is Node's event loop, written as a generator. The task that holds the token
runs its phase, asks the generator for the next one, and passes the token to that phase's task.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import trio
from trio.lowlevel import cancel_shielded_checkpoint

from ..base.clock import SECOND, Nanos
from ..base.kinds import Phase
from ..phases.callbacks import CloseQueue, IdleQueue, PendingQueue, PrepareQueue
from ..phases.dispatcher import TIME_SLICE, Batch, Dispatcher, PollPhase
from ..phases.immediates import ImmediateQueue
from ..phases.poller import Poller
from ..phases.timer_queue import TimerQueue
from ..scheduling.instruments import WakeLogReader

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ..scheduling.loop_state import LoopState


MAIN, TIMERS, PENDING, IDLE, PREPARE, POLL, CHECK, CLOSE = Phase

_MAX_SECONDS_WITHOUT_A_PASS = 5e-6


class Iteration:
    def __init__(self, loop: LoopState) -> None:
        self._loop = loop
        self._dispatcher = Dispatcher(loop)
        self._poll = loop.queues[Poller].phase or PollPhase(loop)
        self._wakes = WakeLogReader(loop.trio_run.wake_log)
        self._order = self._phases()
        self._batch: Batch = ()

    def _phases(self) -> Iterator[Phase]:
        """Passing the token costs a pass of trio's scheduler, so we skip phases with no work."""
        loop, queues = self._loop, self._loop.queues
        may_sleep, poll_has_work = self._dispatcher.may_sleep, self._poll.has_work
        timers, pending, idle = queues[TimerQueue], queues[PendingQueue], queues[IdleQueue]
        prepare, check, close = queues[PrepareQueue], queues[ImmediateQueue], queues[CloseQueue]

        while not loop.ended:
            if loop.next_script is not None:
                loop.iteration = 0
                yield MAIN
            loop.iteration += 1
            if timers.alarm_is_due():
                self._batch = timers.take()
                yield TIMERS
            if loop.scopes.out_of_work and loop.iteration > 1:
                self._check_scopes()  # This is where Node decides whether to exit.
            if pending.waiting:
                self._batch = pending.take()
                yield PENDING
            if idle.waiting:
                self._batch = idle.take()
                yield IDLE
            if prepare.waiting:
                self._batch = prepare.take()
                yield PREPARE
            if may_sleep() or poll_has_work():
                yield POLL
            if check.waiting:
                check.begin_phase()
                yield CHECK
            if close.waiting:
                self._batch = close.take()
                yield CLOSE

    def _check_scopes(self) -> None:
        scopes, self._loop.scopes.out_of_work = self._loop.scopes.out_of_work, {}
        for scope in scopes:
            scope.check_done()

    def _begin(self, phase: Phase | None) -> Phase | None:
        if phase is not None:
            self._loop.phase = phase
        return phase

    def first_phase(self) -> Phase | None:
        """The phase after the main script. We stay in MAIN if we must wait for a timer first."""
        timers = self._loop.queues[TimerQueue]
        if self._startup_deadline(timers.time.now()) is not None:
            return MAIN
        return self._begin(next(self._order, None))

    def _startup_deadline(self, began: Nanos) -> Nanos | None:
        """The last deadline within `startup` of the script's end, unless it has passed."""
        timers, startup = self._loop.queues[TimerQueue], self._loop.startup
        if not startup:
            return None
        deadline = timers.last_deadline_by(began + round(startup * SECOND))
        return deadline if deadline > timers.time.now() else None

    async def run_phase(self, phase: Phase) -> Phase | None:
        """Run a phase, and again if it is next. Returns the one that follows."""
        loop, wakes, stopwatch = self._loop, self._wakes, self._loop.clock.stopwatch
        immediates, last_woken = self._loop.queues[ImmediateQueue], wakes.last_two
        drain, step_began = loop.drain, stopwatch()
        try:
            while True:
                is_only_task = last_woken[0] is last_woken[1] is wakes.task  # See `WakeLog`.
                if phase is CHECK and not is_only_task:
                    # Tasks that were runnable when an immediate was set must step before it runs.
                    wakes.note_extra_pass()
                    await cancel_shielded_checkpoint()
                    step_began = stopwatch()
                loop.slice_ends = step_began + TIME_SLICE
                if phase is CHECK:
                    if drain.enter_phase() and immediates.run_fast():
                        drain.leave_phase()
                    else:
                        await self._dispatcher.serve(immediates.rest())
                elif phase is POLL:
                    await self._poll.run()
                elif phase is MAIN:
                    await self._start_up()
                else:
                    await self._dispatcher.serve(self._batch)

                following = next(self._order, None)
                if following is not phase:
                    return self._begin(following)
                # Other tasks must get to run in every iteration. But if none is runnable, a pass
                # would only look for I/O and deadlines, and those can wait a few microseconds.
                is_only_task = last_woken[0] is last_woken[1] is wakes.task
                pass_is_due = step_began + _MAX_SECONDS_WITHOUT_A_PASS
                if not (is_only_task and loop.clock.is_real and stopwatch() < pass_is_due):
                    await cancel_shielded_checkpoint()
                    step_began = stopwatch()
        finally:
            wakes.stop()

    async def _start_up(self) -> None:
        """Let the main script drain, then wait for any timer that is about to be due."""
        loop, dispatcher = self._loop, self._dispatcher
        await self._finish_drain()
        if loop.next_script is not None:
            script, loop.next_script = loop.next_script, None
            loop.drain.wait_for_step()
            script.unpark()
            await self._finish_drain()
        began = self._loop.queues[TimerQueue].time.now()
        while (until := self._startup_deadline(began)) is not None:
            await dispatcher.sleep(until, trio.sleep_forever)
        await self._finish_drain()

    async def _finish_drain(self) -> None:
        self._loop.drain.run()
        await self._loop.drain.wait_until_done()
