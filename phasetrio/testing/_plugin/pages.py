"""The pages that ``--phasetrio-trace`` writes."""

from __future__ import annotations

import re
import zlib
from typing import TYPE_CHECKING

import pytest

from ...trace import Trace
from ...trace._comparison import write_comparison

if TYPE_CHECKING:
    from .attempt import Attempt

PASSING = pytest.StashKey[Trace | None]()


def write_page(attempt: Attempt, trace: Trace) -> str:
    """Returns what to tell the user."""
    item = attempt.item
    # The checksum tells apart ids that differ only in what a file's name cannot hold.
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", item.nodeid)[-120:].strip("-.")
    folder = item.config.invocation_params.dir / item.config.option.phasetrio_trace
    path = folder / f"{name}-{zlib.crc32(ascii(item.nodeid).encode()):08x}.html"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if attempt.shown_chooser is None:
            trace.write_html(path, title=item.nodeid)
        else:
            write_comparison(
                path,
                failing=trace,
                passing=item.stash.get(PASSING, None),
                explanation=attempt.shown_chooser.explanation,
                schedule=attempt.shown_chooser.schedule,
                title=item.nodeid,
            )
    except OSError as error:
        return f"The page could not be written: {error}"
    return str(path)
