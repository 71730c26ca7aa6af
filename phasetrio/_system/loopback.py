"""Finds bytes that are on their way between two TCP sockets of this process.

The kernel holds a small write back until the one before it has been acknowledged (Nagle's
algorithm), and holds the acknowledgement back for 40 real milliseconds. Virtual time would
leap past both. Only Linux tells us of such bytes, and lets us ask for the acknowledgement.
"""

from __future__ import annotations

import os
import socket
import sys
from contextlib import ExitStack, suppress

if sys.platform != "linux":

    def request_acknowledgements() -> bool:
        return False

else:
    import fcntl
    import termios

    _UNSENT = 0x894B  # SIOCOUTQNSD
    _ESTABLISHED = 1

    def request_acknowledgements() -> bool:
        """Hurry the bytes that are on their way, and return whether there were any."""
        try:
            fds = list(map(int, os.listdir("/proc/self/fd")))
        except OSError:
            return False
        senders = [fd for fd in fds if _queued(fd, termios.TIOCOUTQ)]
        if not senders:
            return False
        with ExitStack() as stack:
            ends = {}
            for fd in fds:
                with suppress(OSError):
                    end = socket.socket(fileno=fd)
                    stack.callback(end.detach)
                    if end.proto == socket.IPPROTO_TCP:
                        ends[_plain(end.getsockname()), _plain(end.getpeername())] = end
            receivers = [
                receiver
                for (here, there), end in ends.items()
                if end.fileno() in senders and (receiver := ends.get((there, here)))
                if not _queued(receiver.fileno(), termios.FIONREAD)
                # Once either side has shut down, an acknowledgement cannot be requested.
                if _state(receiver) == _ESTABLISHED or _queued(end.fileno(), _UNSENT)
            ]
            for receiver in receivers:
                receiver.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            return bool(receivers)

    def _queued(fd: int, request: int) -> bool:
        try:
            return any(fcntl.ioctl(fd, request, bytes(4)))
        except OSError:
            return False

    def _state(end: socket.socket) -> int:
        return end.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0]

    def _plain(address: tuple[str, int]) -> tuple[str, int]:
        """An IPv6 socket has its own way to write an IPv4 peer."""
        return address[0].removeprefix("::ffff:"), address[1]
