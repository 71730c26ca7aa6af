"""`Finding`: one reason for the order of two events."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from .._records import QUEUES, QueueRecord
from ._sentences import DOUBTS, RACES, RULES

Pair: TypeAlias = tuple[QueueRecord, QueueRecord]

_REASONS = RULES | RACES | DOUBTS


@attrs.frozen
class Finding:
    key: str
    reason: str
    rests_on: Pair | None = None  # The reason holds if this pair keeps its order,
    margin: int | None = None  # and if stalls add up to less than this.


def find(
    key: str, a: QueueRecord, b: QueueRecord, rests_on: Pair | None = None, **words: object
) -> Finding:
    first, second = a.event, b.event
    phases = {"first": first.phase.value, "second": second.phase.value, "queued_in": a.phase.value}
    words |= phases | {"a": first.index, "b": second.index, "queue": QUEUES.get(a.kind)}
    return Finding(key, _REASONS[key].format_map(words), rests_on)


def span(micros: int) -> str:
    return f"{(micros + 5) // 10 / 100:.10g} ms"
