"""Cuts trio's sleep short, so that we can look at the run again."""

from __future__ import annotations

import threading
from contextlib import suppress

import trio

_POLL_INTERVAL = 0.05  # Real seconds.


class Waker:
    """Trio cannot be told to sleep for less, so this wakes it with a call that does nothing.

    Attributes:
        is_pending: Whether that call is in trio's queue, where it could be taken for a user's.
        thread: The one that `wake_regularly` started, if it has been needed.
    """

    def __init__(self) -> None:
        self.is_pending = False
        self.thread: threading.Thread | None = None
        self._token = trio.lowlevel.current_trio_token()
        self._is_polling = False
        self._closed = threading.Event()

    def wake(self) -> None:
        self.is_pending = True
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._woke, idempotent=True)

    def _woke(self) -> None:
        self.is_pending = False

    def wake_regularly(self) -> None:
        """Until `pause`. This is for a wait in real time, when trio has no deadline to wake at."""
        self._is_polling = True
        if self.thread is None:
            self.thread = threading.Thread(target=self._poll, daemon=True)
            self.thread.start()

    def pause(self) -> None:
        self._is_polling = False

    def close(self) -> None:
        if self.thread is not None:
            self._closed.set()
            self.thread.join()

    def _poll(self) -> None:
        while not self._closed.wait(_POLL_INTERVAL):
            if self._is_polling:
                self.wake()
