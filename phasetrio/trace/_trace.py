"""`record`, and the `Trace` that it gives."""

from __future__ import annotations

from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, final

import trio

from .._core import OBSERVERS, Observer
from ._chrome import render_chrome
from ._html import render_page
from ._lookup import find_record
from ._output import Output
from ._recording import Recording
from ._snapshot import Snapshot
from ._text import render_text
from ._tracer import Tracer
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
        self._tracer: Tracer | None = None
        self._events: tuple[int, list[Event]] = 0, []

    def __repr__(self) -> str:
        return f"<Trace of {len(self._recording.records)} events, {self.dropped} dropped>"

    @property
    def events(self) -> list[Event]:
        """The events so far, oldest first."""
        recording = self._recording
        with recording.lock:
            if self._events[0] != recording.count:
                self._events = recording.count, [each.event for each in list(recording.records)]
            return self._events[1]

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
        return render_text(snapshot(self))

    def why(self, a: EventKey, b: EventKey) -> str:
        """Say which rule put one event before the other, that it was a race, or that it can't tell.

        Each may be an `Event`, its `~Event.index`, a callback or a callback's name, and they
        may come in either order. A callback that ran more than once means its first run.

        Raises:
            LookupError: if the trace has no such event.
            ValueError: if both mean the same event.
        """
        with self._recording.lock:
            records, withdrawn = list(self._recording.records), list(self._recording.withdrawn)
        first, second = find_record(records, a), find_record(records, b)
        if first is second:
            raise ValueError(
                f"both arguments mean {first.event!r}. To compare two runs of one callback, "
                "or two callbacks of one name, pass the events or their indexes"
            )
        return explain(records, withdrawn, first, second)

    def write_chrome(self, path: str | os.PathLike[str]) -> None:
        """Write trace-event JSON for Perfetto: a track for each phase and task, and arrows."""
        Path(path).write_text(render_chrome(snapshot(self)), encoding="utf-8")

    def write_html(self, path: str | os.PathLike[str], *, title: str = "phasetrio trace") -> None:
        """Write a page for searching and replaying the trace: one file, which needs no network.

        It holds the program's output, its errors, and the source around each line that it names.
        """
        Path(path).write_text(render_page(title, [snapshot(self)]), encoding="utf-8")


def snapshot(trace: Trace) -> Snapshot:
    recording = trace._recording
    with recording.lock:
        return Snapshot(
            records=list(recording.records),
            withdrawn=list(recording.withdrawn),
            waiting=trace._tracer.waiting() if trace._tracer else [],
            writes=list(trace._output.writes),
            output_truncated=trace._output.truncated,
            pauses=list(recording.pauses.copy()),
            crash=recording.crash,
            limit=recording.limit,
            virtual_runs=frozenset(recording.virtual_runs),
        )


def record(
    limit: int = DEFAULT_LIMIT, *, output: bool = True, tasks: bool = False
) -> AbstractContextManager[Trace]:
    """Record the current loop, if there is one, and every loop that opens inside the block.

    Recording never changes the order that the rules give. It does take time, so a
    race may go the other way.

    Args:
        limit: The most events to keep. Past it, the oldest are dropped.
        output: Keep a copy of what is written to `sys.stdout` and `sys.stderr`, for
            `Trace.write_html`.
        tasks: Also record each step of every trio task: in the current run, and in any that
            ``trio.run`` starts inside the block. That needs no loop.
    """
    return _record_here(Trace(limit), output, tasks)


@contextmanager
def _record_here(trace: Trace, output: bool, tasks: bool) -> Iterator[Trace]:
    tracer = _start(trace, output, tasks)
    token = OBSERVERS.set((*OBSERVERS.get(), tracer))
    ending = None
    try:
        yield trace
    except BaseException as error:
        ending = error
        raise
    finally:
        stop(trace, ending)
        OBSERVERS.reset(token)


def record_everywhere(trace: Trace, *, tasks: bool) -> None:
    """Record every thread, until `stop`."""
    Observer.everywhere.append(_start(trace, True, tasks))


def _start(trace: Trace, output: bool, tasks: bool) -> Tracer:
    tracer = trace._tracer = Tracer(trace._recording, tasks=tasks)
    tracer.start()
    if output:
        trace._output.start()
    return tracer


def stop(trace: Trace, ending: BaseException | None) -> None:
    """End the recording, if it has not ended. `ending` is what the recorded code raised."""
    tracer, recording = trace._tracer, trace._recording
    if tracer is None or recording.stopped:
        return
    if ending is not None and not isinstance(ending, SystemExit | GeneratorExit | trio.Cancelled):
        recording.crash = ending
    trace._output.stop()
    tracer.stop()
    if tracer in Observer.everywhere:
        Observer.everywhere.remove(tracer)
