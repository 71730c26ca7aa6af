"""Jobs, and the memory channels that carry them to the drain."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable
from contextvars import Context
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar

import trio

from ..base.calling import call
from ..base.kinds import WorkKind
from .work import Work, WorkScope

if TYPE_CHECKING:
    from ..base.origins import Origin

T = TypeVar("T")

# A bare tuple, because ticks are the hottest path there is.
TickEntry: TypeAlias = tuple[Callable[..., object], tuple[Any, ...], Context, WorkScope]


class Job(Work):
    """An entry of the microtask queue."""

    __slots__ = ()

    # Whether running it only gives a task its turn, and calls no function of the user's.
    _wakes_a_task = False

    def _run(self) -> None:
        raise NotImplementedError


class Microtask(Job):
    __slots__ = ("_args", "_context", "_fn", "_origin", "_scope")
    _kind = WorkKind.MICROTASK

    def __init__(
        self,
        fn: Callable[..., object],
        args: tuple[Any, ...],
        context: Context,
        scope: WorkScope,
        origin: Origin | None = None,
    ) -> None:
        self._fn = fn
        self._args = args
        self._context = context
        self._scope = scope
        self._origin = origin

    def _subject(self) -> object:
        return self._fn

    def _run(self) -> None:
        try:
            result = call(self._context, self._fn, self._args)
        except BaseException as error:
            self.failed(error)
        else:
            if result is not None:
                self.returned(result)

    def failed(self, error: BaseException) -> None:
        self._scope.report(error, self._error_notes(self._fn))

    def returned(self, result: object) -> None:
        self._scope.spawn_if_async(result, self._context, self)


class Tick(Microtask):
    """A tick in full, for when there is something to say about it."""

    __slots__ = ()
    _kind = WorkKind.TICK

    def as_entry(self) -> TickEntry:
        return self._run_observed, (), Context(), self._scope

    @trio.lowlevel.enable_ki_protection
    def _run_observed(self) -> None:
        loop = self._scope.loop
        try:
            loop.run_observed(self, self._run)
        except BaseException as error:  # Ours, which the drain would take for the tick's.
            loop.guard.crash(error)


class Report(Job):
    """Reports an error from a place that must not run users' handlers."""

    __slots__ = ("_error", "_notes", "_origin", "_scope")
    _kind = WorkKind.MICROTASK

    def __init__(self, scope: WorkScope, error: BaseException, notes: tuple[str, ...]) -> None:
        self._scope = scope
        self._origin = None
        self._error = error
        self._notes = notes

    def _subject(self) -> object:
        return "(reports an error)"

    def _run(self) -> None:
        self._scope.report(self._error, self._notes)


class JobChannel(Generic[T]):
    """A memory channel that carries jobs a batch at a time.

    A send and a receive cost ten times an append, so a batch is sent with its
    first job, and later jobs join it until the drain is done.
    """

    __slots__ = ("batch", "receive", "received", "send", "sent")

    receive: Callable[[], deque[T]]

    def __init__(self) -> None:
        self.batch: deque[T] = deque()
        self.sent = False
        self.received: deque[T] | None = None
        self.send: Callable[[deque[T]], None] | None = None  # Until `open`.

    def open(self) -> Callable[[deque[T]], None]:
        """Left until the first job, since a loop that is there for a timer may have none."""
        ends: tuple[trio.MemorySendChannel[deque[T]], trio.MemoryReceiveChannel[deque[T]]]
        ends = trio.open_memory_channel(math.inf)
        if self.send is None:
            self.send, self.receive = ends[0].send_nowait, ends[1].receive_nowait
        return self.send
