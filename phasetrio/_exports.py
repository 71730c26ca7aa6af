"""Makes public names look public."""

from __future__ import annotations

from typing import Any


def publish(namespace: dict[str, Any]) -> None:
    """Have each name in ``__all__`` claim this module, in tracebacks, reprs and pickles."""
    for name in namespace["__all__"]:
        if getattr(namespace.get(name), "__module__", "").startswith("phasetrio."):
            namespace[name].__module__ = namespace["__name__"]
