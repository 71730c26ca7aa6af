"""Connecting: a look-up, and then each address in turn."""

import errno
import socket
import ssl
from collections.abc import Callable
from typing import Any

import attrs
import outcome
from trio.lowlevel import enable_ki_protection

from .. import _core
from .._streams import DescriptorTransport, Duplex, TlsSession
from .._system.sockets import CONNECT_HAS_BEGUN
from ._addresses import Candidate, Target, open_socket


def client_session(
    context: ssl.SSLContext | None, hostname: str | None, target: Target
) -> TlsSession | None:
    if context is None:
        if hostname is not None:
            raise ValueError("server_hostname is for TLS, which needs an ssl_context too")
        return None
    return TlsSession(context, target.name if hostname is None and target.port else hostname)


class Connector:
    """Calls `on_connected` in poll, or else fails `duplex`. Destroying that stops it."""

    def __init__(
        self,
        duplex: Duplex,
        target: Target,
        on_connected: Callable[[socket.socket, DescriptorTransport, Any], None],
    ) -> None:
        self._duplex = duplex
        self._resource = duplex.link.resource
        self._target = target
        self._on_connected = on_connected
        self._candidates: list[Candidate] = []
        self._failures: list[tuple[Candidate, OSError]] = []
        self._transport: DescriptorTransport | None = None
        self._pending_step: _core.Handle | None = None  # A look-up, or a callback in pending.

    def start(self) -> None:
        self._duplex.begin_connecting()
        self._duplex.on_destroy.append(self._stop)
        candidates = self._target.literal()
        if candidates is None:
            self._pending_step = self._resource.run(self._target.look_up, self._on_looked_up)
        elif self._target.port is None:
            self._try(candidates)
        else:
            self._resource.tick(self._try, candidates)

    def _stop(self) -> None:
        _core.clear_timeout(self._pending_step)
        if self._transport is not None:
            self._transport.descriptor.close()
            self._transport = None

    @enable_ki_protection
    def _on_looked_up(self, result: outcome.Outcome[list[Candidate]]) -> None:
        if isinstance(result, outcome.Error):
            self._duplex.link.fail(result.error)
        else:
            self._try(result.unwrap())

    @enable_ki_protection
    def _try(self, candidates: list[Candidate]) -> None:
        if self._duplex.link.destroyed:
            return
        self._candidates = candidates
        family, address = candidates[0]
        try:
            sock = open_socket(family)
            transport = self._transport = DescriptorTransport(self._resource, sock)
            sock.connect(address)
        except OSError as error:
            if error.errno != CONNECT_HAS_BEGUN:
                self._pending_step = self._resource.run(_core.set_pending, self._failed, error)
                return
        receiver = attrs.evolve(self._duplex.receiver, on_writable=lambda: self._check(sock))
        transport.start(receiver)
        transport.set_writing(True)

    def _check(self, sock: socket.socket) -> None:
        if code := sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._failed(OSError(code, errno.errorcode.get(code)))
            return
        transport, self._transport = self._transport, None
        assert transport is not None
        transport.set_writing(False)
        self._on_connected(sock, transport, self._candidates[0][1])

    @enable_ki_protection
    def _failed(self, error: OSError) -> None:
        self._stop()
        self._failures.append((self._candidates[0], error))
        if len(self._candidates) > 1:
            self._try(self._candidates[1:])
        else:
            self._duplex.link.fail(self._target.explain_all(self._failures, "connect to"))
