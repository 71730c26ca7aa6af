"""What a search shows on the terminal, if there is one, while it is running."""

from __future__ import annotations

import sys

from .._real_time import real_seconds

_SHOWN_AFTER = 2.0


class ProgressLine:
    """Counts the runs of a long search."""

    def __init__(self, max_runs: int) -> None:
        self._max_runs = max_runs
        self._due = real_seconds() + _SHOWN_AFTER
        self._shown = False

    def __enter__(self) -> ProgressLine:
        return self

    def show(self, runs: int) -> None:
        if real_seconds() >= self._due and _is_terminal():
            self._due, self._shown = real_seconds() + 0.2, True
            text = f" exploring: run {runs:,} of {self._max_runs:,}"
            # The cursor goes back, since pytest may be halfway through a line.
            print(f"\x1b[K{text}\x1b[{len(text)}D", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def announce(text: str) -> None:
    """Show something at once, on a line of its own, so that Ctrl-C cannot lose it."""
    if _is_terminal():
        print(f"\x1b[K\n{text}", file=sys.stderr, flush=True)


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()
