"""The loop itself. The rest of the package uses only what is exported here.

Each folder imports only from those before it: base, scheduling, promises, phases, loop.
``docs/architecture.md`` says where to start reading.
"""

from .base.calling import check_callable
from .base.clock import (
    MILLISECOND,
    NEVER,
    SECOND,
    Delay,
    Nanos,
    is_manual_clock,
    to_duration,
    to_seconds,
)
from .base.errors import (
    LOGGER,
    AbortError,
    AggregateError,
    NoLoopError,
    ScopeClosedError,
    routine_abort,
)
from .base.kinds import Phase, WorkKind
from .base.origins import Origin, find_origin, is_own_task, name_of, own_task
from .base.statistics import LoopStatistics
from .base.tracebacks import add_notes, flat_group, leaves
from .loop.blocks import LoopBlock, MainScriptBlock
from .loop.nurseries import enter_scope_of, open_nursery, scope_of
from .loop.opening import open_loop, open_scope, run
from .loop.public import Loop, Scope, current_loop, current_phase, current_scope
from .loop.running import LoopOptions, active_handles
from .phases.callbacks import on_idle, on_prepare, set_pending
from .phases.dispatcher import PollPhase
from .phases.immediates import Immediate, ImmediateQueue, set_immediate
from .phases.poller import Poller, with_repeats
from .phases.resources import Resource, SimulatedReadiness
from .phases.signals import on_signal
from .phases.threads import ThreadJob, ThreadJobs, run_in_thread, start_thread_job
from .phases.timeouts import Timeout, set_interval, set_timeout
from .phases.timer_queue import TimeBase, TimerList, TimerQueue
from .phases.watchers import Watcher, watch_readable, watch_writable
from .promises.async_function import async_function
from .promises.awaiting import flush
from .promises.handle_promise import promise_from
from .promises.promise import Promise, Thenable
from .promises.tasks import Task, spawn
from .scheduling.current import CURRENT, can_start_task, live_loop, observers_here
from .scheduling.handle import Handle, clear_immediate, clear_interval, clear_timeout
from .scheduling.instruments import running_loops
from .scheduling.jobs import next_tick, queue_microtask
from .scheduling.loop_state import LoopState
from .scheduling.observer import (
    OBSERVERS,
    Observer,
    context_of,
    describe,
    is_in_cancelled_scope,
    kind_of,
    loop_of,
    nursery_of,
)
from .scheduling.work import Work

__all__ = [
    "CURRENT",
    "LOGGER",
    "MILLISECOND",
    "NEVER",
    "OBSERVERS",
    "SECOND",
    "AbortError",
    "AggregateError",
    "Delay",
    "Handle",
    "Immediate",
    "ImmediateQueue",
    "Loop",
    "LoopBlock",
    "LoopOptions",
    "LoopState",
    "LoopStatistics",
    "MainScriptBlock",
    "Nanos",
    "NoLoopError",
    "Observer",
    "Origin",
    "Phase",
    "PollPhase",
    "Poller",
    "Promise",
    "Resource",
    "Scope",
    "ScopeClosedError",
    "SimulatedReadiness",
    "Task",
    "Thenable",
    "ThreadJob",
    "ThreadJobs",
    "TimeBase",
    "Timeout",
    "TimerList",
    "TimerQueue",
    "Watcher",
    "Work",
    "WorkKind",
    "active_handles",
    "add_notes",
    "async_function",
    "can_start_task",
    "check_callable",
    "clear_immediate",
    "clear_interval",
    "clear_timeout",
    "context_of",
    "current_loop",
    "current_phase",
    "current_scope",
    "describe",
    "enter_scope_of",
    "find_origin",
    "flat_group",
    "flush",
    "is_in_cancelled_scope",
    "is_manual_clock",
    "is_own_task",
    "kind_of",
    "leaves",
    "live_loop",
    "loop_of",
    "name_of",
    "next_tick",
    "nursery_of",
    "observers_here",
    "on_idle",
    "on_prepare",
    "on_signal",
    "open_loop",
    "open_nursery",
    "open_scope",
    "own_task",
    "promise_from",
    "queue_microtask",
    "routine_abort",
    "run",
    "run_in_thread",
    "running_loops",
    "scope_of",
    "set_immediate",
    "set_interval",
    "set_pending",
    "set_timeout",
    "spawn",
    "start_thread_job",
    "to_duration",
    "to_seconds",
    "watch_readable",
    "watch_writable",
    "with_repeats",
]
