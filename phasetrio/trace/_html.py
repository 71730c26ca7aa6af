"""The page: one file, made of the markup, style and scripts in `page/`, and the data."""

from __future__ import annotations

import json
import re
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING

from .._core import Phase
from ._page_data import describe_run
from ._records import QUEUES, Wake
from ._why import SENTENCES

if TYPE_CHECKING:
    from ._snapshot import Snapshot

FORMAT_VERSION = 3

_IMPORT = re.compile(r'^import [^;]* from "\./([\w-]+\.js)";\n', re.MULTILINE)
_EXPORT = re.compile(r"^export ", re.MULTILINE)


def render_page(title: str, runs: list[Snapshot], comparison: object = None) -> str:
    data = {
        "format": "phasetrio-trace",
        "version": FORMAT_VERSION,
        "title": title,
        "phases": [phase.value for phase in Phase],
        "queues": QUEUES,
        "wakes": list(Wake),
        "sentences": SENTENCES,
        "runs": [describe_run(run) for run in runs],
        "comparison": comparison,
    }
    # With no "<" in the data, no name can close the element or open a comment in it.
    text = json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")
    page = Template(_asset("page.html"))
    return page.substitute(style=_asset("page.css"), script=_bundle("main.js", set()), data=text)


def _asset(name: str) -> str:
    return (files(__package__) / "page" / name).read_text(encoding="utf-8")


def _bundle(name: str, done: set[str]) -> str:
    """A module after all that it imports, as one plain script. They share one namespace."""
    if name in done:
        return ""
    done.add(name)
    source = _asset(name)
    imported = "".join(_bundle(each, done) for each in _IMPORT.findall(source))
    return imported + _EXPORT.sub("", _IMPORT.sub("", source))
