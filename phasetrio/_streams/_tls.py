"""TLS, as an `ssl.SSLObject` over another transport.

Trio's ``SSLStream`` would be the obvious choice. But it cannot half-close, and `Socket.end` must.

The poll phase sees only the descriptor, so it would never learn of data that was waiting inside
the `SSLObject`. So every whole record is decrypted as soon as it arrives.

A write is reported as sent only when all of its ciphertext has gone. Until then the writer keeps
offering the same bytes, and we remember how many of them are encrypted already. That makes write
callbacks and backpressure mean the same as they do over TCP.
"""

import contextlib
import ssl
from collections.abc import Callable

import attrs

from ._transport import CHUNK, Receiver, Transport, first_chunk

# A peer could keep asking for new keys and never read our answers, which would pile up. So we stop
# reading once this much is unsent.
_MAX_UNSENT = 4 * CHUNK


class TlsSession:
    """Made before there is a transport, so that a bad context or name fails at the call."""

    def __init__(
        self, context: ssl.SSLContext, hostname: str | None = None, *, server_side: bool = False
    ) -> None:
        if not isinstance(context, ssl.SSLContext):
            raise TypeError(f"ssl_context must be an ssl.SSLContext, not {context!r}")
        if context.check_hostname and server_side:
            raise ValueError(
                "this is a client's context. For a server, begin with "
                "ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)"
            )
        if context.check_hostname and hostname is None:
            # Without a name, `wrap_bio` would accept a certificate for any host.
            raise ValueError("give server_hostname: the certificate must be checked against it")
        if hostname is not None:
            # A full DNS name may end with a dot, but the name in a certificate never does.
            hostname = hostname.removesuffix(".") or hostname
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl_object = context.wrap_bio(self.incoming, self.outgoing, server_side, hostname)
        self.missed_close_notify = False


class TlsTransport:
    """Calls `on_secure` when the handshake is over, before any data."""

    _receiver: Receiver

    def __init__(
        self, inner: Transport, session: TlsSession, on_secure: Callable[[], object]
    ) -> None:
        self._inner = inner
        self._session = session
        self._ssl = session.ssl_object
        self._incoming, self._outgoing = session.incoming, session.outgoing
        self._on_secure = on_secure
        self._unsent = b""  # Ciphertext that `inner` has yet to take,
        self._encrypted = 0  # and how many of the writer's bytes it stands for.
        self._awaits_peer = True  # Nothing can be encrypted until more has been read.
        self._secure = self._reading = self._writing = self._notified = self._closed = False

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._inner.start(
            attrs.evolve(
                receiver, on_data=self._on_data, on_eof=self._on_eof, on_writable=self._on_writable
            )
        )
        self._advance()

    def set_reading(self, wanted: bool) -> None:
        self._reading = wanted
        self._update_inner()

    def set_writing(self, wanted: bool) -> None:
        self._writing = wanted
        self._update_inner()

    def write(self, data: bytes, /) -> int:
        if self._awaits_peer or (self._unsent and not self._flush()):
            return 0
        sent, self._encrypted = self._encrypted, 0
        while sent < len(data):
            try:
                size = self._ssl.write(data[sent : sent + CHUNK])
            except ssl.SSLWantReadError:  # The peer is renegotiating.
                self._awaits_peer = True
                self._flush()
                self._update_inner()
                break
            if not self._flush():
                self._encrypted = size
                break
            sent += size
        return sent

    def write_many(self, buffers: list[memoryview], /) -> int:
        return self.write(first_chunk(buffers))

    def shut_down(self, *, may_wait_for_close: bool) -> bool:
        if not self._secure:
            return False
        try:
            return self._notify() and self._inner.shut_down(may_wait_for_close=may_wait_for_close)
        except ConnectionError:  # The peer has gone. If that was early, reading will report it.
            return True

    def close(self, *, abruptly: bool) -> None:
        if self._secure:
            with contextlib.suppress(OSError):
                # The last message of the handshake may be unsent, if a listener for it closed us.
                self._flush()
                if not abruptly:
                    self._notify()
        self._closed = True
        self._inner.close(abruptly=abruptly)

    def _notify(self) -> bool:
        if not self._notified:
            self._notified = True
            with contextlib.suppress(ssl.SSLWantReadError):  # It wants the peer's close_notify.
                self._ssl.unwrap()
        return self._flush()

    def _flush(self) -> bool:
        """Send ciphertext, and return whether all has gone."""
        had_backlog = bool(self._unsent)
        data, self._unsent = self._unsent + self._outgoing.read(), b""
        try:
            self._unsent = data and data[self._inner.write(data) :]
        except BlockingIOError:
            self._unsent = data
        if had_backlog or self._unsent:
            self._update_inner()
        return not self._unsent

    def _flush_replies(self) -> None:
        """Send the protocol's own messages, such as alerts. It is no error if the peer has gone."""
        if self._outgoing.pending and not self._closed:
            try:
                self._flush()
            except OSError:
                self._encrypted = 0  # So the writer tries again, and meets the error.

    def _update_inner(self) -> None:
        self._inner.set_reading(self._reading and len(self._unsent) < _MAX_UNSENT)
        self._inner.set_writing(bool(self._unsent) or (self._writing and not self._awaits_peer))

    def _on_writable(self) -> None:
        try:
            flushed = self._flush()
        except OSError as error:
            self._receiver.on_error(error)
        else:
            if flushed and self._writing:
                self._receiver.on_writable()

    def _on_data(self, data: bytes) -> None:
        self._incoming.write(data)
        self._advance()

    def _on_eof(self) -> None:
        if self._secure:
            # The peer closed without a close_notify, which Node takes as a normal end. We don't
            # tell OpenSSL, because it would then refuse to write as well.
            self._session.missed_close_notify = True
            self._receiver.on_eof()
        else:
            self._incoming.write_eof()
            self._advance()

    def _advance(self) -> None:
        if self._secure or self._shake_hands():
            self._decrypt()
        # If we sent this first, Nagle's algorithm would delay what the listeners have just written.
        self._flush_replies()

    def _shake_hands(self) -> bool:
        try:
            self._ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        except ssl.SSLError as error:
            self._fail(error)
            return False
        self._secure, self._awaits_peer = True, self._writing  # Queued writes must go first.
        self._on_secure()
        return not self._closed

    def _decrypt(self) -> None:
        incoming, receiver = self._incoming, self._receiver
        data = b""
        ending: ssl.SSLError | None = None
        try:
            while incoming.pending:
                if not (record := self._ssl.read(CHUNK)):
                    raise ssl.SSLZeroReturnError
                data += record
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            ending = error.with_traceback(None)
        if self._awaits_peer:
            self._awaits_peer = False
            self._update_inner()
            if self._writing:
                receiver.on_writable()
        if data and not self._closed:
            receiver.on_data(data)
        if ending is None or self._closed:
            return
        if isinstance(ending, ssl.SSLZeroReturnError):
            receiver.on_eof()
        else:
            self._fail(ending)

    def _fail(self, error: ssl.SSLError) -> None:
        self._flush_replies()  # The alert, which tells the peer why.
        self._receiver.on_error(error)
