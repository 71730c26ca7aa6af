"""Notes what the network does, for the details of a failure."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from ..._search.descriptions import NetworkEvent

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..._runtime.scheduler import Scheduler
    from ..._search.points import Pick
    from .routing import Machine
    from .sockets import Socket

_MOST_BYTES_SHOWN = 48


def show_bytes(data: bytes) -> str:
    shown = data[:_MOST_BYTES_SHOWN]
    if len(repr(shown)) > 2 * _MOST_BYTES_SHOWN:  # Mostly escapes, which say little.
        shown = shown[:8]
    return repr(data) if len(shown) == len(data) else f"{shown!r}... ({len(data):,} bytes)"


@attrs.define(eq=False)
class Packet:
    """One write, datagram or signal, on its way from one host to another.

    Attributes:
        content: The bytes, or else some words such as "a reset".
        picks: The choices about it. They cannot matter unless it gets as far as `mattered`.
    """

    source: Machine
    target: Machine
    content: bytes | str
    event: NetworkEvent | None = None
    picks: list[Pick] = attrs.Factory(list)

    def __str__(self) -> str:
        return f"{self.what} from {self.source.name} to {self.target.name}"

    @property
    def what(self) -> str:
        return self.content if isinstance(self.content, str) else show_bytes(self.content)

    @property
    def is_cut_off(self) -> bool:
        return self.target in self.source.cut_off

    def mattered(self) -> None:
        for pick in self.picks:
            pick.matters = True

    def note(self, words: str) -> None:
        if self.event is not None and words not in self.event.fate:
            self.event.fate.append(words)
            self.event.is_fault = True

    def note_end(self, words: str, *, is_fault: bool = False) -> None:
        if self.event is not None:
            self.event.ends.append((words, self.source.router.timeline.now()))
            self.event.is_fault |= is_fault


class Log:
    """It keeps nothing for a run that will not be shown."""

    def __init__(self, scheduler: Scheduler | None, now: Callable[[], float]) -> None:
        self._now = now
        self._scheduler = None if scheduler is None or scheduler.chooser.is_quick else scheduler

    def packet(self, sender: Socket, target: Machine, port: int, content: bytes | str) -> Packet:
        packet = Packet(sender.boot.machine, target, content)
        if self._scheduler is not None:
            subject = f"{sender.boot.name}:{sender.local[1]} -> {target.name}:{port}"
            packet.event = self._add(self._scheduler, subject, packet.what)
        return packet

    def fault(self, subject: str, what: str) -> None:
        if self._scheduler is not None:
            event = self._add(self._scheduler, subject, what)
            event.is_fault, event.is_packet = True, False

    def _add(self, scheduler: Scheduler, subject: str, what: str) -> NetworkEvent:
        running = scheduler.running()
        task = None if running is None else running.number
        event = NetworkEvent(self._now(), scheduler.pass_number, task, subject, what)
        scheduler.chooser.network_events.append(event)
        return event
