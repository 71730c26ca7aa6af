"""The DOM standard's links between signals: which abort together, and which stay alive.

A *dependent* signal, from ``AbortSignal.any``, follows *sources*, which are never
dependent themselves. The links are weak both ways, so a long-lived source gathers no
dead dependents. Only three things keep a signal that its user has dropped:

- a source keeps the dependents that have listeners;
- a dependent keeps the sources that have a timer, since those can still abort it;
- a timer keeps its signal while that has listeners, or keeps a dependent.
"""

from __future__ import annotations

import threading
import weakref
from typing import TYPE_CHECKING, TypeAlias, final
from weakref import WeakKeyDictionary, WeakSet

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from types import TracebackType

#: Calls a signal's listeners, and returns their errors.
Dispatch: TypeAlias = "Callable[[], list[Exception]]"


@final
class AbortState:
    """The inside of an `AbortSignal`. It refers to the signal only while that has listeners.

    Attributes:
        reason: None until it is aborted.
        traceback: The one that the reason came with.
    """

    def __init__(self, *, follows: Iterable[AbortState] | None = None) -> None:
        self.reason: object = None
        self.traceback: TracebackType | None = None
        self._dispatch: Dispatch | None = None
        # Weak sets, in order. They are made at need, since they cost more than all the rest.
        self._algorithms: WeakKeyDictionary[Callable[[], None], None] | None = None
        self._dependents: WeakKeyDictionary[AbortState, None] | None = None
        self._kept_dependents: set[AbortState] = set()
        self._timer: _Timer | None = None
        self._is_dependent = follows is not None
        self._sources: Iterable[AbortState] = ()
        if follows is not None:
            self._sources = WeakSet(source for each in follows for source in each.sources())
        self._kept_sources = [source for source in self._sources if source.has_timer()]
        for source in self._sources:
            source.link(self, keep=False)

    def sources(self) -> Iterable[AbortState]:
        """What a signal that depends on this one has to follow."""
        return self._sources if self._is_dependent else (self,)

    def has_timer(self) -> bool:
        return self._timer is not None

    def abort_after(self, seconds: float) -> None:
        self._timer = _Timer(self, seconds)

    def add_algorithm(self, algorithm: Callable[[], None]) -> None:
        """Call `algorithm` before the listeners, if it is still alive then."""
        self._algorithms = self._algorithms or WeakKeyDictionary()
        self._algorithms[algorithm] = None

    def set_dispatch(self, dispatch: Dispatch | None) -> None:
        """Hear that the signal has listeners, or with None that it has none."""
        if dispatch != self._dispatch:
            self._dispatch = dispatch
            for source in self._sources:
                source.link(self, keep=dispatch is not None)
            self._tell_timer()

    def link(self, dependent: AbortState, *, keep: bool) -> None:
        self._dependents = self._dependents or WeakKeyDictionary()
        self._dependents[dependent] = None
        if keep:
            self._kept_dependents.add(dependent)
        else:
            self._kept_dependents.discard(dependent)
        self._tell_timer()

    def abort(self, reason: object) -> None:
        """The standard's "signal abort". Every listener is called, and then errors are raised."""
        if self.reason is not None:
            return
        if reason is None:
            reason = _core.AbortError("the operation was aborted")
        aborted = [self, *(each for each in self._dependents or () if each.reason is None)]
        for state in aborted:
            state.mark_aborted(reason)
        errors = [error for state in aborted for error in state.run_abort_steps()]
        if errors:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("abort listeners", errors)

    def mark_aborted(self, reason: object) -> None:
        self.reason = reason
        self.traceback = getattr(reason, "__traceback__", None)
        for source in self._sources:
            source.link(self, keep=False)
        self._sources = ()
        self._kept_sources.clear()
        self._timer = None

    def run_abort_steps(self) -> list[Exception]:
        for algorithm in list(self._algorithms or ()):
            algorithm()
        return [] if self._dispatch is None else self._dispatch()

    def _tell_timer(self) -> None:
        if self._timer is not None:
            self._timer.keep(self._dispatch is not None or bool(self._kept_dependents))


@final
class _Timer:
    """The timer of ``AbortSignal.timeout``, which only its state refers to."""

    def __init__(self, state: AbortState, seconds: float) -> None:
        target = self._target = weakref.ref(state)
        kept: list[AbortState | None] = [None]
        self._kept = kept
        handle = _core.set_timeout(_time_out, seconds, target, kept).unref()
        thread = threading.get_ident()
        # A weak reference that is garbage together with its object is not called back. So
        # the cycle collector, whose timing would spoil replays, leaves the timer to run out.
        self._on_drop = weakref.ref(
            state, lambda _: handle.cancel() if threading.get_ident() == thread else None
        )

    def keep(self, keep: bool) -> None:
        self._kept[0] = self._target() if keep else None


def _time_out(target: weakref.ref[AbortState], kept: list[AbortState | None]) -> None:
    state, kept[0] = target(), None
    if state is not None:
        state.abort(TimeoutError("the operation timed out"))
