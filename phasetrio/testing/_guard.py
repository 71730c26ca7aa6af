"""Stands over one trio run: holds virtual time for thread jobs, and lets nothing hang."""

from __future__ import annotations

import math
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import pairwise
from time import perf_counter
from typing import TYPE_CHECKING, Any, TypeVar

import outcome
import trio
from trio.lowlevel import wait_task_rescheduled
from trio.testing import MockClock

from .._core import OBSERVERS, Engine, flat_group, is_our_frame
from ._runaway import RunawayDetector, StuckError, bullets
from ._virtual_time import ALL_LOOPS

if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Iterator, Sequence
    from types import FrameType

T = TypeVar("T")

PATIENCE = 5.0
MAX_ITERATIONS = 100_000

_MAX_JOBS = 250_000
_STEPS_PER_ITERATION = 2
_GLANCE = 0.05  # Real seconds between looks at a run that has gone quiet.
_FOREVER = 24 * 60 * 60  # Trio's longest sleep.
_HELD = 1e9  # An autojump threshold that is never met. Infinity would mean a manual clock.


class Guard(RunawayDetector, trio.abc.Instrument):
    def __init__(self, patience: float = PATIENCE, max_iterations: int = MAX_ITERATIONS) -> None:
        super().__init__(max_iterations, max(_MAX_JOBS, max_iterations), self._ran_away)
        self._patience = patience
        self._engines: list[Engine] = []
        self._failure: StuckError | None = None
        self._cancel_scopes: list[trio.CancelScope] = []
        self._body: trio.lowlevel.Task | None = None
        self._threshold: float | None = None
        self._steps: Counter[trio.lowlevel.Task] = Counter()
        self._stepped = True
        self._quiet_since: float | None = None

    @property
    def loops(self) -> int:
        return len(self._engines)

    def run(
        self,
        main: Callable[[], Awaitable[object]],
        clock: trio.abc.Clock | None,
        instruments: Sequence[trio.abc.Instrument] = (),
    ) -> None:
        """Like `trio.run`, but a lone error comes out bare."""
        __tracebackhide__ = True
        errors: list[BaseException] = []
        try:
            trio.run(self._watch, main, clock=clock, instruments=[*instruments, self])
        except BaseExceptionGroup as group:
            errors.append(group)
        except trio.TrioInternalError:
            if self._failure is None:  # Otherwise, a thread that we abandoned came back.
                raise
        if self._failure is not None:
            errors = [self._failure, *(e for e in errors if not _is_echo_of_cancel(e))]
        if errors:
            flat = flat_group(errors)
            for error in flat.exceptions:
                if len(flat.exceptions) == 1 or isinstance(error, KeyboardInterrupt):
                    raise error
            raise flat

    async def _watch(self, main: Callable[[], Awaitable[object]]) -> None:
        __tracebackhide__ = True
        OBSERVERS.set((*OBSERVERS.get(), self))
        ALL_LOOPS.set(self._engines)
        self._clock = trio.lowlevel.current_clock()
        self._root = trio.lowlevel.current_task()
        done = threading.Event()
        token = trio.lowlevel.current_trio_token()
        self._watchdog = threading.Thread(target=self._keep_watch, args=(token, done), daemon=True)
        self._watchdog.start()
        try:
            with self._cancellable():
                await main()
        finally:
            done.set()
            self._watchdog.join()

    @contextmanager
    def body(self) -> Iterator[None]:
        """Mark the program proper, which is cancelled first so that fixtures can tear down."""
        self._body = trio.lowlevel.current_task()
        with self._cancellable():
            yield

    @contextmanager
    def _cancellable(self) -> Iterator[None]:
        with trio.CancelScope() as cancel_scope:
            self._cancel_scopes.append(cancel_scope)
            try:
                yield
            finally:
                self._cancel_scopes.remove(cancel_scope)

    def _fail(self, complaint: str) -> None:
        self._quiet_since = None
        for cancel_scope in reversed(self._cancel_scopes):
            if not cancel_scope.cancel_called:
                cancel_scope.cancel()
                break
        self._failure = self._failure or StuckError(complaint)

    def _abandon_threads(self, failure: StuckError) -> None:
        """The last resort, once cancelling has not helped: it cannot reach a stuck thread."""
        for task in list(_descendants(self._root)):
            codes = [frame.f_code for frame, _ in task.iter_await_frames()]
            if (trio.to_thread.run_sync.__code__, wait_task_rescheduled.__code__) in pairwise(
                codes
            ):
                trio.lowlevel.reschedule(task, outcome.Error(failure))

    # Virtual time

    def opened(self, engine: Engine) -> None:
        self._engines.append(engine)

    def thread_jobs_changed(self, engine: Engine) -> None:
        clock = self._clock
        if not isinstance(clock, MockClock):
            return
        working = any(each.state.thread_jobs for each in self._engines)
        if working and clock.autojump_threshold < _HELD:
            self._threshold, clock.autojump_threshold = clock.autojump_threshold, _HELD
        elif not working and self._threshold is not None:
            clock.autojump_threshold, self._threshold = self._threshold, None

    # Runaways

    def _ran_away(self, complaint: str) -> None:
        # On the real clock a busy loop may just be passing the time until a deadline.
        if isinstance(self._clock, MockClock) or _next_deadline() == math.inf:
            # Not now: a callback is about to start, and must not be cancelled under it.
            advice = "If that is meant, raise max_iterations in the mark."
            trio.lowlevel.current_trio_token().run_sync_soon(self._fail, f"{complaint}\n{advice}")

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        if task.name.startswith("<TrioToken"):  # Our own glances come this way.
            return
        self._stepped = True
        self._quiet_since = None
        if task is self._body:
            self.forgive_iterations()
        self._steps[task] += 1
        limit = self._max_iterations * _STEPS_PER_ITERATION
        if self._steps[task] > limit:
            del self._steps[task]
            if (place := _place_of(task)) is not None:
                self._ran_away(f"Runaway: a task made {limit:,} steps:{bullets([place])}")

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._steps.pop(task, None)

    # Deadlocks

    def before_io_wait(self, timeout: float) -> None:
        # A clock that jumps by itself spins, with no steps, when there is nowhere to jump to.
        if self._quiet_since is None and (timeout >= _FOREVER or not self._stepped):
            self._quiet_since = perf_counter()
        self._stepped = False

    def _keep_watch(self, token: trio.lowlevel.TrioToken, done: threading.Event) -> None:
        while not done.wait(_GLANCE):
            since = self._quiet_since
            if since is not None and perf_counter() - since > _GLANCE:
                with suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._glance, idempotent=True)

    def _glance(self) -> None:
        statistics = trio.lowlevel.current_statistics()
        if self._quiet_since is None or statistics.tasks_runnable:
            return
        moving = not isinstance(self._clock, MockClock) or self._clock.rate > 0
        if moving and statistics.seconds_to_next_deadline < _FOREVER:
            return
        if self._failure is not None:
            self._abandon_threads(self._failure)
        if not self._may_hear_from_outside(statistics.io_statistics):
            self._fail(self._describe_deadlock("every task is waiting, and nothing can wake one"))
        elif perf_counter() - self._quiet_since > self._patience:
            self._fail(
                self._describe_deadlock(f"nothing has happened for {self._patience:g} real seconds")
                + "\nIf it waits for something slow outside the loop, raise patience in the mark."
            )

    def _may_hear_from_outside(self, io: Any) -> bool:
        # The task that we run in has left its own wait, so any other is a user's.
        if io.backend != "epoll" or io.tasks_waiting_read or io.tasks_waiting_write:
            return True
        ours = (self._watchdog, threading.current_thread(), threading.main_thread())
        return bool(trio.to_thread.current_default_thread_limiter().borrowed_tokens) or any(
            thread not in ours and not thread.name.startswith("Trio thread")
            for thread in threading.enumerate()
        )

    def _describe_deadlock(self, why: str) -> str:
        places = [place for task in _descendants(self._root) if (place := _place_of(task))]
        handles = [handle for engine in self._engines for handle in engine.handles()]
        text = f"Deadlock: {why}."
        if places:
            text += f"\nWaiting:{bullets(places)}"
        if handles:
            text += f"\nActive handles:{bullets(handles)}"
        manual = getattr(self._clock, "autojump_threshold", None) == math.inf
        if manual and _next_deadline() < math.inf:
            text += "\nThe clock is manual: move it with 'await phasetrio.testing.advance(...)'."
        return text


def _next_deadline() -> float:
    return trio.lowlevel.current_statistics().seconds_to_next_deadline


def _is_echo_of_cancel(error: BaseException) -> bool:
    """pytest-trio complains when a fixture is cancelled, even if it was we who did it."""
    leaves = flat_group([error]).exceptions
    return all("cancelled the test but didn't raise" in str(leaf) for leaf in leaves)


def _descendants(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    tasks = [task]
    while tasks:
        yield (task := tasks.pop())
        for nursery in task.child_nurseries:
            tasks += sorted(nursery.child_tasks, key=lambda child: child.name)


def _place_of(task: trio.lowlevel.Task) -> str | None:
    """The innermost line of the user's at which a task waits."""
    frames = [(frame, line) for frame, line in task.iter_await_frames() if _is_users(frame)]
    if not frames:
        return None
    frame, line = frames[-1]
    return f"{frame.f_code.co_name}, at {frame.f_code.co_filename}:{line}"


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__name__")).partition(".")[0]
    return not is_our_frame(frame) and package not in ("trio", "pytest_trio", "contextlib")
