"""The root scope of the loop that a trio run shares. It has no block to raise errors in."""

from __future__ import annotations

import signal

from ..base.errors import LOGGER
from ..base.tracebacks import hide_our_frames
from .scope import ScopeState


class SharedRoot(ScopeState):
    def _take_error(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)  # Trio passes it to the main task.
        else:
            hide_our_frames(error)
            LOGGER.error("An error had no open scope left to be raised in", exc_info=error)

    def _stop(self) -> None:
        super()._stop()
        self.drop_ref()  # It has no body to end, so it holds itself open until it is cancelled.
