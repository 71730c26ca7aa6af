"""The trace in Chrome's trace-event format: a process per loop, and a thread per phase."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from .._core import Phase
from ._events import Event, dropped_notice

if TYPE_CHECKING:
    from collections.abc import Iterator

FORMAT_VERSION = 1

_TRACKS = {phase: number for number, phase in enumerate(Phase, 1)}


def render_chrome(events: list[Event], limit: int) -> str:
    dropped = events[0].index if events else 0
    entries = [entry for loop in sorted({each.loop for each in events}) for entry in _tracks(loop)]
    if dropped:
        notice = dropped_notice(dropped, limit)
        entries.append({"ph": "i", "s": "g", "name": notice, **_at(events[0], events[0].start)})
    for event in events:
        entries.append(_slice(event))
        if event.cause is not None and event.cause.index >= dropped and not event.cleared:
            entries += _arrow(event.cause, event)
    about = {"format": "phasetrio-trace", "version": FORMAT_VERSION, "dropped": dropped}
    document = {"traceEvents": entries, "displayTimeUnit": "ms", "otherData": about}
    return json.dumps(document, separators=(",", ":"))


def _microseconds(seconds: float) -> float:
    return round(seconds * 1e6, 3)


def _at(event: Event, seconds: float) -> dict[str, Any]:
    return {"ts": _microseconds(seconds), "pid": event.loop, "tid": _TRACKS[event.phase]}


def _tracks(loop: int) -> Iterator[dict[str, Any]]:
    def metadata(name: str, track: int, /, **args: object) -> dict[str, Any]:
        return {"ph": "M", "name": name, "ts": 0, "pid": loop, "tid": track, "args": args}

    yield metadata("process_name", _TRACKS[Phase.MAIN], name=f"phasetrio loop {loop}")
    for phase, track in _TRACKS.items():
        yield metadata("thread_name", track, name=phase.value)
        yield metadata("thread_sort_index", track, sort_index=track)


def _slice(event: Event) -> dict[str, Any]:
    args: dict[str, object] = {"index": event.index, "iteration": event.iteration}
    if event.origin is not None:
        args["scheduled_at"] = str(event.origin)
    if event.cause is not None:
        args["cause"] = event.cause.index
    if event.late is not None:
        args["late_ms"] = round(event.late * 1000, 6)
    entry = {"name": event.name, "cat": event.kind, **_at(event, event.start), "args": args}
    if event.cleared:
        return entry | {"ph": "i", "s": "t", "name": f"cleared {event.name}"}
    return entry | {"ph": "X", "dur": _microseconds(event.duration)}


def _arrow(cause: Event, event: Event) -> list[dict[str, Any]]:
    """Each end has to lie inside a slice. A repeat was queued long after its cause ended."""
    queued = event._ticket.issued
    if not cause.start <= queued < cause.start + cause.duration:
        queued = cause.start + cause.duration / 2
    flow = {"name": "scheduled", "cat": "cause", "id": event.index}
    return [
        {"ph": "s", **flow, **_at(cause, queued)},
        {"ph": "f", "bp": "e", **flow, **_at(event, event.start)},
    ]
