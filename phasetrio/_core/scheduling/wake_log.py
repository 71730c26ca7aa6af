"""Lets a chain of immediates skip a pass of trio's scheduler, when no other task could notice.

Tasks that are runnable when an immediate is set must step before it runs. But trio shuffles each
pass, and may put them after the check phase's task. So that task normally waits for one extra
pass, which doubles the cost of a chain of immediates.

The wait is needless if no other task is runnable. `current_statistics` could tell us, but it is
slow. So an instrument logs the last two tasks that were woken. If both of them are the check
task, nobody else has been woken for a whole pass. Only a long chain installs that instrument.
"""

from __future__ import annotations

from collections import deque

import trio

# Installing an instrument and removing it costs about as much as this many calls to it.
INSTRUMENT_COST = 40


class WakeLog(trio.abc.Instrument):
    """Remembers the last two tasks that were made runnable, for all the loops of a run."""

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
