"""What `net`, `dgram` and `trace` know of the simulated network, which is in `testing`."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Protocol

import trio

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextvars import Context


# Libraries take a negative `fileno` to mean closed. From here up, none can be a real file's.
FIRST_SIMULATED_FILENO = 2**30


class SimulationError(OSError):
    """Its ``strerror`` says why the simulated network refused, which the code alone would not."""


class SimulatedSocket:
    """It has the methods of a `socket.socket` that does not block, but no selector can watch it.

    Attributes:
        watchers: By `selectors` event, what to call when the socket may have become ready.
        on_network_closed: Called if the socket is still open then.
    """

    watchers: dict[int, Callable[[], object]]
    on_network_closed: Callable[[], object] | None = None

    def is_ready(self, event: int) -> bool:
        raise NotImplementedError


class SimulatedNetwork(Protocol):
    def open_socket(self, family: int, kind: int) -> SimulatedSocket:
        """A socket on the caller's host."""

    def resolve(self, name: str) -> str:
        """The address of a host, or `socket.gaierror`."""


class SimulatedHost(Protocol):
    @property
    def name(self) -> str: ...


NETWORK = trio.lowlevel.RunVar[SimulatedNetwork | None]("phasetrio network", default=None)
HOST: ContextVar[SimulatedHost | None] = ContextVar("phasetrio host", default=None)


def host_name(context: Context | None) -> str | None:
    """The host on which the task or the callback that has this context runs."""
    host = None if context is None else context.get(HOST)
    return None if host is None else host.name
