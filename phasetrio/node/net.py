"""`phasetrio.net`, opened with Node's names and options.

Servers and sockets are `phasetrio.net`'s own, so their methods are in snake_case and
take seconds. Options may also be keywords, and so may the arguments that Node lacks.
"""

from __future__ import annotations

import ipaddress as _ipaddress
from collections.abc import Mapping as _Mapping
from typing import TYPE_CHECKING, Any, Literal

from ..net import Server as Server
from ..net import Socket as Socket
from ..net import create_connection as create_connection
from ..net import create_server as create_server
from ._options import in_snake_case as _in_snake_case
from ._options import to_keywords as _to_keywords

if TYPE_CHECKING:
    from collections.abc import Callable

__all__ = ["connect", "createConnection", "createServer", "isIP", "isIPv4", "isIPv6"]


def createServer(
    options: _Mapping[str, object] | Callable[[Socket], object] | None = None,
    on_connection: Callable[[Socket], object] | None = None,
    **keywords: Any,
) -> Server:
    """`phasetrio.net.create_server`, with options first if there are any.

    They are ``allowHalfOpen``, ``pauseOnConnect`` and ``noDelay``.
    """
    if callable(options) and on_connection is None:
        options, on_connection = None, options
    known = ("allowHalfOpen", "pauseOnConnect", "noDelay")
    return create_server(on_connection, **_to_keywords(options, known), **_in_snake_case(keywords))


def connect(
    port: int | str | _Mapping[str, object] | None = None, *args: Any, **keywords: Any
) -> Socket:
    """`phasetrio.net.connect`, given a port and a host, a path, or options; then a callback.

    The options are ``port``, ``host``, ``path``, ``allowHalfOpen``, ``noDelay``, ``signal``
    and, in milliseconds, ``timeout``.
    """
    options = _in_snake_case(keywords)
    if isinstance(port, str) and not port.isdecimal():
        port = {"path": port}
    if isinstance(port, _Mapping):
        known = ("port", "host", "path", "allowHalfOpen", "noDelay", "signal", "timeout")
        options |= _to_keywords(port, known)
        port = options.pop("port", None)
        if args:
            (options["callback"],), args = args, ()
    if "timeout" in options:
        options["timeout"] /= 1000
    return create_connection(int(port) if isinstance(port, str) else port, *args, **options)


createConnection = connect


def isIP(text: object) -> Literal[0, 4, 6]:
    """The version of IP that `text` is an address in, or 0 if it is none."""
    try:
        return _ipaddress.ip_address(str(text)).version
    except ValueError:
        return 0


def isIPv4(text: object) -> bool:
    """Whether `text` is an IPv4 address."""
    return isIP(text) == 4


def isIPv6(text: object) -> bool:
    """Whether `text` is an IPv6 address."""
    return isIP(text) == 6
