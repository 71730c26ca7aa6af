"""The clocks of the `time` module, which run on while virtual time jumps.

By default we only notice that the program has read one, since a test may mean to measure real
time. With `patch_time`, they follow the virtual clock instead.
"""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any

import trio
from trio.testing import MockClock

from .._runtime.control import Source
from .._search.kinds import PATCH_TIME
from .wrapping import CLOCKS, OTHER_CLOCKS, handling, wrapped

if TYPE_CHECKING:
    from .._runtime.scheduler import Scheduler
    from .wrapping import Call

_ID = PATCH_TIME, 0, 1
_CLOCKS = [f"time.{name}" for name in CLOCKS]
_ALL_CLOCKS = [f"time.{name}" for name in CLOCKS + OTHER_CLOCKS]

# Where the patched clocks start, in seconds. They are fixed so that a schedule replays.
_DATE = 1_798_761_600  # 2027-01-01, at midnight UTC.
_UPTIME = 100_000_000  # Later than any real reading that the program took when it was imported.

_READING_TAKES = 1000  # Nanoseconds. Otherwise a loop that waits for the clock would never end.


class Clocks(Source):
    def start(self) -> None:
        chooser = self.chooser
        self._thread = threading.get_ident()
        self._clock: trio.abc.Clock | None = None
        self._offset = 0  # Nanoseconds since the start, less the reading of `_clock`.
        self._was_used = False
        handlers: dict[str, Any] = dict.fromkeys(_ALL_CLOCKS, self._read_real)
        if chooser.limits.patch_time or _ID in chooser.plan:
            handlers |= dict.fromkeys(_CLOCKS, self._read_virtual) | {"time.sleep": self._sleep}
            if _ID in chooser.plan or not chooser.stored:
                chooser.record(_ID, 1, 1, "time", lambda _: "`time` was put on the virtual clock")
        self._cleanup = ExitStack()
        self._cleanup.enter_context(wrapped())
        self._cleanup.enter_context(handling(handlers))

    def attach(self, scheduler: Scheduler) -> None:
        elapsed = self._elapsed()  # In a test's earlier trio runs.
        self._clock = trio.lowlevel.current_clock()
        self._offset += elapsed - self._elapsed()

    def stop(self) -> None:
        self._cleanup.close()
        if not (self._was_used or self.chooser.stored):
            self.chooser.choices.pop(_ID, None)

    def _elapsed(self) -> int:
        return self._offset + (round(self._clock.current_time() * 1e9) if self._clock else 0)

    def _read_real(self, call: Call, *args: object) -> Any:
        can_patch = call.name in _CLOCKS and threading.get_ident() == self._thread
        self.chooser.lose_control(f"{call}{' (try patch_time=True)' * can_patch}")
        return call.original(*args)

    def _read_virtual(self, call: Call) -> Any:
        if threading.get_ident() != self._thread:
            return self._read_real(call)
        self._was_used = True
        scheduler = self.control.scheduler
        if scheduler is not None and scheduler.deadlines is not None:
            scheduler.deadlines.note_reading()
        start = _DATE if call.name.startswith("time.time") else _UPTIME
        nanos = start * 10**9 + self._elapsed()
        self._offset += _READING_TAKES
        return nanos if call.name.endswith("_ns") else nanos / 10**9

    def _sleep(self, call: Call, seconds: float) -> None:
        is_running = self.control.scheduler is not None
        if threading.get_ident() != self._thread or not seconds >= 0:
            call.original(seconds)
        elif not is_running:
            self._was_used = True
            self._offset += round(seconds * 1e9)
        elif isinstance(self._clock, MockClock):
            self._was_used = True
            self._clock.jump(seconds)
        else:
            call.original(seconds)
