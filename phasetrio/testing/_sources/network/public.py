"""`open_network`, `Network` and `Host`."""

from __future__ import annotations

import math
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVarTuple, final

from trio.lowlevel import enable_ki_protection

from ...._core import check_callable, to_seconds
from ...._simulation import HOST, NETWORK
from ..._runtime.control import current_scheduler
from ..._runtime.needs_trio import check_in_trio
from .choices import Choices
from .hidden_nursery import HiddenNursery
from .hooks import simulating
from .host_tasks import HostTasks, stop_varying, task_name
from .log import Log
from .routing import Router
from .timeline import Timeline

if TYPE_CHECKING:
    from collections.abc import AsyncIterator, Awaitable, Callable, Iterable

    import trio

    from ...._core import Delay
    from .routing import Boot, Machine

Ts = TypeVarTuple("Ts")


@asynccontextmanager
async def open_network(
    latency: tuple[Delay, Delay] | Delay = (0.001, 0.05),
    *,
    split: bool = True,
    reset: bool = False,
    loss: bool = False,
) -> AsyncIterator[Network]:
    """Put this trio run's TCP and UDP sockets on a simulated network, until the block ends.

    The block's own code runs on the host ``"main"``. Leaving it crashes every host. In the
    default run, and outside the explorer, everything arrives whole after the lower latency.

    Args:
        latency: The least and the most seconds that a delivery takes, or one number for both.
        split: Whether the explorer may deliver one write as several reads.
        reset: Whether it may reset a connection.
        loss: Whether it may drop or repeat a datagram.
    """
    check_in_trio("open_network")
    low, high = _range_of(latency)
    for name, flag in {"split": split, "reset": reset, "loss": loss}.items():
        if flag not in (True, False):
            raise TypeError(f"{name} must be True or False, not {flag!r}")
    if NETWORK.get() is not None:
        raise RuntimeError("this trio run already has a simulated network. Add hosts to that one")
    scheduler = current_scheduler()
    choices = Choices(low, high, split, reset, loss, scheduler.chooser if scheduler else None)
    with closing(Timeline(scheduler.deadlines if scheduler else None)) as timeline:
        router = Router(timeline, choices, Log(scheduler, timeline.now))
        with simulating(router), closing(router):
            outer = HOST.get()
            HOST.set(router.main.boot)
            try:
                async with HiddenNursery() as nursery:
                    try:
                        yield Network(router, nursery)
                    finally:
                        _crash_every_host(router, nursery)
            finally:
                HOST.set(outer)


def _range_of(latency: Any) -> tuple[float, float]:
    ends = latency if isinstance(latency, tuple | list) else (latency, latency)
    problem = (
        f"latency must be the least and the most seconds, as in (0.001, 0.05), not {latency!r}"
    )
    try:
        low, high = map(to_seconds, ends)
    except (TypeError, ValueError) as error:
        raise (TypeError if isinstance(error, TypeError) else ValueError)(problem) from None
    if not 0 <= low <= high < math.inf:
        raise ValueError(problem)
    return low, high


