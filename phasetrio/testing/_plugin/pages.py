"""The pages that ``--phasetrio-trace`` writes."""

from __future__ import annotations

import re
import zlib
from typing import TYPE_CHECKING

import pytest

from ...trace import Trace
from ...trace._comparison import write_crash

if TYPE_CHECKING:
    from .._explorer.drawing import FailingTrace
    from .attempt import Attempt

PASSING = pytest.StashKey[Trace | None]()


def write_page(attempt: Attempt, failing: FailingTrace, error: BaseException) -> str:
    """Returns what to tell the user."""
    item = attempt.item
    # The checksum tells apart ids that differ only in what a file's name cannot hold.
    name = re.sub(r"[^A-Za-z0-9_.]+", "-", item.nodeid)[-120:].strip("-.")
    folder = item.config.invocation_params.dir / item.config.option.phasetrio_trace
    path = folder / f"{name}-{zlib.crc32(ascii(item.nodeid).encode()):08x}.html"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if attempt.chooser is None:
            write_crash(path, failing.trace, error, item.nodeid)
        else:
            passing = item.stash.get(PASSING, None)
            failing.write(path, error, *attempt.explained_by, passing, item.nodeid)
    except OSError as trouble:
        return f"The page could not be written: {trouble}"
    return str(path)
