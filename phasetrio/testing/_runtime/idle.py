"""Stands over one trio run: holds virtual time for threads and sockets, and lets nothing hang."""

from __future__ import annotations

import math
import threading
import time
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import outcome
import trio
from trio.testing import MockClock, active_thread_count

from ..._core import Engine, is_manual_clock, running_engines
from .._sources.threads import GRACE
from .outside import Outside, has_descriptors, has_signal_receiver, other_threads
from .progress import ProgressCheck
from .runaway import RunawayDetector, StuckError, bullets
from .trio_internals import interrupt
from .virtual_time import seconds_to_next_deadline
from .waits import all_tasks, users_frame

if TYPE_CHECKING:
    from collections.abc import Iterator

    from trio.lowlevel import RunStatistics, Task

    from .._search.chooser import Chooser

MAX_ITERATIONS = 100_000

_MAX_JOBS = 250_000
_STEPS_PER_ITERATION = 2
_FEW_ITERATIONS = 2000  # The limit once a run has failed, or is getting nowhere.
_GLANCE = 0.05  # Real seconds between looks at a run that has gone quiet.
_FOREVER = 24 * 60 * 60  # Trio's longest sleep.
_HELD = 1e9  # An autojump threshold that is never met. Infinity would mean a manual clock.


class Guard(RunawayDetector):
    """Made in the run's main task. The scheduler tells it what trio does."""

    def __init__(self, chooser: Chooser, *, exploring: bool) -> None:
        limits = chooser.limits
        iterations = limits.max_iterations or MAX_ITERATIONS
        jobs = max(_MAX_JOBS, iterations)
        super().__init__(iterations, jobs, self._ran_away)
        self.outside = Outside(limits.patience)
        self.failure: BaseException | None = None
        self._chooser = chooser
        self._exploring = exploring
        self._clock = trio.lowlevel.current_clock()
        self._token = trio.lowlevel.current_trio_token()
        self._loops = 0

        self._body: Task | None = None
        self._steps: dict[Task, int] = {}
        self._unchecked = 0
        self._progress: ProgressCheck | None = None

        self._cancel_scopes: list[trio.CancelScope] = []
        self._failing = self._interrupted = self._abandoned = False
        self._threshold: float | None = None
        self._quiet_since: float | None = None
        self._blocked = self._poked = False
        self._watchdog: tuple[threading.Thread, threading.Event] | None = None

    def close(self) -> None:
        self._release_clock()
        if self._watchdog is not None:
            thread, done = self._watchdog
            done.set()
            thread.join()

    def script_begins(self) -> None:
        self._body = trio.lowlevel.current_task()

    @contextmanager
    def cancellable(self) -> Iterator[None]:
        """The innermost is cancelled first, so that fixtures can tear down."""
        with trio.CancelScope() as cancel_scope:
            self._cancel_scopes.append(cancel_scope)
            try:
                yield
            finally:
                self._cancel_scopes.remove(cancel_scope)

    def end_with(self, error: BaseException) -> None:
        self.failure = self.failure or error
        self._fail_soon(repr(error))

    def _fail_soon(self, complaint: str) -> None:
        """Not now: a callback may be about to start, and must not be cancelled under it."""
        if not self._failing:
            self._failing = True
            self._token.run_sync_soon(self._fail, complaint)

    def _fail(self, complaint: str) -> None:
        """End the run, less gently at each call."""
        self._failing, self._progress = False, None
        self.failure = self.failure or StuckError(complaint)
        self._quiet_since = None
        self.max_iterations = min(self._chooser.limits.max_iterations or math.inf, _FEW_ITERATIONS)
        self._steps.clear()
        if scopes := [scope for scope in self._cancel_scopes if not scope.cancel_called]:
            scopes[-1].cancel()
        elif not self._interrupted:
            self._interrupted = True
            for task in list(all_tasks()):
                if users_frame(task) is not None:
                    interrupt(task, self.failure)
        else:
            self._abandoned = True
            self._poke()

    # What the scheduler tells

    def trio_steps(self) -> None:
        """One of trio's own tasks is about to."""
        self._blocked = False
        if self._abandoned:
            assert self.failure is not None
            raise self.failure  # The last resort is to crash trio's scheduler.
        # A sampled run proves nothing anyway. And at the end, trio makes a call of its own.
        if self._exploring and not self._chooser.is_sampled and self._cancel_scopes:
            calls = trio.lowlevel.current_statistics().run_sync_soon_queue_size - self._poked
            if calls > 0 and not active_thread_count():
                self._chooser.lose_control("a call from a thread, a signal or a finalizer")

    def others_step(self, tasks: list[Task]) -> None:
        self._blocked = False
        self._quiet_since = None
        if self._threshold is not None:
            self._release_clock()
        if self._body in tasks:
            self.forgive_iterations()
        self._unchecked += len(tasks)
        if self._unchecked > 1000:
            self._check_progress()

    def made_steps(self, task: Task, count: int) -> None:
        self._steps[task] = steps = self._steps.get(task, 0) + count
        if steps > self.max_iterations * _STEPS_PER_ITERATION:
            del self._steps[task]
            if (place := _place_of(task)) is not None:
                self._ran_away(f"Runaway: a task made {steps:,} steps:{bullets([place])}")

    def task_exited(self, task: Task) -> None:
        self._steps.pop(task, None)

    def opened(self, engine: Engine) -> None:
        self._loops += 1
        if self._loops > 1:
            self._chooser.lose_control("a second loop")

    # Runaways

    def _check_progress(self) -> None:
        self._unchecked = 0
        if self._chooser.limits.max_iterations is None:
            self._progress = self._progress or ProgressCheck()
            if self._progress.is_hopeless():
                busiest = max(self._steps.values(), default=0) // _STEPS_PER_ITERATION
                # A chain of immediates may keep its count out of sight, and soon meets the limit.
                if busiest or self._progress.time_moves:
                    # Whatever is busiest is now over the limit, and is named.
                    self.max_iterations = min(_FEW_ITERATIONS, busiest or _FEW_ITERATIONS)

    def _ran_away(self, complaint: str) -> None:
        # On the real clock a busy loop may just be passing the time until a deadline.
        if isinstance(self._clock, MockClock) or seconds_to_next_deadline() == math.inf:
            self._fail_soon(f"{complaint}\nIf that is meant, raise max_iterations in the mark.")
        else:
            self._progress = None
            self.max_iterations = self._chooser.limits.max_iterations or MAX_ITERATIONS

    # While no task can run

    def idle(self, timeout: float) -> None:
        """Trio is about to wait for `timeout`, and then perhaps to let the clock jump."""
        statistics = trio.lowlevel.current_statistics()
        if statistics.seconds_to_next_deadline <= 0:
            return
        if statistics.run_sync_soon_queue_size:
            self._poke()  # The thread that made the call may have yet to wake trio.
            return
        working = self.outside.is_working()
        if isinstance(self._clock, MockClock):
            self.outside.deliver_bytes()  # Trio will see them, and then does not jump.
            if working and (
                self.outside.settling or (self._exploring and self.outside.is_working(GRACE))
            ):
                time.sleep(0.0001)
                self._poke()  # Or those in `wait_all_tasks_blocked` would race with the thread.
                return
            nowhere_to_jump = statistics.seconds_to_next_deadline == math.inf
            if working or nowhere_to_jump:
                if self._hold_clock() and not nowhere_to_jump:
                    self._poke()  # Trio has already made up its mind to jump.
            elif self._release_clock():
                self._poke()
                return
        if timeout >= _FOREVER:
            self._wait_for_outside(statistics, working=working)

    def _hold_clock(self) -> bool:
        clock = self._clock
        if not isinstance(clock, MockClock) or clock.autojump_threshold >= _HELD:
            return False
        self._threshold, clock.autojump_threshold = clock.autojump_threshold, _HELD
        return True

    def _release_clock(self) -> bool:
        if self._threshold is None or not isinstance(self._clock, MockClock):
            return False
        self._clock.autojump_threshold, self._threshold = self._threshold, None
        return True

    def _wait_for_outside(self, statistics: RunStatistics, *, working: bool) -> None:
        jobs, patience = self.outside.jobs(), self.outside.patience
        now = time.perf_counter()
        self._quiet_since = self._quiet_since or now
        if working:
            self._glance_soon()
        elif jobs and self.failure is not None:
            for task in list(jobs):  # Cancelling cannot reach a stuck thread.
                trio.lowlevel.reschedule(task, outcome.Error(self.failure))
            self._poke()
        elif not self._may_hear_from_outside(statistics):
            self._deadlock("every task is waiting, and nothing can wake one")
        elif now - self._quiet_since <= patience:
            self._chooser.lose_control("something outside the run")
            self._glance_soon()
        else:
            self._deadlock(
                f"nothing has happened for {patience:g} real seconds",
                "\nIf it waits for something slow outside, raise patience in the mark.",
            )

    def _may_hear_from_outside(self, statistics: RunStatistics) -> bool:
        return (
            statistics.io_statistics.backend != "epoll"  # Others have more kinds of wait.
            or bool(active_thread_count())
            or has_descriptors(statistics)
            or has_signal_receiver()
            or any(thread not in (self._watchdog or ()) for thread in other_threads())
            # Last, since a thread may have made its call and ended just now.
            or bool(trio.lowlevel.current_statistics().run_sync_soon_queue_size)
        )

    def _deadlock(self, why: str, advice: str = "") -> None:
        places = [place for task in all_tasks() if (place := _place_of(task))]
        handles = [handle for engine in running_engines() for handle in engine.handles()]
        text = f"Deadlock: {why}."
        if places:
            text += f"\nWaiting:{bullets(sorted(places))}"
        if handles:
            text += f"\nActive handles:{bullets(handles)}"
        if is_manual_clock(self._clock) and seconds_to_next_deadline() < math.inf:
            text += "\nThe clock is manual: move it with 'await phasetrio.testing.advance(...)'."
        self._fail_soon(text + advice)

    def _poke(self) -> None:
        """Cut trio's wait short, so that `idle` is called again."""
        self._poked = True
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._on_poke, idempotent=True)

    def _on_poke(self) -> None:
        self._poked = False

    def _glance_soon(self) -> None:
        self._blocked = True
        if self._watchdog is None:
            done = threading.Event()
            thread = threading.Thread(target=self._keep_watch, args=[done], daemon=True)
            self._watchdog = thread, done
            thread.start()

    def _keep_watch(self, done: threading.Event) -> None:
        while not done.wait(_GLANCE):
            if self._blocked:
                self._poke()


def _place_of(task: Task) -> str | None:
    """The innermost line of the user's at which a task waits."""
    if (frame := users_frame(task)) is None:
        return None
    return f"{frame.f_code.co_name}, at {frame.f_code.co_filename}:{frame.f_lineno}"
