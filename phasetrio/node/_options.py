"""Node's options objects, which a port writes as dicts."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any


def to_keywords(options: object, known: Collection[str]) -> dict[str, Any]:
    """The options in snake_case, without those that are None. Unknown ones are refused."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise TypeError(f"options are a dict, not {options!r}")
    for name in options:
        if name not in known:
            raise TypeError(f"the option {name!r} is not supported here, only {sorted(known)}")
    return in_snake_case(options)


def in_snake_case(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        re.sub("([A-Z])", r"_\1", name).lower(): value
        for name, value in options.items()
        if value is not None
    }
