"""The trace as one page. `page/` holds its markup, style and script."""

from __future__ import annotations

import json
import linecache
import math
import os
from importlib.resources import files
from itertools import groupby, pairwise
from string import Template
from typing import TYPE_CHECKING, Any

from .._core import Phase
from ._events import QUEUES, Event, Ticket, dropped_notice
from ._why import explain

if TYPE_CHECKING:
    from collections.abc import Iterator

    from ._output import Write

FORMAT_VERSION = 1

_CONTEXT_LINES = 14
_LONGEST_LINE = 300
# An explanation can take a walk through all that came before, so only the first get one.
_EXPLAINED = 300
_PHASES = {phase: number for number, phase in enumerate(Phase)}


def render_html(
    events: list[Event],
    waiting: list[Ticket],
    writes: list[Write],
    *,
    title: str,
    limit: int,
    truncated: bool,
) -> str:
    dropped = events[0].index if events else 0
    sites = _Sites()
    tickets = [event._ticket for event in events] + waiting
    data = {
        "format": "phasetrio-trace",
        "version": FORMAT_VERSION,
        "title": title,
        "dropped": dropped,
        "notice": dropped_notice(dropped, limit) if dropped else "",
        "phases": [phase.value for phase in Phase],
        # Columns, which parse much faster than an object for each event.
        # Ticket n is event n's; the rest were still waiting at the end.
        "tickets": {
            "site": [sites.number(ticket) for ticket in tickets],
            "loop": [ticket.loop for ticket in tickets],
            "since": [ticket.since - dropped for ticket in tickets],
            "order": sorted(range(len(tickets)), key=lambda n: _place_in_queue(tickets[n])),
        },
        "events": {
            "phase": [_PHASES[event.phase] for event in events],
            "iteration": [event.iteration for event in events],
            "start": [_microseconds(event.start) for event in events],
            "duration": [_microseconds(event.duration) for event in events],
            "late": [_microseconds(event.late) for event in events],
            "cause": [event.cause and event.cause.index - dropped for event in events],
            "cleared": [int(event.cleared) for event in events],
        },
        "reasons": list(_reasons(events[:_EXPLAINED])),
        "sites": sites.sites,
        "files": sites.files,
        "output": list(_merge(writes, dropped)),
        "outputTruncated": truncated,
    }
    # With no "<" in the data, no name can close the element or open a comment in it.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_asset("page.html"))
    return page.substitute(style=_asset("page.css"), script=_asset("page.js"), data=text)


def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _microseconds(seconds: float | None) -> float | None:
    return None if seconds is None or math.isinf(seconds) else round(seconds * 1e6, 1)


def _place_in_queue(ticket: Ticket) -> tuple[float, int]:
    return ticket.deadline or 0, ticket.serial


def _reasons(events: list[Event]) -> Iterator[tuple[int, str]]:
    for before, event in pairwise(each for each in events if not each.cleared):
        yield event.index - events[0].index, explain(events, before, event)


def _merge(writes: list[Write], dropped: int) -> Iterator[tuple[int, bool, str]]:
    latest = 0  # Threads' writes interleave, and the page searches by position.
    for (position, is_error), run in groupby(writes, key=lambda write: write[:2]):
        latest = max(latest, position - dropped)
        yield latest, is_error, "".join(write.text for write in run)


class _Sites:
    """Each distinct callback and scheduling line, stored once, with the source around it."""

    def __init__(self) -> None:
        self.sites: list[dict[str, object]] = []
        self.files: list[dict[str, Any]] = []
        self._site_numbers: dict[object, int] = {}
        self._file_numbers: dict[str, int] = {}

    def number(self, ticket: Ticket) -> int:
        key = ticket.kind, ticket.name, ticket.origin, ticket.delay
        number = self._site_numbers.setdefault(key, len(self.sites))
        if number == len(self.sites):
            queue, origin = QUEUES.get(ticket.kind, Phase.POLL), ticket.origin
            self.sites.append(
                {
                    "kind": ticket.kind,
                    "name": ticket.name,
                    "queue": queue if isinstance(queue, str) else queue.value,
                    "delay": _microseconds(ticket.delay),
                    "file": origin and self._file(origin.filename, origin.lineno),
                    "line": origin and origin.lineno,
                }
            )
        return number

    def _file(self, filename: str, lineno: int) -> int:
        number = self._file_numbers.setdefault(filename, len(self.files))
        if number == len(self.files):
            linecache.checkcache(filename)
            self.files.append({"name": os.path.basename(filename), "lines": {}})
        for near in range(lineno - _CONTEXT_LINES, lineno + _CONTEXT_LINES + 1):
            if line := linecache.getline(filename, near):
                self.files[number]["lines"][near] = line.rstrip()[:_LONGEST_LINE]
        return number
