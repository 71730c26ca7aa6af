"""Recognises trio's default clock, whose class has no public name."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import trio


def is_real_clock(clock: trio.abc.Clock) -> bool:
    """Whether this is the default clock, which is `time.perf_counter` plus a fixed offset."""
    return type(clock).__module__.startswith("trio.") and not hasattr(clock, "jump")
