"""The trace as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._events import (
    Event,
    dropped_notice,
    milliseconds,
    name_with_host,
    place,
    printable,
    summarize,
)
from ._recording import NOTABLE_PAUSE
from ._records import JOBS, microseconds

if TYPE_CHECKING:
    from ._records import QueueRecord
    from ._snapshot import Snapshot

_RIGHT_ALIGNED = {"loop", "iter", "task", "#", "at ms", "virtual s", "took ms"}

# A longer cell overflows in its own row, and leaves the others alone.
_WIDEST_COLUMN = 50


def render_text(snapshot: Snapshot) -> str:
    records = snapshot.records
    if not records:
        return "No events were recorded."
    loops = {record.loop for record in records} - {0}
    virtual = [record.event for record in records if record.run in snapshot.virtual_runs]
    headings = [
        *(["loop"] if len(loops) > 1 else []),
        *(["iter", "phase"] if loops else []),
        *(["task"] if snapshot.has_steps else []),
        "#",
        *(["at ms"] if len(virtual) < len(records) else []),
        *(["virtual s"] if virtual else []),
        *("took ms", "callback", "cause", "scheduled at", ""),
    ]
    cells = list(map(_cells, records, [None, *(record.event for record in records)]))
    digits = 6 if any(microseconds(event.time) % 1000 for event in virtual) else 3
    for each, record in zip(cells, records, strict=True):
        is_virtual = record.run in snapshot.virtual_runs
        each["virtual s"] = f"{record.event.time:.{digits}f}" if is_virtual else ""
    rows = [[each[heading] for heading in headings] for each in cells]
    renamed = {"callback": "event", "scheduled at": "line"} if snapshot.has_steps else {}
    rows.insert(0, [renamed.get(heading, heading) for heading in headings])
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*rows, strict=True)]
    template = "  ".join(
        f"{{:{'>' if heading in _RIGHT_ALIGNED else '<'}{width or ''}}}"
        for heading, width in zip(headings, widths, strict=True)
    )
    lines = [template.format(*row).rstrip() for row in rows]
    if snapshot.dropped:
        lines.insert(0, dropped_notice(snapshot.dropped, snapshot.limit))
    return "\n".join(lines)


def _cells(record: QueueRecord, previous: Event | None) -> dict[str, str]:
    event = record.event
    is_step = event.kind == "step"
    # A drain is indented under what it follows, and so does not repeat its phase.
    in_drain = event.kind in JOBS or event.cleared
    no_phase = is_step or (in_drain and previous is not None and _slot(previous) == _slot(event))
    return {
        "loop": "" if is_step else str(event.loop),
        "iter": "" if no_phase else str(event.iteration),
        "phase": "" if no_phase else event.phase.value,
        "task": str(event.task or ""),
        "#": str(event.index),
        "at ms": f"{event.start * 1000:.2f}",
        "took ms": "-" if event.cleared else f"{event.duration * 1000:.2f}",
        "callback": f"{'  ' if in_drain else ''}{event.kind} {name_with_host(event)}",
        "cause": f"#{event.cause.index}" if event.cause else "",
        "scheduled at": f"{'waits at ' if is_step and event.origin else ''}{place(event.origin)}",
        "": "; ".join(filter(None, _remarks(record))),
    }


def _slot(event: Event) -> object:
    return event.loop, event.iteration, event.phase


def _remarks(record: QueueRecord) -> list[str]:
    event = record.event
    if event.cleared:
        return [f"cleared by #{event.cleared_by.index}" if event.cleared_by else "cleared"]
    collected = event.gc_time >= NOTABLE_PAUSE
    return [
        printable(record.heard),
        "" if event.late is None else f"{milliseconds(event.late)} late",
        f"{milliseconds(event.gc_time)} of garbage collection" if collected else "",
        *(f"{what} {summarize(error)}" for what, error in record.faults),
    ]
