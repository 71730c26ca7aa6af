"""The loop itself. The rest of the package uses only what is exported here."""

from ._async_function import async_function
from ._awaiting import flush
from ._current import check_callable
from ._engine import Engine, LoopState
from ._errors import (
    AbortError,
    AggregateError,
    NoLoopError,
    ScopeClosedError,
    flat_group,
    hide_our_frames,
    is_our_frame,
    leaves,
    routine_abort,
)
from ._handles import Handle
from ._immediates import Immediate, set_immediate
from ._loop import Loop, current_engine, current_loop, current_phase, live_engine, running_engines
from ._observing import (
    OBSERVERS,
    Description,
    Observer,
    Origin,
    Work,
    describe,
    find_origin,
    is_own_task,
    kind_of,
    loop_of,
    name_of,
    origin_of,
    own_task,
)
from ._opening import LoopBlock, open_loop, open_scope, run, scope_of
from ._options import LoopOptions
from ._poller import Poller
from ._promise import Promise
from ._resources import Readiness, Resource
from ._scheduling import (
    clear_immediate,
    clear_interval,
    clear_timeout,
    next_tick,
    on_idle,
    on_prepare,
    queue_microtask,
    set_pending,
)
from ._scope import Scope, current_scope
from ._settler import promise_from
from ._statistics import LOGGER, LoopStatistics
from ._tasks import Task, spawn
from ._threads import ThreadJob, run_in_thread, start_thread_job
from ._time import MILLISECOND, NEVER, SECOND, Delay, Nanos, to_duration, to_seconds
from ._timeouts import Interval, Timeout, set_interval, set_timeout
from ._timers import Timers
from ._token import Phase
from ._watchers import Watcher, watch_readable, watch_writable

__all__ = [
    "LOGGER",
    "MILLISECOND",
    "NEVER",
    "OBSERVERS",
    "SECOND",
    "AbortError",
    "AggregateError",
    "Delay",
    "Description",
    "Engine",
    "Handle",
    "Immediate",
    "Interval",
    "Loop",
    "LoopBlock",
    "LoopOptions",
    "LoopState",
    "LoopStatistics",
    "Nanos",
    "NoLoopError",
    "Observer",
    "Origin",
    "Phase",
    "Poller",
    "Promise",
    "Readiness",
    "Resource",
    "Scope",
    "ScopeClosedError",
    "Task",
    "ThreadJob",
    "Timeout",
    "Timers",
    "Watcher",
    "Work",
    "async_function",
    "check_callable",
    "clear_immediate",
    "clear_interval",
    "clear_timeout",
    "current_engine",
    "current_loop",
    "current_phase",
    "current_scope",
    "describe",
    "find_origin",
    "flat_group",
    "flush",
    "hide_our_frames",
    "is_our_frame",
    "is_own_task",
    "kind_of",
    "leaves",
    "live_engine",
    "loop_of",
    "name_of",
    "next_tick",
    "on_idle",
    "on_prepare",
    "open_loop",
    "open_scope",
    "origin_of",
    "own_task",
    "promise_from",
    "queue_microtask",
    "routine_abort",
    "run",
    "run_in_thread",
    "running_engines",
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
]
