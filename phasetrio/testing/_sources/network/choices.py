"""What the explorer decides about each packet: its delay, its pieces, and whether it is lost.

Choices are counted for each pair of hosts, by the packet. Counting connections instead would
renumber all later choices whenever shrinking changed who connects first. Counting bytes would
break a replay over TLS, whose signatures vary in length.
"""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING

import attrs

from ..._search.descriptions import Description
from ..._search.kinds import BYTE_BY_BYTE, CUT, LATENCY, LATENCY_OF_REST, LOSS, NETWORK_RESET
from ..moments import PARTS, choose_sixteenths

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._search.chooser import Chooser
    from ..._search.kinds import ChoiceKind
    from ..._search.points import Pick
    from ..._search.schedule import ChoiceId
    from .log import Packet

# The cuts of a longer write are only sampled, since they would crowd out every other choice.
_SHORT = 64

# When a write comes a byte at a time, the middle of a long one stays whole.
_SINGLE_AT_START, _SINGLE_AT_END = 12, 4


@attrs.frozen
class Choices:
    """`open_network`'s arguments, and the chooser if the run is being explored."""

    low: float
    high: float
    split: bool
    reset: bool
    loss: bool
    chooser: Chooser | None

    def about(self, packet: Packet) -> PacketChoices:
        pair = 1000 * packet.source.number + packet.target.number
        count = 0 if self.chooser is None else self.chooser.next_id(LATENCY, pair)[2]
        return PacketChoices(self, packet, pair, count)


@attrs.define
class PacketChoices:
    """Each method makes one choice, and may be called once."""

    _options: Choices
    _packet: Packet
    _pair: int
    _count: int

    def delay(self) -> float:
        return self._delay(LATENCY, 3, "")

    def delay_of_rest(self, what: str) -> float:
        """For what follows a cut, or for the copy of a datagram."""
        return self._delay(LATENCY_OF_REST, 2, what)

    def is_reset(self) -> bool:
        if not self._options.reset:
            return False
        packet = self._packet
        pick = self._choose(
            NETWORK_RESET, 2, lambda _: f"the connection was reset in place of {packet}"
        )
        return pick is not None and pick.value == 1

    def copies(self) -> int:
        """How many times a datagram arrives."""
        if not self._options.loss:
            return 1
        packet = self._packet
        pick = self._choose(LOSS, 3, lambda n: f"{packet} was {'lost' if n == 1 else 'repeated'}")
        return 1 if pick is None else (1, 0, 2)[pick.value]

    def pieces(self, data: bytes) -> list[bytes]:
        chooser, packet = self._options.chooser, self._packet
        if chooser is None or not self._options.split or len(data) < 2:
            return [data]

        def describe(value: int) -> str:
            cut = _cut_for(value, len(data))
            before, after = data[max(0, cut - 12) : cut], data[cut : cut + 12]
            return f"{packet} was split between {before!r} and {after!r}"

        if len(data) > 2 and self._matters_on_arrival(
            self._choose(BYTE_BY_BYTE, 2, lambda _: f"{packet} came a byte at a time")
        ):
            packet.note("a byte at a time")
            places = range(len(data) + 1)
            cuts = sorted({*places[: _SINGLE_AT_START + 1], *places[-_SINGLE_AT_END - 1 :]})
            return [data[start:end] for start, end in pairwise(cuts)]
        pick = chooser.choose(
            self._id(CUT), len(data), describe, checksum_input=CUT.name, matters=False
        )
        if len(data) <= _SHORT:
            self._matters_on_arrival(pick)
        else:
            chooser.leave_to_sampling(CUT)
        if not pick.value:
            return [data]
        cut = _cut_for(pick.value, len(data))
        packet.note(f"split after {cut:,} byte{'s' * (cut > 1)}")
        return [data[:cut], data[cut:]]

    def _delay(self, kind: ChoiceKind, listed: int, part: str) -> float:
        low, high, chooser = self._options.low, self._options.high, self._options.chooser
        if chooser is None or low == high:
            return low

        def describe(fraction: float) -> Description:
            subject = f"{part} of {self._packet}" if part else self._packet
            delay = low + fraction * (high - low)
            return Description(f"{subject} took {_ms(delay)} in place of {_ms(low)}")

        value = self._matters_on_arrival(
            choose_sixteenths(chooser, self._id(kind), listed, describe)
        )
        if value:
            self._packet.note(f"{part} delayed".lstrip())
        return high if value == PARTS else low + value / PARTS * (high - low)

    def _id(self, kind: ChoiceKind) -> ChoiceId:
        return kind, self._pair, self._count

    def _choose(self, kind: ChoiceKind, count: int, describe: Callable[[int], str]) -> Pick | None:
        chooser = self._options.chooser
        return None if chooser is None else chooser.choose(self._id(kind), count, describe)

    def _matters_on_arrival(self, pick: Pick | None) -> int:
        """Its value. If even the default never reaches anyone, the search need try no other."""
        if pick is None:
            return 0
        pick.matters = bool(pick.value)
        self._packet.picks.append(pick)
        return pick.value


def _ms(seconds: float) -> str:
    return f"{round(seconds * 1000, 3):.10g} ms"


def _cut_for(value: int, length: int) -> int:
    """Lengths and delimiters are at the ends of a write, so small values are near an end."""
    return (value + 1) // 2 if value % 2 else length - value // 2
