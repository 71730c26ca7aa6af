"""How one test is to be run, by its marks and the command line."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import attrs
from trio.testing import MockClock

from ..._core import LoopOptions, to_seconds
from .._explorer.program import LOOP_DEFAULTS
from .._search.chooser import Limits, check_count
from .._search.schedule import decode

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    import pytest

CLOCKS: dict[str, Callable[[], MockClock | None]] = {
    "autojump": lambda: MockClock(autojump_threshold=0),
    "manual": MockClock,
    "real": lambda: None,
}

_FLAGS = ("explore", "max_lag", "seed", "schedule")
_OWN = frozenset({"clock", "explore", "schedule", "seed"})


@attrs.frozen(kw_only=True)
class Settings:
    clock: str = "autojump"
    explore: int = 0
    schedule: str | None = None
    seed: int = 0
    limits: Limits
    marked: bool  # If not, the test knows nothing of phasetrio, and gets no loop.
    asks_to_explore: bool  # If not, it is explored only if its default run passes and repeats.
    given_options: Mapping[str, Any]

    def __attrs_post_init__(self) -> None:
        if self.clock not in CLOCKS:
            raise ValueError(f"clock must be one of {list(CLOCKS)}, not {self.clock!r}")
        if self.explore != 0:
            check_count("the number of runs", self.explore, 1)
        if self.schedule is not None:
            decode(self.schedule)
        if self.clock == "real" and (self.asks_to_explore or self.schedule is not None):
            raise ValueError("explore and schedule need virtual time, not clock='real'")
        self.loop_options(exploring=False)

    def loop_options(self, *, exploring: bool) -> LoopOptions:
        return LoopOptions(
            **{**(LOOP_DEFAULTS if exploring else {"debug": True}), **self.given_options}
        )


def settings_for(item: pytest.Function, *, marked: bool) -> Settings:
    """Raises `TypeError` or `ValueError` for a mark that makes no sense."""
    arguments: dict[str, Any] = {"max_stall": 0.002}
    for mark in reversed(list(item.iter_markers("phasetrio"))):
        if mark.args:
            raise TypeError(f"its arguments must be named, as in clock={mark.args[0]!r}")
        arguments |= mark.kwargs
    limits, loops = attrs.fields_dict(Limits).keys(), attrs.fields_dict(LoopOptions).keys()
    known = _OWN | limits | loops
    if unknown := sorted(arguments.keys() - known):
        raise TypeError(f"it has no argument {unknown[0]!r}; it takes {', '.join(sorted(known))}")
    asks_to_explore = bool(arguments.get("explore"))
    for name in _FLAGS:
        if (value := item.config.getoption(f"phasetrio_{name}")) is not None:
            arguments[name] = value
    for name in arguments.keys() & {"max_stall", "patience"}:
        arguments[name] = to_seconds(arguments[name])
    return Settings(
        limits=Limits(**{name: arguments[name] for name in limits & arguments.keys()}),
        given_options={name: arguments[name] for name in loops & arguments.keys()},
        marked=marked,
        asks_to_explore=asks_to_explore,
        **{name: arguments[name] for name in _OWN & arguments.keys()},
    )


def check_plugins(item: pytest.Function) -> None:
    """Raise `ValueError` unless pytest-trio, and no other plugin, will run this test."""
    plugins = item.config.pluginmanager.get_plugins()
    if not any(getattr(plugin, "__name__", "").startswith("pytest_trio") for plugin in plugins):
        raise ValueError("it needs pytest-trio, which is not installed or is turned off")
    for mark, plugin, claimed in (
        ("anyio", "anyio", "anyio_backend" in item.fixturenames),
        ("asyncio", "pytest-asyncio", item.get_closest_marker("asyncio") is not None),
    ):
        if claimed and item.config.pluginmanager.has_plugin(mark):
            raise ValueError(
                f"both phasetrio and {plugin} would run this test. Take away its {mark} mark, "
                f"or if {plugin} is in auto mode, set {mark}_mode = strict"
            )
