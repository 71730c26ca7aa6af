"""Which loop a new scope joins, and the loop that a trio run shares when there is no other."""

from __future__ import annotations

import signal
from typing import TYPE_CHECKING, TypeVar
from weakref import WeakKeyDictionary

import trio
from trio.lowlevel import enable_ki_protection

from ..._trio_internals.tasks import start_system_task
from ..base.errors import LOGGER
from ..base.origins import own_task
from ..base.tracebacks import hide_our_frames
from ..scheduling.current import live_loop, live_scope
from ..scheduling.instruments import this_run
from ..scheduling.scope import ScopeState
from .running import LoopOptions, new_loop, register_loop, run_loop

if TYPE_CHECKING:
    from collections.abc import MutableMapping

    from ..scheduling.error_handlers import ErrorHandlers
    from ..scheduling.loop_state import LoopState


S = TypeVar("S", bound=ScopeState)


def is_inside(
    inner: trio.Nursery | None,
    outer: trio.Nursery | None,
    known: MutableMapping[trio.Nursery, bool] | None = None,
) -> bool:
    """Whether one nursery is another, or is inside it, or will be once its task has started.

    Without `known`, which keeps the answers for `outer`, deep nesting takes quadratic time.
    """
    known = {} if known is None else known
    ancestors = []
    answer = False
    while inner is not None and outer is not None:
        task = inner.parent_task
        if task is outer.parent_task:
            nurseries = task.child_nurseries
            answer = outer in nurseries and inner not in nurseries[: nurseries.index(outer)]
            break
        if (inner := task.eventual_parent_nursery or task.parent_nursery) is not None:
            if inner in known:
                answer = known[inner]
                break
            ancestors.append(inner)
    for ancestor in ancestors:
        known[ancestor] = answer
    return answer


def _is_in_block_of(loop: LoopState, nursery: trio.Nursery) -> bool:
    if (block := loop.root.nursery) is None:  # As for the shared loop.
        return False
    if loop.scopes.is_inside is None:
        loop.scopes.is_inside = WeakKeyDictionary()
    return is_inside(nursery, block, loop.scopes.is_inside)


def loop_to_join(nursery: trio.Nursery) -> LoopState | None:
    """The current loop, if a new scope in `nursery` should join it.

    A request handler may call `open_scope`, and so get a loop without asking for one. A
    background task that it starts elsewhere inherits that loop through its context. If the task's
    scopes joined it, they would hold the request open, and be cancelled with it.
    """
    loop = live_loop()
    if loop is not None and loop.is_implicit and not _is_in_block_of(loop, nursery):
        return None
    return loop


def new_scope(
    cls: type[S], loop: LoopState, nursery: trio.Nursery, handlers: ErrorHandlers | None
) -> S:
    """A scope whose parent is the current scope, if that is in `loop`, and otherwise the root."""
    parent = live_scope()
    if parent is None or parent.loop is not loop:
        parent = loop.root
    else:
        parent.skip_exited_parents()
    is_external = not _is_in_block_of(loop, nursery)
    return cls(loop, nursery, parent, handlers, is_external)


class _SharedRoot(ScopeState):
    """The root scope of the shared loop. It has no block, so no body and nowhere to raise."""

    def _take_error(self, error: BaseException) -> None:
        if isinstance(error, KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)  # Trio passes it to the main task.
        else:
            hide_our_frames(error)
            LOGGER.error("An error had no open scope left to be raised in", exc_info=error)

    def cancel_external(self, scope: ScopeState) -> None:
        # At the end of the run, trio cancels all that is left. What it spares is shielded clean-up.
        if self.cancel_scope.cancel_called:
            super().cancel_external(scope)

    def _stop(self) -> None:
        super()._stop()
        self.drop_ref()  # The one from `shared_loop`.


def shared_loop() -> LoopState:
    run = this_run()
    if run.shared_loop is None or run.shared_loop.root.stopped:
        options = LoopOptions(startup=0)
        loop = new_loop(options, lambda loop: _SharedRoot(loop, None, None))
        loop.root.add_ref()  # So that it lasts until it is cancelled.
        loop.root.register()
        loop.root.cancel_watcher.want()
        start_system_task(_run_shared, loop, name="phasetrio shared loop")
        register_loop(loop, options)
        run.shared_loop = loop
    return run.shared_loop


@own_task
@enable_ki_protection
async def _run_shared(loop: LoopState) -> None:
    """Trio cancels a system task when the main one ends, so this never holds the run open."""
    try:
        with loop.root.cancel_scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(run_loop, loop, name="phasetrio loop")
                await loop.root.cancel_watcher.run(loop.root)
    except BaseExceptionGroup as group:
        errors = group.split(trio.Cancelled)[1]
        if errors is not None:
            LOGGER.error("The shared loop has crashed", exc_info=errors)
