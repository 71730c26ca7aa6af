"""Makes a loop from its options, and is the task that it runs under: "phasetrio loop".

That task is the parent of the phases' tasks. It starts them once the main script has drained,
keeps the drain going for as long as the loop lasts, and shuts everything down after a crash.
"""

from __future__ import annotations

import math
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..base.calling import check_optional_callables
from ..base.clock import Delay, to_seconds
from ..base.origins import own_task
from ..base.tracebacks import flat_group
from ..phases.callbacks import CloseQueue, IdleQueue, PendingQueue, PrepareQueue
from ..phases.immediates import ImmediateQueue
from ..phases.poller import Poller
from ..phases.threads import ThreadJobs
from ..phases.timer_queue import TimerQueue
from ..promises.tasks import start_task
from ..scheduling.handle import Handle, run_close_callbacks_now
from ..scheduling.loop_state import LoopState, Queues
from ..scheduling.observer import OBSERVERS
from .iteration import Iteration
from .slow_callbacks import SlowCallbackLogger

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..promises.promise import Promise
    from ..scheduling.scope import ScopeState

# After a crash, jobs and close callbacks can queue more of each other, and either can fail again.
_CLEAN_UP_ROUNDS = 5

ErrorHandler: TypeAlias = "Callable[[Exception], object]"
RejectionHandler: TypeAlias = "Callable[[Exception, Promise[Any]], object]"


def _optional_seconds(delay: Delay | None) -> float | None:
    return None if delay is None else to_seconds(delay)


@attrs.frozen(kw_only=True)
class LoopOptions:
    """The options of `open_loop`. They are checked here, so that a bad one fails at the call."""

    startup: float = attrs.field(default=0.001, converter=to_seconds)
    poll_limit: int = 1024
    debug: bool = sys.flags.dev_mode
    on_error: ErrorHandler | None = None
    on_unhandled_rejection: RejectionHandler | None = None
    slow_callback: float | None = attrs.field(default=None, converter=_optional_seconds)

    def __attrs_post_init__(self) -> None:
        check_optional_callables(self.on_error, self.on_unhandled_rejection)
        if not 0 <= self.startup < math.inf:
            raise ValueError(f"startup must be finite and not negative, not {self.startup!r}")
        if not isinstance(self.poll_limit, int):
            raise TypeError(f"poll_limit must be a whole number, not {self.poll_limit!r}")
        if self.poll_limit < 1:
            raise ValueError(f"poll_limit must be at least 1, not {self.poll_limit!r}")
        if self.slow_callback is not None and self.slow_callback < 0:
            raise ValueError(f"slow_callback must not be negative, not {self.slow_callback!r}")


def new_loop(
    options: LoopOptions, make_root: Callable[[LoopState], ScopeState], *, is_implicit: bool = False
) -> LoopState:
    """The caller must then start `run_loop` as a task, and call `register_loop`."""
    loop = LoopState(startup=options.startup, debug=options.debug, is_implicit=is_implicit)
    queues = [
        TimerQueue(loop),
        PendingQueue(),
        IdleQueue(),
        PrepareQueue(),
        Poller(options.poll_limit),
        ThreadJobs(),
        ImmediateQueue(loop),
        CloseQueue(),
    ]
    loop.queues = cast("Queues", {type(queue): queue for queue in queues})
    loop.start_task = start_task
    loop.register_immediates = loop.queues[ImmediateQueue].register_all
    loop.root = loop.script_scope = make_root(loop)
    return loop


def register_loop(loop: LoopState, options: LoopOptions) -> None:
    loop.trio_run.loops[loop] = None
    for observer in OBSERVERS.get():
        loop.observe(observer)
    if options.slow_callback is not None:
        loop.observe(SlowCallbackLogger(loop, options.slow_callback))


@own_task
@enable_ki_protection
async def run_loop(loop: LoopState) -> None:
    __tracebackhide__ = True
    try:
        async with trio.open_nursery() as nursery:
            nursery.cancel_scope.shield = True  # Close callbacks must run under cancellation.
            try:
                iteration = Iteration(loop)
                loop.phase_tasks.start(nursery, iteration.run_phase)
                await loop.drain.keep_going(until_done=True)  # For the main script.
                loop.phase_tasks.pass_token(iteration.first_phase())
                await loop.drain.keep_going()
                loop.drain.close()
            except GeneratorExit:
                raise  # Trio itself has crashed, and this coroutine is being collected.
            except BaseException as error:
                loop.crashes.append(error)
            if loop.crashes:
                _shut_down(loop, loop.crashes[0])
                nursery.cancel_scope.cancel()
    except BaseException as error:
        loop.crashes.append(error)
    finally:
        loop.trio_run.loops.pop(loop, None)
        loop.queues[Poller].close()
        loop.phase_tasks.forget_tasks()
        if loop.next_script is not None:
            loop.next_script.unpark()
        for observer in loop.observers:
            observer.ended(loop)
    crashes, loop.crashes = loop.crashes, []  # Their tracebacks would keep nurseries alive.
    if crashes and (errors := flat_group(crashes).split(trio.Cancelled)[1]):
        raise errors


def _shut_down(loop: LoopState, error: BaseException) -> None:
    """End a loop that has crashed.

    Its records may be wrong, so nothing here waits for a count to reach zero. Each step is tried
    even if the last one failed. Those later errors only follow from the first, and are dropped.
    """

    def attempt(fn: Callable[..., object], *args: object) -> None:
        with suppress(BaseException):
            fn(*args)

    root, active, drain = loop.root, loop.scopes.active, loop.drain
    attempt(loop.notify_raised, error)
    observers, loop.observers = loop.observers, ()  # One of them may be what failed.
    attempt(drain.hold_after_crash)
    loop.scopes.cancelling.clear()
    attempt(loop.register_immediates)
    scopes = list(active)
    for scope in scopes:
        is_outermost = scope is not root and (scope.parent is root or scope.parent not in active)
        if root.nursery is None and is_outermost:  # The shared loop has no block to raise in.
            attempt(scope.fail, error)
        attempt(scope.force_cancel)
        attempt(scope.cancel)
        for handle in list(scope.handles):
            attempt(handle.cancel)
    for _ in range(_CLEAN_UP_ROUNDS):
        attempt(drain.run_after_crash)
        attempt(run_close_callbacks_now, scopes)
    for scope in [*reversed({**dict.fromkeys(scopes), **active}), root]:
        attempt(scope.close)
    attempt(drain.run_after_crash)
    attempt(drain.close)
    for observer in observers:
        attempt(observer.ended, loop)


@enable_ki_protection
def active_handles(loop: LoopState) -> list[Handle]:
    """Safe to ask from any thread."""
    immediates = loop.queues[ImmediateQueue]
    if loop.runs_here():
        immediates.register_all()
        for scope in list(loop.scopes.active):
            scope.notice_closing()
    handles = [handle for scope in list(loop.scopes.active) for handle in list(scope.handles)]
    return [handle for handle in handles + immediates.unregistered() if handle.active]
