"""Copies what the program prints, for the page.

Replacing `sys.stdout` would miss code that already holds the stream, such as a logging handler.
So we shadow the `write` method on the stream itself.
"""

from __future__ import annotations

import sys
from collections import deque
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ._recording import Recording

# How many characters we keep. Each write counts for a few more, to cover its own record.
_BASE, _PER_EVENT, _PER_WRITE = 100_000, 100, 20


class Write(NamedTuple):
    position: int  # The event that wrote it, or else the next one.
    by_event: bool
    is_error: bool
    text: str


class Output:
    """The latest writes to `sys.stdout` and `sys.stderr`."""

    def __init__(self, recording: Recording) -> None:
        self.writes: deque[Write] = deque()
        self.truncated = False
        self._recording = recording
        self._allowance = self._left = _BASE + _PER_EVENT * recording.limit
        self._taps: list[_Tap] = []

    def start(self) -> None:
        self._tap(sys.stdout, is_error=False)
        if sys.stderr is not sys.stdout:
            self._tap(sys.stderr, is_error=True)

    def stop(self) -> None:
        while self._taps:
            self._taps.pop().remove()

    def add(self, text: str, is_error: bool) -> None:
        kept = text[_PER_WRITE - self._allowance :]
        with self._recording.lock:
            self.truncated |= len(kept) < len(text)
            running = self._recording.current()
            position = running.event.index if running else self._recording.count
            self.writes.append(Write(position, running is not None, is_error, kept))
            self._left -= len(kept) + _PER_WRITE
            while self._left < 0:
                self._left += len(self.writes.popleft().text) + _PER_WRITE
                self.truncated = True

    def _tap(self, stream: object, *, is_error: bool) -> None:
        with suppress(AttributeError, TypeError):  # It is None, or takes no attributes.
            self._taps.append(_Tap(self, stream, is_error))


class _Tap:
    """Stands in for one stream's `write`."""

    def __init__(self, output: Output, stream: Any, is_error: bool) -> None:
        self._output: Output | None = output
        self._stream = stream
        self._is_error = is_error
        self._write = stream.write
        self._shadowed: object = vars(stream).get("write")
        stream.write = self

    def __call__(self, text: str) -> object:
        written = self._write(text)
        if self._output is not None and isinstance(text, str) and text:
            self._output.add(text, self._is_error)
        return written

    def remove(self) -> None:
        # Recordings in different tasks can end in any order. If another tap wraps this one, we only
        # stop copying, and that one removes us both when it ends.
        self._output = None
        attributes = vars(self._stream)
        while isinstance(top := attributes.get("write"), _Tap) and top._output is None:
            if top._shadowed is None:
                del attributes["write"]
            else:
                attributes["write"] = top._shadowed
