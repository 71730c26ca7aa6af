"""Test tools for trio and phasetrio programs: a race explorer, virtual time, and a recorder."""

import importlib as _importlib
import typing as _typing

if _typing.TYPE_CHECKING:
    from ._public import *  # noqa: F403
else:
    # pytest imports this package at every start, for the plugin. So the tools load at first use.

    def __getattr__(name):
        if name == "__all__" or not name.startswith("_"):
            public = _importlib.import_module("._public", __name__)
            if name == "__all__" or name in public.__all__:
                return getattr(public, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return [*globals(), "__all__", *__getattr__("__all__")]
