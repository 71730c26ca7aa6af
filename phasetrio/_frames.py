"""Tells whose code a stack frame is running: ours, trio's or the user's."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from types import FrameType, TracebackType

_RUNNERS = {"_pytest", "pluggy", "pytest_trio", "anyio", "trio", "outcome", "unittest", "phasetrio"}


def package_of(frame: FrameType) -> str:
    module = str(frame.f_globals.get("__name__"))
    # Trio keeps its tests inside its package, but they use it as any other program does.
    return "trio._tests" if module.startswith("trio._tests.") else module.partition(".")[0]


def is_our_frame(frame: FrameType) -> bool:
    return package_of(frame) == "phasetrio"


def is_trios_frame(frame: FrameType) -> bool:
    return package_of(frame) == "trio"


def is_users_frame(frame: FrameType) -> bool:
    """Whether it is neither ours nor trio's. Other libraries count as the user's code."""
    return package_of(frame) not in ("phasetrio", "trio")


def without_runners(entry: TracebackType | None) -> TracebackType | None:
    """A traceback from the first frame that is not trio's, ours or a test runner's."""
    while entry is not None and package_of(entry.tb_frame) in _RUNNERS:
        entry = entry.tb_next
    return entry
