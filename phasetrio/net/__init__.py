"""Node's ``net`` module: TCP and Unix servers and sockets, as event emitters."""

from .._exports import publish as _publish
from ._server import Server, create_server
from ._socket import Socket, connect, create_connection

__all__ = ["Server", "Socket", "connect", "create_connection", "create_server"]

_publish(globals())
