"""The trace in Chrome's trace-event format.

Version 1 has a process for each loop, and in it a thread for each phase. Version 2 is for a
trace with steps, and adds a process that has a thread for each task.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from .._core import Phase
from ._events import Event, dropped_notice, summarize
from ._recording import NOTABLE_PAUSE

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._records import QueueRecord
    from ._snapshot import Snapshot

_TRACKS = {phase: number for number, phase in enumerate(Phase, 1)}
# Clear of the numbers of loops and phases.
_TASKS = 1_000_000


def render_chrome(snapshot: Snapshot) -> str:
    records, dropped = snapshot.records, snapshot.dropped
    entries = list(_tracks(records))
    if dropped:
        first, notice = records[0].event, dropped_notice(dropped, snapshot.limit)
        entries.append({"ph": "i", "s": "g", "name": notice, **_at(first, first.start)})
    for record in records:
        event = record.event
        entries.append(_slice(record))
        if event.cause is not None and event.cause.index >= dropped and not event.cleared:
            entries += _arrow(event.cause, event)
    version = 2 if snapshot.has_steps else 1
    about = {"format": "phasetrio-trace", "version": version, "dropped": dropped}
    document = {"traceEvents": entries, "displayTimeUnit": "ms", "otherData": about}
    return json.dumps(document, separators=(",", ":"))


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _at(event: Event, seconds: float) -> dict[str, Any]:
    process, track = event.loop, _TRACKS[event.phase]
    if event.kind == "step":
        process, track = _TASKS, _TASKS + (event.task or 0)
    return {"ts": _microseconds(seconds), "pid": process, "tid": track}


def _tracks(records: list[QueueRecord]) -> Iterator[dict[str, Any]]:
    phases = {track: phase.value for phase, track in _TRACKS.items()}
    for loop in sorted({record.loop for record in records} - {0}):
        yield from _process(loop, f"phasetrio loop {loop}", phases)
    steps = (record.event for record in records if record.kind == "step")
    if tasks := {_at(step, 0)["tid"]: _track_name(step) for step in steps}:
        yield from _process(_TASKS, "trio tasks", tasks)


def _track_name(step: Event) -> str:
    return step.name if step.host is None else f"{step.name} on {step.host}"


def _process(process: int, name: str, tracks: dict[int, str]) -> Iterator[dict[str, Any]]:
    def metadata(what: str, track: int, /, **args: object) -> dict[str, Any]:
        return {"ph": "M", "name": what, "ts": 0, "pid": process, "tid": track, "args": args}

    yield metadata("process_name", min(tracks), name=name)
    for track, track_name in tracks.items():
        yield metadata("thread_name", track, name=track_name)
        yield metadata("thread_sort_index", track, sort_index=track)


def _slice(record: QueueRecord) -> dict[str, Any]:
    event = record.event
    args: dict[str, object] = {"index": event.index, "iteration": event.iteration}
    if event.origin is not None and event.kind != "step":
        args["scheduled_at"] = str(event.origin)
    if event.waits_at is not None:
        args["waits_at"] = str(event.waits_at)
    if event.host is not None:
        args["host"] = event.host
    if event.cause is not None:
        args["cause"] = event.cause.index
    if event.late is not None:
        args["late_ms"] = round(event.late * 1000, 6)
    if event.gc_time >= NOTABLE_PAUSE:
        args["gc_ms"] = round(event.gc_time * 1000, 6)
    if record.heard:
        args["heard"] = record.heard
    if record.faults:
        args["error"] = "; ".join(f"{what} {summarize(error)}" for what, error in record.faults)
    entry = {"name": event.name, "cat": event.kind, **_at(event, event.start), "args": args}
    if event.cleared:
        return entry | {"ph": "i", "s": "t", "name": f"cleared {event.name}"}
    return entry | {"ph": "X", "dur": _microseconds(event.duration)}


def _arrow(cause: Event, event: Event) -> list[dict[str, Any]]:
    """It starts with its cause. At any later time, Perfetto may tie it to a "cleared" mark."""
    flow = {"name": "scheduled", "cat": "cause", "id": event.index}
    return [
        {"ph": "s", **flow, **_at(cause, cause.start)},
        {"ph": "f", "bp": "e", **flow, **_at(event, event.start)},
    ]
