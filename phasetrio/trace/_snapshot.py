"""A recording at one moment, for the writers."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import attrs

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from .._core import Origin
    from ._output import Write
    from ._recording import Pause
    from ._records import QueueRecord


class Detail(NamedTuple):
    """One line of the account of a failure, with the event and the source that it is about."""

    text: str
    event: int | None
    lines: Sequence[Origin]


@attrs.frozen
class Snapshot:
    records: list[QueueRecord]  # One for each event.
    withdrawn: list[QueueRecord]  # These left their queues with no event,
    waiting: list[QueueRecord]  # and these never left.
    writes: list[Write]
    output_truncated: bool
    pauses: list[Pause]
    crash: BaseException | None
    limit: int
    virtual_runs: frozenset[int]  # The trio runs that were not on the real clock.
    details: Sequence[Detail] = ()
    number_task: Callable[[int], int] = int  # So that a page can number tasks as its details do.

    @property
    def dropped(self) -> int:
        return self.records[0].event.index if self.records else 0

    @property
    def has_steps(self) -> bool:
        return any(record.kind == "step" for record in self.records)