@final
class Network:
    """What `open_network` gives."""

    def __init__(self, router: Router, nursery: trio.Nursery) -> None:
        self._router = router
        self._tasks = HostTasks(nursery)
        self._hosts: dict[Machine, Host] = {}

    def __repr__(self) -> str:
        return f"<Network of {len(self._router.by_name)} host(s)>"

    def host(self, name: str) -> Host:
        """The host that has this name, in any case of letters. The first call adds it."""
        _check_open(self._router)
        if not isinstance(name, str):
            raise TypeError(f"the name of a host must be a string, not {name!r}")
        machine = self._router.find(name) or self._router.add(name)
        if machine not in self._hosts:
            self._hosts[machine] = Host(machine, self._tasks)
        return self._hosts[machine]

    def partition(self, *groups: Iterable[str | Host]) -> None:
        """Cut each group of hosts off from the other groups, as well as any earlier cuts.

        Bytes and connection attempts between them are held back until `heal`, and datagrams are
        dropped. A host that is in no group still reaches all of them.

        Raises:
            ValueError: if a host is unknown, or is in two groups.
        """
        _check_open(self._router)
        if len(groups) < 2 or any(isinstance(each, str | Host) for each in groups):
            raise TypeError(
                "partition needs two or more lists of hosts, as in partition(['db'], ['web']), "
                f"not {', '.join(map(repr, groups)) or 'none'}"
            )
        sides = [{self._find(each) for each in group} for group in groups]
        seen: set[Machine] = set()
        for side in sides:
            if both := side & seen:
                raise ValueError(f"a host can be on only one side, but {_names(both)} is on two")
            seen |= side
        self._router.partition(sides)
        self._router.log.fault("partition", " | ".join(map(_names, sides)))

    @enable_ki_protection
    def heal(self) -> None:
        """End every partition. What was held back arrives after another delay."""
        _check_open(self._router)
        if any(machine.cut_off for machine in self._router.by_name.values()):
            self._router.log.fault("partition", "healed")
            self._router.heal()

    def _find(self, host: str | Host) -> Machine:
        name = host.name if isinstance(host, Host) else host
        if not isinstance(name, str):
            raise TypeError(f"expected a host or its name, not {host!r}")
        if (machine := self._router.find(name)) is None:
            known = _names(self._router.by_name.values())
            raise ValueError(f"this network has no host {name!r}. Its hosts are {known}")
        return machine


@final
class Host:
    """A machine with its own address and ports. `Network.host` gives one."""

    def __init__(self, machine: Machine, tasks: HostTasks) -> None:
        self._machine = machine
        self._tasks = tasks

    def __repr__(self) -> str:
        return f"<Host {self.name!r} at {self.address}>"

    @property
    def name(self) -> str:
        """What other hosts connect to."""
        return self._machine.name

    @property
    def address(self) -> str:
        """Its IP address, in 127.0.0.0/8."""
        return self._machine.address

    def start_soon(
        self, async_fn: Callable[[*Ts], Awaitable[object]], *args: *Ts, name: object = None
    ) -> None:
        """As for a nursery. The task, and all that it starts, runs on this host.

        If the host has crashed, this restarts it.
        """
        run = partial(self._tasks.run, self._boot_for(async_fn), async_fn, *args)
        self._tasks.nursery.start_soon(run, name=name or task_name(async_fn))

    async def start(
        self, async_fn: Callable[..., Awaitable[object]], *args: object, name: object = None
    ) -> Any:
        """Like `start_soon`, but waits for ``task_status.started``, as a nursery's does.

        Raises:
            RuntimeError: if the host crashes before that.
        """
        boot = self._boot_for(async_fn)
        run = partial(self._tasks.run, boot, async_fn)
        try:
            return await self._tasks.nursery.start(run, *args, name=name or task_name(async_fn))
        except RuntimeError as error:
            if boot.has_crashed:
                error.add_note(f"The host {self.name!r} crashed while the task was starting.")
            raise

    @enable_ki_protection
    def crash(self) -> None:
        """Silence the host's sockets, and then cancel its tasks. Its ports are free at once."""
        machine, router = self._machine, self._machine.router
        _check_open(router)
        if machine is router.main:
            raise RuntimeError(
                "'main' cannot crash, since it runs the block itself. Use another host"
            )
        if not (machine.is_down or router.is_closing):
            router.log.fault(self.name, "crashed")
            stop_varying(machine.boot)
            machine.crash()

    def _boot_for(self, async_fn: object) -> Boot:
        machine = self._machine
        _check_open(machine.router)
        check_callable(async_fn)
        if machine.is_down:
            machine.is_down = False
            machine.router.log.fault(self.name, "restarted")
        return machine.boot


@enable_ki_protection
def _crash_every_host(router: Router, nursery: trio.Nursery) -> None:
    for machine in router.by_name.values():
        stop_varying(machine.boot)
    nursery.cancel_scope.cancel()
    router.begin_closing(nursery)


def _check_open(router: Router) -> None:
    if router.is_closed:
        raise RuntimeError("this simulated network has closed, since its block has ended")


def _names(machines: Iterable[Machine]) -> str:
    return ", ".join(each.name for each in sorted(machines, key=lambda each: each.number))
