"""All the scopes of one loop, and what they share."""

from __future__ import annotations

import threading
from collections import deque
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar
from weakref import WeakKeyDictionary

if TYPE_CHECKING:
    from collections.abc import Callable, Coroutine
    from contextvars import Context

    from .drain import Drain
    from .loop_state import LoopState
    from .work import Work

S = TypeVar("S")
Q = TypeVar("Q")


class Queues(Protocol):
    """A loop's phase queues, by class. So a handle knows its own queue, and no other part."""

    def __getitem__(self, kind: type[Q], /) -> Q: ...


class StartedTask(Protocol):
    def _has_finished(self) -> bool: ...
    def _when_finished(self, fn: Callable[[], object]) -> None: ...


class TaskStarter(Protocol):
    """Returns a `Task`. Those are promises, which are built on scopes, so a loop passes this in."""

    def __call__(
        self,
        scope: Any,
        coroutine: Coroutine[Any, Any, Any],
        context: Context,
        parent: Work | None = None,
        *,
        on_failure: Callable[[BaseException], object] | None = None,
    ) -> Any: ...


class Abortable(Protocol):
    """A handler or an async function that waits, and is told when its scope has ended."""

    def _abandon(self) -> None: ...


class MayOutliveLoop(Protocol):
    def _loop_ended(self) -> None: ...


class ScopeRegistry(Generic[S]):
    def __init__(
        self,
        engine: object,
        loop: LoopState,
        drain: Drain,
        queues: Queues,
        start_task: TaskStarter,
        list_all_handles: Callable[[], None],
    ) -> None:
        self.engine = engine  # Only for the layer that made it.
        self.loop = loop
        self.drain = drain
        self.queues = queues
        self.start_task = start_task
        self.list_all_handles = list_all_handles  # Immediates are not listed until asked for.

        self.active: dict[S, None] = {}  # Those that have a keeper, or anything to cancel.
        self.external: dict[S, None] = {}  # Outside the loop's block, and holding it open.
        self.out_of_work: dict[S, None] = {}  # To be reviewed after the next timers phase.
        self.cancelling: deque[S] = deque()

        # Makes sure that a scope never exits past a call from another thread.
        self.lock = threading.RLock()
        self.inbound_calls = 0

        # Waits that may outlive the loop: tasks', and promises that another loop waits for.
        self.waiting_tasks: dict[MayOutliveLoop, None] = {}
        self._shared: WeakKeyDictionary[MayOutliveLoop, None] | None = None

    def share(self, promise: MayOutliveLoop) -> None:
        if self._shared is None:
            self._shared = WeakKeyDictionary()
        self._shared[promise] = None

    def end_waits(self) -> None:
        for wait in [*(self._shared or ()), *self.waiting_tasks]:
            wait._loop_ended()
