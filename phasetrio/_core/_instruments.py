"""Hooks into trio's scheduler, shared by all the loops of a run.

Even an idle instrument slows every task's every step, so each of these is
installed only while some loop needs it.
"""

from __future__ import annotations

from collections import deque
from typing import TYPE_CHECKING, TypeAlias

import trio

if TYPE_CHECKING:
    from ._drain import Drain
    from ._engine import Engine
    from ._owner import Owner

# Installing an instrument costs about as much as this many idle calls to it.
_LINGER_STEPS = 40


class Flusher(trio.abc.Instrument):
    """Flushes tick and microtask queues at checkpoints.

    A task cannot do this job: trio shuffles each batch, so it would come before
    the checkpointing task's next step only half the time.
    """

    def __init__(self) -> None:
        self.loops = 0
        self.engines: dict[Engine, None] = {}
        self.waiting: dict[Drain, None] = {}
        self.stepping: Drain | None = None  # Waits for the end of the step in progress.
        self._installed = False
        self._idle_steps = 0

    def install(self) -> None:
        self._idle_steps = 0
        if not self._installed:
            self._installed = True
            trio.lowlevel.add_instrument(self)

    def uninstall(self) -> None:
        if self._installed:
            self._installed = False
            trio.lowlevel.remove_instrument(self)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        if self.waiting:
            # A snapshot, or two loops that feed each other would never yield.
            waiting, self.waiting = self.waiting, {}
            for drain in waiting:
                drain.run()
        else:
            self._idle_steps += 1
            if self._idle_steps > _LINGER_STEPS:
                self.uninstall()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        drain = self.stepping
        if drain is not None:
            self.stepping = None
            drain.step_ended()


class WakeLog(trio.abc.Instrument):
    """Remembers the last two tasks that were made runnable."""

    def __init__(self) -> None:
        self.tasks: deque[trio.lowlevel.Task | None] = deque([None, None], maxlen=2)
        self.task_scheduled = self.tasks.append  # type: ignore[method-assign,assignment]
        self._users = 0

    def acquire(self) -> None:
        self._users += 1
        trio.lowlevel.add_instrument(self)

    def release(self) -> None:
        self._users -= 1
        if not self._users:
            trio.lowlevel.remove_instrument(self)
            self.tasks += (None, None)


class NurseryWatch(trio.abc.Instrument):
    """Tells scopes that have no keeper when their nursery closes, in a step of its parent."""

    def __init__(self) -> None:
        self._by_parent: dict[trio.lowlevel.Task, dict[Owner, None]] = {}

    def add(self, owner: Owner) -> None:
        if not self._by_parent:
            trio.lowlevel.add_instrument(self)
        self._by_parent.setdefault(owner.nursery.parent_task, {})[owner] = None

    def discard(self, owner: Owner) -> None:
        parent = owner.nursery.parent_task
        owners = self._by_parent.get(parent, {})
        if owner in owners:
            del owners[owner]
            if not owners:
                del self._by_parent[parent]
                if not self._by_parent:
                    trio.lowlevel.remove_instrument(self)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if task in self._by_parent:
            for owner in list(self._by_parent[task]):
                owner.notice_closing()


Instruments: TypeAlias = tuple[Flusher, WakeLog, NurseryWatch]

_INSTRUMENTS = trio.lowlevel.RunVar[Instruments]("phasetrio instruments")


def run_instruments() -> Instruments:
    try:
        return _INSTRUMENTS.get()
    except LookupError:
        instruments = Flusher(), WakeLog(), NurseryWatch()
        _INSTRUMENTS.set(instruments)
        return instruments


class Solitude:
    """Tells the check phase whether any other task can be waiting for its step.

    Tasks that were runnable when an immediate was set must step before it runs.
    Trio may put them after the check task in its batch, so the check task has to
    sit out one more pass, unless nobody else has been woken since its last yield but one.
    That halves the cost of a chain of immediates, and is only measured for one.
    """

    __slots__ = ("_log", "_streak", "recent", "task")

    def __init__(self, log: WakeLog) -> None:
        self._log = log
        self._streak = 0
        # The check task is alone if it is both of these, once the log is on.
        self.recent = log.tasks
        self.task: object = self

    def doubt(self) -> None:
        """The check task has had to sit out a pass. Enough in a row pay for the log."""
        self._streak += 1
        if self._streak == _LINGER_STEPS:
            self.task = trio.lowlevel.current_task()
            self._log.acquire()

    def end(self) -> None:
        """The token has gone to another phase."""
        if self._streak >= _LINGER_STEPS:
            self._log.release()
        self._streak = 0
        self.task = self
