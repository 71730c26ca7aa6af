"""One recording, as the page reads it in `page/run.js`.

A recording may have 100,000 queue records, and an object for each would be slow to parse. So
they are stored in columns. Row n belongs to event n, and the rows after the last event are work
that never ran. To keep numbers short, a cell holds its difference from the last one that is
not null. The names of the columns are part of the format.
"""

from __future__ import annotations

import linecache
import os
import traceback
from itertools import groupby
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from .._core import Origin, Phase
from .._frames import without_runners
from ._events import dropped_notice, members, message_of, printable, summarize, without_escapes
from ._recording import NOTABLE_PAUSE
from ._records import QueueRecord, Wake, due_at, microseconds

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Iterator

    from ._output import Write
    from ._snapshot import Snapshot

H = TypeVar("H", bound="Hashable")

_CONTEXT_LINES = 14
_LONGEST_LINE = 300
_PHASES = {phase: number for number, phase in enumerate(Phase)}
_WAKES = {None: None} | {wake: number for number, wake in enumerate(Wake)}


class _Table(Generic[H]):
    """Stores each distinct value once."""

    def __init__(self) -> None:
        self.values: dict[H, int] = {}

    def number(self, value: H) -> int:
        return self.values.setdefault(value, len(self.values))


def describe_run(snapshot: Snapshot) -> dict[str, Any]:
    ran, dropped = snapshot.records, snapshot.dropped
    records = ran + snapshot.withdrawn + snapshot.waiting
    texts, lines, stacks = _Table[str](), _Table[Origin](), _Table[tuple[int, ...]]()

    def line(origin: Origin | None) -> int | None:
        return origin and lines.number(origin)

    queued: dict[str, Callable[[QueueRecord], int | None]] = {
        "kind": lambda each: texts.number(each.kind),
        "queuedName": lambda each: texts.number(each.name),
        "queuedLine": lambda each: line(each.origin),
        "delay": lambda each: due_at(each.delay),
        "serial": lambda each: each.serial,
        "setAt": lambda each: each.set_at,
        "due": lambda each: each.due,
        "run": lambda each: each.run,
        "loop": lambda each: each.loop,
        "issuer": lambda each: each.queued_by,
        "since": lambda each: each.since,
        "until": lambda each: each.until,
    }
    happened: dict[str, Callable[[QueueRecord], int | None]] = {
        "name": lambda each: texts.number(each.event.name),
        "host": lambda each: None if each.event.host is None else texts.number(each.event.host),
        "heard": lambda each: texts.number(printable(each.heard)),
        "line": lambda each: line(each.event.origin),
        "waitsAt": lambda each: line(each.event.waits_at),
        "thread": lambda each: each.thread,
        "queuedPhase": lambda each: _PHASES[each.phase],
        "queuedIteration": lambda each: each.iteration,
        "isTurn": lambda each: each.is_turn,
        "witnessed": lambda each: each.seen_queued,
        "awaitedAtStartup": lambda each: each.awaited_at_startup,
        "startup": lambda each: each.startup or None,
        "wake": lambda each: _WAKES[each.wake],
        "scheduler": lambda each: each.scheduler,
        "series": lambda each: each.series,
        "previous": lambda each: each.previous,
        "rival": lambda each: each.rival,
        "join": lambda each: each.join.index if each.join else None,
        "waitedIn": lambda each: texts.number(each.waited_in) if each.waited_in else None,
        "waitedOn": lambda each: each.waited_on,
        "backlog": lambda each: each.backlog if each.waited_in else None,
        "timeout": lambda each: each.timeout,
        "locksHeld": lambda each: each.locks_held or None,
        "waitingBy": lambda each: each.waiting_by,
        "phase": lambda each: _PHASES[each.event.phase],
        "iteration": lambda each: each.event.iteration,
        "task": lambda each: each.event.task and snapshot.number_task(each.event.task),
        "ranAt": lambda each: microseconds(each.event.time),
        "start": lambda each: microseconds(each.event.start),
        "duration": lambda each: microseconds(each.event.duration),
        "late": lambda each: due_at(each.event.late),
        "gc": lambda each: _notable(each.event.gc_time),
        "cause": lambda each: each.event.cause and each.event.cause.index,
        "cleared": lambda each: each.event.cleared,
        "clearedBy": lambda each: each.event.cleared_by and each.event.cleared_by.index,
        "callers": lambda each: (
            stacks.number(tuple(map(lines.number, each.callers))) if each.callers else None
        ),
        "clearedAt": lambda each: line(each.cleared_at),
    }
    columns = {name: _differences(map(cell, records)) for name, cell in queued.items()}
    columns |= {name: _differences(map(cell, ran)) for name, cell in happened.items()}
    began = ran[0].event.start if ran else 0
    details = [[text, event, list(map(line, origins))] for text, event, origins in snapshot.details]
    return {
        "details": details,
        "virtualRuns": sorted(snapshot.virtual_runs),
        "count": len(ran),
        "tickets": len(records),
        "dropped": dropped,
        "notice": dropped_notice(dropped, snapshot.limit) if dropped else "",
        "columns": columns,
        **_errors(snapshot, texts),
        "stacks": list(stacks.values),
        "texts": list(texts.values),
        **_sources(list(lines.values)),
        "pauses": [list(map(microseconds, each)) for each in snapshot.pauses if sum(each) > began],
        "output": list(_merge(snapshot.writes)),
        "outputTruncated": snapshot.output_truncated,
    }


