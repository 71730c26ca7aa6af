"""Node's ``net`` module: TCP and Unix servers and sockets, as event emitters."""

from .._exports import publish as _publish
from ._clients import connect, create_connection, from_stream
from ._server import Server, create_server
from ._socket import Socket

__all__ = ["Server", "Socket", "connect", "create_connection", "create_server", "from_stream"]

_publish(globals())
