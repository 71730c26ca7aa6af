"""Which loop a new scope joins, and the loop that a trio run shares when there is no other."""

from __future__ import annotations

from contextvars import Context
from typing import TYPE_CHECKING

import trio
from trio.lowlevel import enable_ki_protection

from ..base.errors import LOGGER, NoLoopError
from ..base.origins import own_task
from ..scheduling.scope import live_scope
from ..scheduling.shared_root import SharedRoot
from .options import LoopOptions
from .running import Engine, live_engine, this_run

if TYPE_CHECKING:
    from ..scheduling.scope import ScopeState


def is_inside(place: trio.Nursery | None, block: trio.Nursery | None) -> bool:
    """Whether one nursery is another, or is inside it, or will be once its task has started."""
    while place is not None and block is not None:
        task = place.parent_task
        if task is block.parent_task:
            nurseries = task.child_nurseries
            return block in nurseries and place not in nurseries[: nurseries.index(block)]
        place = task.eventual_parent_nursery or task.parent_nursery
    return False


def engine_for(nursery: trio.Nursery) -> Engine | None:
    """The current loop, unless `open_scope` started it for a block that this is outside of."""
    engine = live_engine()
    if engine is not None and engine.is_implicit and not is_inside(nursery, engine.root.nursery):
        return None
    return engine


def parent_in(engine: Engine) -> ScopeState:
    """Where a new scope's errors go once it has exited."""
    current = live_scope()
    if current is None or current.loop is not engine.state:
        return engine.root
    current.skip_exited_parents()
    return current


def shared_engine() -> Engine:
    run = this_run()
    if run.shared is None or run.shared.root.stopped:
        engine = Engine(LoopOptions(startup=0), lambda registry: SharedRoot(registry, None, None))
        engine.root.add_ref()  # Until it is cancelled.
        engine.root.want_keeper()
        try:
            trio.lowlevel.spawn_system_task(
                _run_shared, engine, name="phasetrio shared loop", context=Context()
            )
        except RuntimeError as error:
            raise NoLoopError(
                "the trio run is ending, and its shared loop has gone. For clean-up this late, "
                "use 'async with phasetrio.open_scope()', which starts a loop of its own"
            ) from error
        engine.open()
        run.shared = engine
    return run.shared


@own_task
@enable_ki_protection
async def _run_shared(engine: Engine) -> None:
    """Trio cancels a system task when the main one ends, so this never holds the run open."""
    try:
        with engine.root.cancel_scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(engine.run, name="phasetrio loop")
                await engine.root.keep()
    except BaseExceptionGroup as group:
        errors = group.split(trio.Cancelled)[1]
        if errors is not None:
            LOGGER.error("The shared loop has crashed", exc_info=errors)