def _notable(pause: float) -> int | None:
    return microseconds(pause) if pause >= NOTABLE_PAUSE else None


def _differences(cells: Iterable[int | None]) -> list[int | None]:
    """Nulls at the end are left out."""
    column: list[int | None] = []
    last = 0
    for cell in cells:
        if cell is None:
            column.append(None)
        else:
            column.append(cell - last)
            last = cell
    while column and column[-1] is None:
        column.pop()
    return column


def _errors(snapshot: Snapshot, texts: _Table[str]) -> dict[str, object]:
    """A traceback is stored by its frames, which most errors share with others."""
    known: dict[int, dict[str, object]] = {}

    def describe(error: BaseException) -> dict[str, object]:
        if id(error) not in known:
            pieces = traceback.format_exception(
                type(error), error, without_runners(error.__traceback__)
            )
            known[id(error)] = {
                "summary": summarize(error, first_line=True),
                "traceback": [texts.number(without_escapes(piece)) for piece in pieces],
            }
        return known[id(error)]

    faults = [
        {"index": record.event.index, "what": what, **describe(error)}
        for record in snapshot.records
        for what, error in record.faults
    ]
    if snapshot.crash is None:
        return {"faults": faults, "crash": None}
    first = members(snapshot.crash)[0]
    message = f"{type(first).__name__}: {without_escapes(message_of(first))}"
    crash = {"index": _culprit(snapshot), "message": message, **describe(snapshot.crash)}
    return {"faults": faults, "crash": crash}


def _culprit(snapshot: Snapshot) -> int | None:
    """The first event that raised any part of what ended the program."""
    fatal = {id(member) for member in members(snapshot.crash)} if snapshot.crash else set()
    for record in snapshot.records:
        if any(id(member) in fatal for _, error in record.faults for member in members(error)):
            return record.event.index
    return None


def _sources(origins: list[Origin]) -> dict[str, object]:
    files: dict[str, dict[str, Any]] = {}
    for filename, lineno in dict.fromkeys((each.filename, each.lineno) for each in origins):
        if filename not in files:
            linecache.checkcache(filename)
            files[filename] = {"name": printable(os.path.basename(filename)), "lines": {}}
        for near in range(lineno - _CONTEXT_LINES, lineno + _CONTEXT_LINES + 1):
            if text := linecache.getline(filename, near):
                files[filename]["lines"][near] = text.rstrip()[:_LONGEST_LINE]
    numbers = {filename: number for number, filename in enumerate(files)}
    lines = [[numbers[each.filename], each.lineno, each.function] for each in origins]
    return {"files": list(files.values()), "lines": lines}


def _merge(writes: list[Write]) -> Iterator[tuple[int, int, int, str]]:
    latest = 0  # Threads' writes interleave, and the page searches by position.
    for (position, by_event, is_error), run in groupby(writes, key=lambda write: write[:3]):
        text = without_escapes("".join(write.text for write in run))
        yield max(latest, position), int(by_event and position >= latest), int(is_error), text
        latest = max(latest, position)
