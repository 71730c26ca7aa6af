"""Notes what happened, in order, and where in the loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import attrs
import trio

from .._core import live_loop
from ._runtime.no_loop import is_loop_left_out

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable

    from .._core import Phase


@final
@attrs.frozen
class Entry:
    """One call of a `Recorder`.

    Attributes:
        label: What was recorded.
        phase: The loop's phase, or None outside a loop.
        iteration: The loop's iteration, or None outside a loop.
        time: `trio.current_time`, or None outside trio. Virtual time starts at 0.
    """

    label: Hashable
    phase: Phase | None
    iteration: int | None
    time: float | None


@final
class Recorder:
    """Records the order of events in a test. Call it with a label, and later check `labels`.

    Attributes:
        entries: An `Entry` for each call, oldest first.
    """

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def __call__(self, label: Hashable) -> None:
        time = trio.current_time() if trio.lowlevel.in_trio_run() else None
        if is_loop_left_out() or (loop := live_loop()) is None:
            self.entries.append(Entry(label, None, None, time))
        else:
            self.entries.append(Entry(label, loop.phase, loop.iteration, time))

    def __repr__(self) -> str:
        return f"<Recorder {self.labels!r}>"

    @property
    def labels(self) -> list[Hashable]:
        """The labels so far, oldest first."""
        return [entry.label for entry in self.entries]

    def callback(self, label: Hashable) -> Callable[..., None]:
        """A function that records `label`, whatever arguments it is given."""

        def record(*_args: object, **_kwargs: object) -> None:
            self(label)

        record.__qualname__ = record.__name__ = f"record({label!r})"
        return record

    def format(self) -> str:
        """The entries as a table."""
        rows = [f"{'phase':<8} {'iteration':>9} {'time':>10}  label"]
        for entry in self.entries:
            phase = "-" if entry.phase is None else entry.phase.value
            iteration = "-" if entry.iteration is None else entry.iteration
            time = "-" if entry.time is None else f"{entry.time:.3f}"
            label = str(entry.label)
            shown = label if label.isprintable() else repr(label)
            rows.append(f"{phase:<8} {iteration:>9} {time:>10}  {shown}")
        return "\n".join(rows)
