"""`record`, and the `Trace` that it gives."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, final

from .._core import OBSERVERS, Observer, live_engine
from ._chrome import render_chrome
from ._html import render_html
from ._lookup import find_event
from ._output import Output
from ._recording import Recording
from ._text import render_text
from ._why import explain

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Iterator
    from contextlib import AbstractContextManager

    from ._events import Event

DEFAULT_LIMIT = 100_000

EventKey: TypeAlias = "Event | int | str | Callable[..., object]"


@final
class Trace:
    """What `record` has seen. It can be read during the recording as well as after."""

    def __init__(self, limit: int = DEFAULT_LIMIT) -> None:
        if not isinstance(limit, int) or isinstance(limit, bool):
            raise TypeError(f"limit must be a whole number of events, not {limit!r}")
        if limit < 1:
            raise ValueError(f"limit must be at least 1, not {limit!r}")
        self._recording = Recording(limit)
        self._output = Output(self._recording)
        self._snapshot: tuple[int, list[Event]] = 0, []

    def __repr__(self) -> str:
        return f"<Trace of {len(self._recording.events)} events, {self.dropped} dropped>"

    @property
    def events(self) -> list[Event]:
        """The events so far, oldest first."""
        if self._snapshot[0] != self._recording.count:
            self._snapshot = self._recording.count, self._copy_events()
        return self._snapshot[1]

    @property
    def limit(self) -> int:
        """The most events that are kept."""
        return self._recording.limit

    @property
    def dropped(self) -> int:
        """How many of the oldest events were dropped to keep to `limit`."""
        return max(0, self._recording.count - self.limit)

    def format(self) -> str:
        """A table of the events, by iteration and phase, in plain text."""
        return render_text(self._copy_events(), self.limit)

    def why(self, a: EventKey, b: EventKey) -> str:
        """Say which rule put one event before the other, or that it was a race.

        Each may be an `Event`, its `~Event.index`, a callback or a callback's name, and they
        may come in either order. A callback that ran more than once means its first run.

        Raises:
            LookupError: if the trace has no such event.
            ValueError: if both mean the same event.
        """
        events = self._copy_events()
        first, second = find_event(events, a), find_event(events, b)
        if first is second:
            raise ValueError(
                f"both arguments mean {first!r}. To compare two runs of one callback, "
                "or two callbacks of one name, pass the events or their indexes"
            )
        return explain(events, first, second)

    def write_chrome(self, path: str | os.PathLike[str]) -> None:
        """Write trace-event JSON for Perfetto: a track per phase, and arrows from causes."""
        Path(path).write_text(render_chrome(self._copy_events(), self.limit), encoding="utf-8")

    def write_html(self, path: str | os.PathLike[str], *, title: str = "phasetrio trace") -> None:
        """Write a page that replays the trace. It is one file, and needs no network.

        It holds the program's output, and the source around each line that scheduled something.
        """
        with self._recording.lock:
            events, writes = self._copy_events(), list(self._output.writes)
        page = render_html(
            events,
            self._recording.waiting(),
            writes,
            title=title,
            limit=self.limit,
            truncated=self._output.truncated,
        )
        Path(path).write_text(page, encoding="utf-8")

    def _copy_events(self) -> list[Event]:
        with self._recording.lock:
            return list(self._recording.events)


def record(limit: int = DEFAULT_LIMIT, *, output: bool = True) -> AbstractContextManager[Trace]:
    """Record the current loop, if there is one, and every loop that opens inside the block.

    Recording never changes the order that the rules give. It does take time, so a
    race may go the other way.

    Args:
        limit: The most events to keep. Past it, the oldest are dropped.
        output: Keep a copy of what is written to `sys.stdout` and `sys.stderr`, for
            `Trace.write_html`.
    """
    return _record_here(Trace(limit), output)


@contextmanager
def _record_here(trace: Trace, output: bool) -> Iterator[Trace]:
    token = OBSERVERS.set((*OBSERVERS.get(), trace._recording))
    try:
        if (engine := live_engine()) is not None:
            engine.observe(trace._recording)
        if output:
            trace._output.start()
        yield trace
    finally:
        trace._output.stop()
        trace._recording.stop()
        OBSERVERS.reset(token)


@contextmanager
def record_everywhere(trace: Trace) -> Iterator[None]:
    """Record the loops of every thread."""
    Observer.everywhere.append(trace._recording)
    try:
        trace._output.start()
        yield
    finally:
        trace._output.stop()
        trace._recording.stop()
        Observer.everywhere.remove(trace._recording)
