"""Where to listen or connect: arguments, name look-ups, and errors that say where."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import attrs
import outcome

from .. import _core
from .._simulation import NETWORK, SimulatedNetwork, SimulationError
from .._system import sockets

if TYPE_CHECKING:
    from collections.abc import Callable

    from .._streams import Callback

Address: TypeAlias = tuple[str, int] | str
PathLike: TypeAlias = str | bytes | os.PathLike[str] | os.PathLike[bytes]
Candidate: TypeAlias = tuple[socket.AddressFamily, Any]

DEFAULT_HOST = "127.0.0.1"


@attrs.frozen
class Target:
    """A host and a port or, with no port, the path of a Unix socket."""

    name: str
    port: int | None = None

    @classmethod
    def of(cls, port: object, host: object) -> Target:
        """A host and a port that a user gave."""
        if not isinstance(port, int) or isinstance(port, bool):
            raise TypeError(f"the port must be an int, not {port!r}")
        if not 0 <= port <= 65535:
            raise ValueError(f"the port must be from 0 to 65535, not {port}")
        if not isinstance(host, str):
            raise TypeError(f"the host must be a string, not {host!r}")
        if not host or "\0" in host:
            raise ValueError(f"{host!r} is not a host. For every interface, pass '0.0.0.0' or '::'")
        return cls(host, port)

    def __str__(self) -> str:
        if self.port is None:
            return self.name
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def literal(self) -> list[Candidate] | None:
        """The address, if it needs no look-up."""
        if self.port is None:
            return [(sockets.unix_family(), self.name)]
        try:
            return self._addresses(socket.AI_NUMERICHOST)
        except (OSError, UnicodeError):
            return None

    def look_up(
        self, callback: Callable[[outcome.Outcome[list[Candidate]]], object], family: int = 0
    ) -> _core.Handle:
        """Ask the system's resolver, in a thread that nothing waits for once cancelled."""
        if (network := NETWORK.get()) is not None:
            found = outcome.capture(self._look_up_in, network)
            return _core.set_pending(callback, found).unref()
        job = _core.start_thread_job(
            callback,
            lambda: self._look_up(family),
            f"look-up of {self.name}",
            abandon_on_cancel=True,
        )
        return job.unref()  # Its socket or server decides whether to hold the scope.

    def _look_up_in(self, network: SimulatedNetwork) -> list[Candidate]:
        return [(socket.AF_INET, (network.resolve(self.name), self.port))]

    def _look_up(self, family: int) -> list[Candidate]:
        try:
            return self._addresses(0, family)
        except socket.gaierror as error:
            raise socket.gaierror(error.errno, f"{error.strerror}: {self.name!r}") from None

    def _addresses(self, flags: int, family: int = 0) -> list[Candidate]:
        found = socket.getaddrinfo(
            self.name, self.port, family=family, type=socket.SOCK_STREAM, flags=flags
        )
        return [(its_family, address) for its_family, _, _, _, address in found]

    def explain(self, error: OSError, verb: str) -> OSError:
        """The same kind of error, saying what was tried."""
        if error.errno is None:
            return OSError(f"{error}: {verb} {self}")
        if isinstance(error, SimulationError):
            return OSError(error.errno, f"{error.strerror}: {verb} {self}")
        return OSError(error.errno, f"{sockets.describe_error(error.errno)}: {verb} {self}")

    def explain_all(self, failures: list[tuple[Candidate, OSError]], verb: str) -> OSError:
        """One error for all the addresses that were tried. A refusal says most, so it leads."""
        if len(failures) == 1:
            return self.explain(failures[0][1], verb)
        errors = [Target(*to_pair(raw)).explain(error, verb) for (_, raw), error in failures]
        lead = next((each for each in errors if each.errno == errno.ECONNREFUSED), errors[-1])
        reasons = "; ".join(each.strerror or str(each) for each in errors)
        combined = OSError(lead.errno, f"Could not {verb} {self}. {reasons}")
        combined.__cause__ = ExceptionGroup("one for each address", errors)
        return combined


def parse_arguments(
    port: int | Callback | None,
    host: str | Callback,
    callback: Callback | None,
    path: PathLike | None,
) -> tuple[Target, Callback | None]:
    """Make sense of ``(port, host, callback)``, where the callback may come early."""
    if callable(port) and callback is None:
        port, callback = None, port
    if callable(host) and callback is None:
        callback = host
        host = DEFAULT_HOST
    if callback is not None:
        _core.check_callable(callback)
    if path is not None:
        if port is not None:
            raise TypeError("give a port or a path, not both")
        sockets.unix_family()  # Where there is none, say so at the call.
        name = os.fsdecode(path)
        if not name or name.find("\0") > 0:  # At the start, NUL marks Linux's abstract names.
            raise ValueError(f"{name!r} is not the path of a Unix socket")
        return Target(name), callback
    if not isinstance(port, int):
        raise TypeError(f"the port must be an int, not {port!r}. For a Unix socket, pass path=")
    return Target.of(port, host), callback


def to_address(raw: Any) -> Address | None:
    """An address as the `socket` module gives it, cut down to a pair or a path."""
    if raw is None:  # As macOS gives for a client that has already gone.
        return None
    return to_pair(raw) if isinstance(raw, tuple) else os.fsdecode(raw)


def to_pair(raw: tuple[Any, ...]) -> tuple[str, int]:
    """A link-local IPv6 address means nothing without its interface, so the host keeps that."""
    if len(raw) == 4 and raw[3] and "%" not in raw[0]:
        return f"{raw[0]}%{sockets.zone_of(raw[3])}", raw[1]
    return raw[0], raw[1]


def local_address(sock: socket.socket) -> Address | None:
    try:
        return to_address(sock.getsockname())
    except OSError:  # The BSDs refuse after a reset.
        return None


def open_socket(family: int, kind: int = socket.SOCK_STREAM) -> socket.socket:
    if (network := NETWORK.get()) is not None:
        return cast("socket.socket", network.open_socket(family, kind))
    sock = socket.socket(family, kind)
    sock.setblocking(False)
    if family == socket.AF_INET6:
        # As in Node, "::" takes IPv4 too, whatever the system's default. OpenBSD refuses.
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
    return sock
