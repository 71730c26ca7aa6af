"""The trace as a table."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._events import JOBS, Event, dropped_notice, milliseconds, place, printable

if TYPE_CHECKING:
    from .._core import Phase

_HEADINGS = ("iter", "phase", "#", "at ms", "took ms", "callback", "cause", "scheduled at", "")
_RIGHT_ALIGNED = {"loop", "iter", "#", "at ms", "took ms"}

# A longer cell overflows in its own row, and leaves the others alone.
_WIDEST_COLUMN = 50


def render_text(events: list[Event], limit: int) -> str:
    if not events:
        return "No events were recorded."
    several_loops = any(event.loop != events[0].loop for event in events)
    rows = [["loop", *_HEADINGS]]
    rows += map(_row, events, [None, *events])
    if not several_loops:
        rows = [row[1:] for row in rows]
    widths = [min(_WIDEST_COLUMN, max(map(len, column))) for column in zip(*rows, strict=True)]
    template = "  ".join(
        f"{{:{'>' if heading in _RIGHT_ALIGNED else '<'}{width or ''}}}"
        for heading, width in zip(rows[0], widths, strict=True)
    )
    lines = [template.format(*row).rstrip() for row in rows]
    if events[0].index:
        lines.insert(0, dropped_notice(events[0].index, limit))
    return "\n".join(lines)


def _row(event: Event, previous: Event | None) -> list[str]:
    # A drain is indented under what it follows, and so does not repeat its phase.
    in_drain = event.kind in JOBS or event.cleared
    follows_on = previous is not None and _slot(previous) == _slot(event) and in_drain
    loop, iteration, phase = _slot(event)
    return [
        str(loop),
        "" if follows_on else str(iteration),
        "" if follows_on else phase.value,
        str(event.index),
        f"{event.start * 1000:.2f}",
        "-" if event.cleared else f"{event.duration * 1000:.2f}",
        f"{'  ' if in_drain else ''}{event.kind} {printable(event.name)}",
        f"#{event.cause.index}" if event.cause else "",
        place(event.origin),
        _remark(event),
    ]


def _slot(event: Event) -> tuple[int, int, Phase]:
    return event.loop, event.iteration, event.phase


def _remark(event: Event) -> str:
    if event.cleared:
        return f"cleared by #{event.cleared_by.index}" if event.cleared_by else "cleared"
    return "" if event.late is None else f"{milliseconds(event.late)} late"
