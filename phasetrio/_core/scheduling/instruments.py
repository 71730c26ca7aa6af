"""The trio instruments that the loops of one trio run share.

An instrument is called at every step of every task, which slows down tasks that have nothing
to do with us. So each of these is installed only while it is needed.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, Any, Literal
from weakref import WeakKeyDictionary

import trio

from ..base.errors import LOGGER, NoLoopError
from ..base.safety import never_raising

if TYPE_CHECKING:
    from collections.abc import Callable

    from .drain import Drain
    from .loop_state import LoopState

# Installing an instrument and removing it costs about as much as this many calls to it.
INSTRUMENT_COST = 40


class _StepHook(trio.abc.Instrument):
    """Calls `fn` at every step, from `install` until that has long had nothing to do."""

    def __init__(
        self, name: str, fn: Callable[[object], None], on_error: Callable[[BaseException], None]
    ) -> None:
        self.steps_left = 0  # At 0, it is not installed.
        setattr(self, name, never_raising(fn, on_error))  # Trio drops an instrument that raises.

    def install(self) -> None:
        trio.lowlevel.add_instrument(self)
        self.steps_left = INSTRUMENT_COST

    def note_idle_step(self) -> None:
        if self.steps_left > 1:
            self.steps_left -= 1
        else:
            trio.lowlevel.remove_instrument(self)
            self.steps_left = 0


class Flusher:
    """Runs a drain between two of trio's steps.

    A task that queues a tick must find it done after its next checkpoint::

        next_tick(log.append, "tick")
        await trio.lowlevel.checkpoint()
        assert log == ["tick"]

    The obvious way is to wake a task that runs the drain. But trio shuffles the tasks of each
    pass, so that task would come first only half the time. An instrument always comes first.

    It can't help if the drain is waiting for another task's step. The tick then runs after that.
    """

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._scheduled: dict[Drain, None] = {}
        self._in_step: Drain | None = None
        self._before_steps = _StepHook("before_task_step", self._run_scheduled, on_error)
        self._after_steps = _StepHook("after_task_step", self._end_step, on_error)

    def run_before_next_step(self, drain: Drain) -> None:
        self._scheduled[drain] = None
        if not self._before_steps.steps_left:
            self._before_steps.install()
        self._before_steps.steps_left = INSTRUMENT_COST

    def notify_after_this_step(self, drain: Drain) -> None:
        """Call `drain.end_step` when the current task next yields."""
        self._in_step = drain
        if not self._after_steps.steps_left:
            self._after_steps.install()
        self._after_steps.steps_left = INSTRUMENT_COST

    def forget_this_step(self) -> Drain | None:
        """Undo `notify_after_this_step`. Returns the drain that had asked, if any."""
        drain, self._in_step = self._in_step, None
        return drain

    def _run_scheduled(self, _: object) -> None:
        if not self._scheduled:
            self._before_steps.note_idle_step()
            if self._scheduled:  # A finalizer has just queued a job.
                self._before_steps.install()
            return
        # Take a snapshot, or two loops that queue jobs for each other would never yield.
        scheduled, self._scheduled = self._scheduled, {}
        for drain in scheduled:
            try:
                drain.run()
            except BaseException as error:
                drain.loop.crash(error)

    def _end_step(self, _: object) -> None:
        drain, self._in_step = self._in_step, None
        if drain is None:
            self._after_steps.note_idle_step()
            return
        try:
            drain.end_step()
        except BaseException as error:
            drain.loop.crash(error)


class TaskHooks(trio.abc.Instrument):
    """Calls functions when particular tasks have stepped, or have exited.

    Trio has no callback for a nursery's closing, so a nursery's scope finds out with these.
    """

    def __init__(
        self,
        name: Literal["after_task_step", "task_exited"],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self._by_task: dict[trio.lowlevel.Task, dict[object, Callable[[], None]]] = {}
        setattr(self, name, never_raising(self._call_hooks, on_error))

    def add(self, task: trio.lowlevel.Task, key: object, fn: Callable[[], None]) -> None:
        if not self._by_task:
            trio.lowlevel.add_instrument(self)
        self._by_task.setdefault(task, {})[key] = fn

    def discard(self, task: trio.lowlevel.Task, key: object) -> None:
        del self._by_task[task][key]
        if not self._by_task[task]:
            del self._by_task[task]
            if not self._by_task:
                trio.lowlevel.remove_instrument(self)

    def _call_hooks(self, task: trio.lowlevel.Task) -> None:
        if task in self._by_task:
            for fn in list(self._by_task[task].values()):
                fn()


class WakeLog(trio.abc.Instrument):
    """Lets a chain of immediates skip a pass of trio's scheduler, when no task could notice.

    Tasks that are runnable when an immediate is set must step before it runs. But trio shuffles
    each pass, and may put them after the check phase's task. So that task normally waits for one
    extra pass, which doubles the cost of a chain of immediates.

    The wait is needless if no other task is runnable. `current_statistics` could tell us, but it
    is slow. So we log the last two tasks that were woken. If both of them are the check task,
    nobody else has been woken for a whole pass. Only a long chain installs this instrument.
    """

    def __init__(self) -> None:
        self.last_two: deque[object] = deque([None, None], maxlen=2)
        self.task_scheduled = self.last_two.append  # type: ignore[method-assign,assignment]
        self._readers: dict[WakeLogReader, None] = {}

    def add_reader(self, reader: WakeLogReader) -> None:
        self._readers[reader] = None
        trio.lowlevel.add_instrument(self)

    def remove_reader(self, reader: WakeLogReader) -> None:
        self._readers.pop(reader, None)
        if not self._readers:
            self.last_two += (None, None)
            trio.lowlevel.remove_instrument(self)


class WakeLogReader:
    """For one loop. Its check task is alone if `task` is both entries of `last_two`."""

    __slots__ = ("_extra_passes", "_log", "last_two", "task")

    def __init__(self, log: WakeLog) -> None:
        self._log = log
        self._extra_passes = 0
        self.last_two = log.last_two
        self.task: object = self  # Until the log is installed, this matches no entry.

    def note_extra_pass(self) -> None:
        self._extra_passes += 1
        if self._extra_passes == INSTRUMENT_COST:
            self.task = trio.lowlevel.current_task()
            self._log.add_reader(self)

    def stop(self) -> None:
        self._extra_passes = 0
        if self.task is not self:
            self.task = self
            self._log.remove_reader(self)


class TrioRun:
    """What the loops of one trio run share."""

    def __init__(self) -> None:
        self.loops: dict[LoopState, None] = {}
        self.shared_loop: LoopState | None = None  # For a nursery that has no other to join.
        # Each nursery's `Scope` in each loop. A scope can refer back to its nursery, so a table
        # for the whole process might never let go of either.
        self.nursery_scopes: WeakKeyDictionary[trio.Nursery, tuple[Any, ...]] = WeakKeyDictionary()
        self.flusher = Flusher(self._crash_every_loop)
        self.step_hooks = TaskHooks("after_task_step", self._crash_every_loop)
        self.exit_hooks = TaskHooks("task_exited", self._crash_every_loop)
        self.wake_log = WakeLog()

    def _crash_every_loop(self, error: BaseException) -> None:
        for loop in self.loops:
            loop.crash(error)
        if not self.loops:
            LOGGER.error("An error was raised after the last loop had ended", exc_info=error)


_TRIO_RUN = trio.lowlevel.RunVar[TrioRun]("phasetrio")


def this_run() -> TrioRun:
    try:
        return _TRIO_RUN.get()
    except RuntimeError:
        raise NoLoopError(
            "no trio run is on this thread. Get the scope on its nursery's own thread, and "
            "from here use scope.call_threadsafe(fn, *args)"
        ) from None
    except LookupError:
        run = TrioRun()
        _TRIO_RUN.set(run)
        return run


def running_loops() -> list[LoopState]:
    """Every loop of this trio run, oldest first."""
    return list(this_run().loops)
