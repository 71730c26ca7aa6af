"""How one test is to be run, by its marks and the command line."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import attrs

from ..._core import LoopOptions, to_seconds
from .._explorer.program import LOOP_DEFAULTS
from .._runtime.virtual_time import new_virtual_clock
from .._search.chooser import Limits, check_count
from .._search.schedule import decode
from .._search.time_limit import to_max_seconds
from .runners import Runner, runner_for

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    import pytest
    from trio.testing import MockClock

CLOCKS: dict[str, Callable[[], MockClock | None]] = {
    "autojump": lambda: new_virtual_clock(0),
    "manual": lambda: new_virtual_clock(math.inf),
    "real": lambda: None,
}

_FLAGS = ("explore", "max_lag", "max_stall", "max_seconds", "patch_time", "seed", "schedule")
_OWN = frozenset({"clock", "explore", "max_seconds", "schedule", "seed"})


@attrs.frozen(kw_only=True)
class Settings:
    clock: str = "autojump"
    explore: int = 0
    schedule: str | None = None
    seed: int = 0
    max_seconds: float = attrs.field(default=math.inf, converter=to_max_seconds)
    limits: Limits
    marked: bool  # If not, the test knows nothing of phasetrio, and gets no loop.
    asks_to_explore: bool  # If not, a flag may still have it explored after a plain run.
    runner: Runner
    is_hypothesis_test: bool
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

    @property
    def why_not_explored(self) -> str | None:
        """Why the flag cannot have this test explored, if it cannot."""
        if self.clock == "real":
            return "it asks for the real clock"
        if self.is_hypothesis_test:
            return "it is a Hypothesis test, which is explored only if its mark says so"
        return None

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
    if arguments.get("patch_time") and arguments.get("clock") == "real":
        raise ValueError("patch_time needs virtual time, not clock='real'")
    for name in _FLAGS:
        if (value := item.config.getoption(f"phasetrio_{name}")) is not None:
            arguments[name] = value
    for name in arguments.keys() & {"max_stall", "patience"}:
        arguments[name] = to_seconds(arguments[name])
    return Settings(
        limits=Limits(**{name: arguments[name] for name in limits & arguments.keys()}),
        given_options={name: arguments[name] for name in loops & arguments.keys()},
        marked=marked,
        runner=runner_for(item, marked=marked),
        is_hypothesis_test=hasattr(item.obj, "hypothesis"),
        asks_to_explore=asks_to_explore,
        **{name: arguments[name] for name in _OWN & arguments.keys()},
    )
