"""The page of a failing run, which may stand beside a passing one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from ._html import render_page
from ._trace import Trace, snapshot

if TYPE_CHECKING:
    import os
    from collections.abc import Callable, Sequence

    from ._records import QueueRecord
    from ._snapshot import Detail, Snapshot


def count_events(trace: Trace) -> int:
    return trace._recording.count


def write_comparison(
    path: str | os.PathLike[str],
    *,
    failing: Trace,
    passing: Trace | None,
    explanation: str,
    schedule: str,
    title: str | None = None,
    error: BaseException | None = None,
    error_lines: int = 0,
    details: Sequence[Detail] = (),
    opening: Sequence[int] = (),
    number_task: Callable[[int], int] = int,
) -> None:
    """Write a page that leads with `details`, of which the first `error_lines` are the error.

    `opening` may give the positions of two details, and it opens comparing their events. Otherwise
    it opens where the runs part or, if they never do, at the error.
    """
    runs = [snapshot(trace) for trace in (failing, passing) if trace is not None]
    runs = [attrs.evolve(run, number_task=number_task) for run in runs]
    crash = runs[0].crash if error is None else error
    runs[0] = attrs.evolve(runs[0], crash=crash, details=details)
    parting = _first_difference(*runs) if passing is not None else None
    comparison = {
        "explanation": explanation,
        "schedule": schedule,
        "errorLines": error_lines,
        "opening": opening,
        "parting": parting,
        "overtaken": None if parting is None else _overtaken(runs[0], runs[1], parting),
    }
    page = render_page(title or Path(path).stem, runs, comparison)
    Path(path).write_text(page, encoding="utf-8")


def write_crash(
    path: str | os.PathLike[str], trace: Trace, error: BaseException, title: str
) -> None:
    """Write the usual page, for a run whose error was caught before it left the recording."""
    page = render_page(title, [attrs.evolve(snapshot(trace), crash=error)])
    Path(path).write_text(page, encoding="utf-8")


def _first_difference(failing: Snapshot, passing: Snapshot) -> int | None:
    """The index of the first event that differs, of those that both have kept."""
    first = max(failing.dropped, passing.dropped)
    ours, theirs = (run.records[first - run.dropped :] for run in (failing, passing))
    for one, other in zip(ours, theirs, strict=False):
        if _identity(one) != _identity(other):
            return one.event.index
    return None if len(ours) == len(theirs) else first + min(len(ours), len(theirs))


def _overtaken(failing: Snapshot, passing: Snapshot, parting: int) -> int | None:
    """When the failing run did what the passing one did at their first difference."""
    expected = [_work(each) for each in passing.records[parting - passing.dropped :][:1]]
    later = failing.records[parting - failing.dropped :]
    index = next((each.event.index for each in later if _work(each) in expected), None)
    return None if index == parting else index


def _work(record: QueueRecord) -> object:
    """What was to run. Sockets and tasks may be named after a port, which differs each time."""
    name = None if record.kind == "io" or record.event.task is not None else record.name
    return record.kind, name, record.event.task, record.origin


def _identity(record: QueueRecord) -> object:
    """The parts of an event that are the same in two runs with the same order."""
    raised = [type(fault.error) for fault in record.faults]
    return _work(record), record.queued_by, record.event.cleared, record.event.waits_at, raised
