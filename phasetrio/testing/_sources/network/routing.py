"""Hosts' names, addresses and ports, and which hosts can reach each other."""

from __future__ import annotations

import errno
import socket
from ipaddress import IPv4Address
from typing import TYPE_CHECKING

import attrs

from ...._simulation import HOST, SimulationError
from ...._system.sockets import describe_error

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    import trio

    from .choices import Choices
    from .log import Log
    from .sockets import Address, Socket
    from .timeline import Timeline

ANY = "0.0.0.0"
LOOPBACK = "127.0.0.1"

# If an address leaks to a real socket, the traffic stays on this machine.
_BEFORE_FIRST_ADDRESS = IPv4Address("127.1.0.0")


def error(code: int, why: str = "") -> OSError:
    if why:
        return SimulationError(code, f"{describe_error(code)}: {why}")
    return OSError(code, describe_error(code))


def is_loopback(address: str) -> bool:
    return address.startswith("127.0.")


@attrs.define(eq=False, repr=False)
class Machine:
    """A host, as the network sees it.

    Attributes:
        boot: The one that packets reach. A crash replaces it with a new one, which has no sockets.
        is_down: It has crashed, and no task has been started on it since.
        cut_off: The hosts that a partition keeps it from.
    """

    router: Router
    name: str
    number: int
    address: str
    boot: Boot = attrs.Factory(lambda self: Boot(self), takes_self=True)
    is_down: bool = False
    cut_off: set[Machine] = attrs.Factory(set)
    last_port: int = 0  # The latest that was picked for a socket that asked for none.

    def crash(self) -> None:
        crashed, self.boot, self.is_down = self.boot, Boot(self), True
        crashed.crash()


@attrs.define(eq=False, repr=False)
class Boot:
    """What runs on a host between a start and a crash.

    A crashed task may go on for a while in its ``finally`` blocks. It keeps its own `Boot`, so
    nothing that it does can touch the ports of the restarted host.

    Attributes:
        bound: By kind and port, the sockets that have it.
        receiving: Those of them that a new connection or a datagram can reach.
        nurseries: One for each task that was started on the host.
    """

    machine: Machine
    has_crashed: bool = False
    bound: dict[tuple[int, int], dict[Socket, None]] = attrs.Factory(dict)
    receiving: dict[tuple[int, int], dict[Socket, None]] = attrs.Factory(dict)
    nurseries: dict[trio.Nursery, None] = attrs.Factory(dict)
    sockets: dict[Socket, None] = attrs.Factory(dict)

    @property
    def name(self) -> str:
        return self.machine.name

    def crash(self) -> None:
        self.has_crashed = True
        for each in list(self.sockets):
            each.crashed()
        for nursery in list(self.nurseries):
            nursery.cancel_scope.cancel()

    def receiver(
        self, kind: int, address: str, port: int, source: Address | None = None
    ) -> Socket | None:
        """Of several that share a port, the one that is most particular, or else the latest."""
        sockets = {} if self.has_crashed else self.receiving.get((kind, port), {})
        matches = [
            each
            for each in sockets
            if each.local[0] in (address, ANY) and each.remote in (None, source)
        ]
        matches.sort(key=lambda each: (each.remote is not None, each.local[0] != ANY))
        return matches[-1] if matches else None


class Router:
    """The state that all the hosts of one network share.

    Attributes:
        sockets: Every one that is open, even if its host has crashed.
        is_closing: The block has ended, and is waiting for the tasks of `nursery` to exit.
    """

    def __init__(self, timeline: Timeline, choices: Choices, log: Log) -> None:
        self.timeline = timeline
        self.choices = choices
        self.log = log
        self.by_name: dict[bytes, Machine] = {}
        self.by_address: dict[str, Machine] = {}
        self.sockets: dict[Socket, None] = {}
        self.is_closing = self.is_closed = False
        self.nursery: trio.Nursery | None = None
        self._held: dict[Callable[[], object], None] = {}
        self.main = self.add("main")

    def find(self, name: str) -> Machine | None:
        return self.by_name.get(_spelling(name))

    def add(self, name: str) -> Machine:
        if _spelling(name) in (b"", b"localhost") or _is_numeric(name):
            raise ValueError(f"{name!r} cannot be the name of a host. Use one such as 'db' or 'n1'")
        number = len(self.by_name) + 1
        machine = Machine(self, name, number, str(_BEFORE_FIRST_ADDRESS + number))
        self.by_name[_spelling(name)] = self.by_address[machine.address] = machine
        return machine

    def current_boot(self) -> Boot:
        """A task that was started outside the block counts as being on "main"."""
        boot = HOST.get()
        return boot if isinstance(boot, Boot) and boot.machine.router is self else self.main.boot

    def resolve(self, name: str) -> str:
        if _is_numeric(name):
            return name
        if _spelling(name) == b"localhost":
            return LOOPBACK
        if (machine := self.find(name)) is None:
            raise socket.gaierror(socket.EAI_NONAME, f"the simulated network has no host {name!r}")
        return machine.address

    def route(self, source: Machine, address: str) -> Machine:
        if is_loopback(address):
            return source
        if address not in self.by_address:
            raise error(errno.ENETUNREACH, f"no host of the simulated network is at {address}")
        return self.by_address[address]

    def partition(self, groups: Sequence[set[Machine]]) -> None:
        everyone = set[Machine]().union(*groups)
        for group in groups:
            others = everyone - group
            for machine in group:
                machine.cut_off |= others

    def when_healed(self, fn: Callable[[], object]) -> None:
        self._held[fn] = None

    def heal(self) -> None:
        for machine in self.by_name.values():
            machine.cut_off.clear()
        held, self._held = self._held, {}
        for fn in held:
            fn()

    def begin_closing(self, nursery: trio.Nursery) -> None:
        self.is_closing, self.nursery = True, nursery
        for machine in self.by_name.values():
            machine.boot.crash()
        for each in list(self.sockets):
            each.wake_watchers()  # A task that is shielded from the crash must not wait for ever.

    def close(self) -> None:
        self.is_closed = True
        for each in list(self.sockets):
            if each.on_network_closed is not None:
                each.on_network_closed()
            each.wake_watchers()


def _spelling(name: str) -> bytes:
    """Clients change the case of a name, and encode it, before they look it up."""
    try:
        return name.encode("idna").lower().removesuffix(b".")
    except UnicodeError:
        return b""


def _is_numeric(name: str) -> bool:
    """Trio takes even "1" for an address, and never asks a resolver."""
    try:
        socket.inet_aton(name)
    except (OSError, ValueError):
        return False
    return True
