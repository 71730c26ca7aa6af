"""`Loop`: what users see of a running loop."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

from ._current import live_owner, unchecked_owner
from ._errors import NoLoopError
from ._instruments import run_instruments

if TYPE_CHECKING:
    from ._engine import Engine
    from ._handles import Handle
    from ._scope import Scope
    from ._statistics import LoopStatistics
    from ._token import Phase


def running_engines() -> list[Engine]:
    """Every loop of this trio run, oldest first."""
    return list(run_instruments()[0].engines)


def live_engine() -> Engine | None:
    owner = live_owner()
    return None if owner is None else owner.engine


def current_engine() -> Engine:
    owner = live_owner()
    if owner is None:
        unchecked_owner().check_usable()
        raise AssertionError("a scope outlived its loop")
    return owner.engine


def current_loop() -> Loop:
    """The loop of the current scope."""
    return current_engine().public


def current_phase() -> Phase:
    """The phase that the current loop is in. A drain counts as the phase that it follows."""
    return current_engine().phase


@final
class Loop:
    """One event loop. Get one from `open_loop` or `current_loop`."""

    __slots__ = ("__weakref__", "_opened")

    def __init__(self) -> None:
        self._opened: Engine | None = None

    def __repr__(self) -> str:
        engine = self._opened
        if engine is None or engine.ended:
            return f"<Loop {'not open' if engine is None else 'ended'}>"
        return f"<Loop in {engine.phase.value}, iteration {engine.iteration}>"

    @property
    def root_scope(self) -> Scope:
        """The scope of the loop's own block. It ends last."""
        return self._engine.root.public

    @property
    def iteration(self) -> int:
        """The number of the current iteration, from 1. It is 0 in the main script."""
        return self._engine.iteration

    @property
    def phase(self) -> Phase:
        """The phase that holds the token."""
        return self._engine.phase

    def handles(self) -> list[Handle]:
        """Every active handle and task, ref'd or not. Print it to see why a scope won't exit."""
        return self._engine.handles()

    def statistics(self) -> LoopStatistics:
        """Counts and times since the loop opened."""
        return self._engine.meter.read(self._engine)

    @property
    def _engine(self) -> Engine:
        if self._opened is None:
            raise NoLoopError(
                "this loop is not open yet: a test's loop opens with the test's body, after "
                "its fixtures. Have the fixture return a function for the test to call, or "
                "open a loop of its own with 'async with phasetrio.open_scope()'"
            )
        return self._opened
