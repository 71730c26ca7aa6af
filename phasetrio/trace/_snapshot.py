"""A recording at one moment, for the writers."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from ._output import Write
    from ._recording import Pause
    from ._tickets import Ticket


@attrs.frozen
class Snapshot:
    tickets: list[Ticket]  # One for each event.
    withdrawn: list[Ticket]  # These left their queues with no event,
    waiting: list[Ticket]  # and these never left.
    writes: list[Write]
    output_truncated: bool
    pauses: list[Pause]
    crash: BaseException | None
    limit: int

    @property
    def dropped(self) -> int:
        return self.tickets[0].event.index if self.tickets else 0

    @property
    def has_steps(self) -> bool:
        return any(ticket.kind == "step" for ticket in self.tickets)
