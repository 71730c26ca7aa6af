"""Where to listen or connect: arguments, name look-ups, and errors that say where."""

from __future__ import annotations

import os
import socket
from typing import TYPE_CHECKING, Any, TypeAlias

import attrs

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Callable

    import outcome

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

    def __str__(self) -> str:
        if self.port is None:
            return self.name
        return f"[{self.name}]:{self.port}" if ":" in self.name else f"{self.name}:{self.port}"

    def literal(self) -> list[Candidate] | None:
        """The address, if it needs no look-up."""
        if self.port is None:
            return [(socket.AF_UNIX, self.name)]
        try:
            return self._addresses(socket.AI_NUMERICHOST)
        except (OSError, UnicodeError):
            return None

    def look_up(
        self, callback: Callable[[outcome.Outcome[list[Candidate]]], object]
    ) -> _core.Handle:
        """Ask the system's resolver, in a thread that nothing waits for once cancelled."""
        job = _core.start_thread_job(
            callback, self._look_up, f"look-up of {self.name}", abandon_on_cancel=True
        )
        return job.unref()  # Its socket or server decides whether to hold the scope.

    def _look_up(self) -> list[Candidate]:
        try:
            return self._addresses(0)
        except socket.gaierror as error:
            raise socket.gaierror(error.errno, f"{error.strerror}: {self.name!r}") from None

    def _addresses(self, flags: int) -> list[Candidate]:
        found = socket.getaddrinfo(self.name, self.port, type=socket.SOCK_STREAM, flags=flags)
        return [(family, address) for family, _, _, _, address in found]

    def explain(self, error: OSError, verb: str) -> OSError:
        """The same kind of error, saying what was tried."""
        if error.errno is None:
            return OSError(f"{error}: {verb} {self}")
        return OSError(error.errno, f"{os.strerror(error.errno)}: {verb} {self}")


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
        name = os.fsdecode(path)
        if not name or name.find("\0") > 0:  # At the start, NUL marks Linux's abstract names.
            raise ValueError(f"{name!r} is not the path of a Unix socket")
        return Target(name), callback
    if not isinstance(port, int) or isinstance(port, bool):
        raise TypeError(f"the port must be an int, not {port!r}. For a Unix socket, pass path=")
    if not 0 <= port <= 65535:
        raise ValueError(f"the port must be from 0 to 65535, not {port}")
    if not isinstance(host, str):
        raise TypeError(f"the host must be a string, not {host!r}")
    if not host or "\0" in host:
        raise ValueError(f"{host!r} is not a host. For every interface, pass '0.0.0.0' or '::'")
    return Target(host, port), callback


def to_address(raw: Any) -> Address:
    """An address as the `socket` module gives it, cut down to a pair or a path."""
    return (raw[0], raw[1]) if isinstance(raw, tuple) else os.fsdecode(raw)


def open_socket(family: socket.AddressFamily) -> socket.socket:
    sock = socket.socket(family, socket.SOCK_STREAM)
    sock.setblocking(False)
    return sock
