"""`AbortController` and `AbortSignal`, as in the DOM standard."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any, Self, final

import attrs

from .. import _core, events
from ..events._listeners import Listener, Wrapper
from ._abort_state import AbortState
from ._timers import coerce_delay

if TYPE_CHECKING:
    from collections.abc import Callable, Hashable, Iterable, Mapping


@final
@attrs.frozen
class AbortEvent:
    """What a listener for ``"abort"`` is called with.

    Attributes:
        target: The signal.
        type: ``"abort"``.
    """

    target: AbortSignal
    type: str = "abort"


class _RemovedBySignal(Wrapper):
    """A listener that keeps alive the signal that is to remove it, but not the reverse."""

    def __init__(
        self, target: AbortSignal, name: str, listener: Listener, remover: AbortState
    ) -> None:
        super().__init__(listener)
        weak_target, weak_self = weakref.ref(target), weakref.ref(self)

        def remove() -> None:
            if (target := weak_target()) is not None and (entry := weak_self()) is not None:
                target.off(name, entry)

        self._kept = remover, remove
        remover.add_algorithm(remove)


@final
class AbortSignal(events.EventEmitter):
    """Says whether, and why, an operation should stop. Get one from `AbortController`.

    It is an emitter too, so that `phasetrio.events.once` can wait for ``"abort"``.
    """

    def __init__(self, *, _state: AbortState | None = None) -> None:
        super().__init__()
        self.set_max_listeners(0)
        self._state = _state or AbortState()
        self._onabort: Callable[[AbortEvent], object] | None = None
        self._dispatched = False

    def __repr__(self) -> str:
        return f"<AbortSignal aborted: {self.reason!r}>" if self.aborted else "<AbortSignal>"

    @property
    def aborted(self) -> bool:
        """Whether the signal has been aborted."""
        return self._state.reason is not None

    @property
    def reason(self) -> object:
        """What it was aborted with, by default an `~phasetrio.AbortError`. None until then."""
        return self._state.reason

    @property
    def onabort(self) -> Callable[[AbortEvent], object] | None:
        """A listener, or None. It takes its place when first set, and a new value keeps it."""
        return self._onabort

    @onabort.setter
    def onabort(self, listener: Callable[[AbortEvent], object] | None) -> None:
        if listener is None:
            self.off("abort", self._call_onabort)
        else:
            _core.check_callable(listener)
            self.addEventListener("abort", self._call_onabort)
        self._onabort = listener

    def throwIfAborted(self) -> None:
        """Raise the reason, if there is one, in an `~phasetrio.AbortError` if need be."""
        if isinstance(self.reason, BaseException):
            # Otherwise the traceback would grow with each call.
            raise self.reason.with_traceback(self._state.traceback)
        if self.aborted:
            raise _core.AbortError(self.reason)

    def addEventListener(
        self,
        name: str,
        listener: Callable[[AbortEvent], object],
        options: Mapping[str, Any] | bool | None = None,
        *,
        once: bool = False,
        signal: AbortSignal | None = None,
    ) -> None:
        """Add `listener`, unless it is there. Aborting the option ``signal`` removes it.

        The other options change nothing, since a signal aborts once and has no parent.
        """
        _core.check_callable(listener)
        if signal is None and options is not None and not isinstance(options, bool):
            signal = options.get("signal")
        remover = None if signal is None else self._state_of(signal)
        if self.listener_count(name, listener):
            return
        if remover is None:
            self.on(name, listener)
        elif remover.reason is None:
            self.on(name, _RemovedBySignal(self, name, listener, remover))

    def removeEventListener(
        self,
        name: str,
        listener: Callable[[AbortEvent], object],
        options: Mapping[str, Any] | bool | None = None,
    ) -> None:
        """Remove `listener`, if it is there. An abort under way then skips it."""
        self.off(name, listener)

    @staticmethod
    def abort(reason: object = None) -> AbortSignal:
        """A signal that is already aborted."""
        controller = AbortController()
        controller.abort(reason)
        return controller.signal

    @staticmethod
    def timeout(delay: float) -> AbortSignal:
        """A signal that aborts with `TimeoutError` in `delay` ms.

        Its timer is unref'd, and belongs to the current scope.
        """
        state = AbortState()
        state.abort_after(coerce_delay(delay))
        return AbortSignal(_state=state)

    @staticmethod
    def any(signals: Iterable[AbortSignal]) -> AbortSignal:
        """A signal that aborts when the first of `signals` does, with its reason."""
        states = [AbortSignal._state_of(signal) for signal in signals]
        for state in states:
            if state.reason is not None:
                return AbortSignal.abort(state.reason)
        return AbortSignal(_state=AbortState(follows=states))

    def on(self, name: Hashable, listener: Listener) -> Self:
        """As for any emitter, but a listener that is too late for the abort is not kept."""
        if not (self._dispatched and name == "abort"):
            super().on(name, listener)
        return self._note_listeners()

    def prepend_listener(self, name: Hashable, listener: Listener) -> Self:
        """Like `on`, but before the other listeners."""
        if not (self._dispatched and name == "abort"):
            super().prepend_listener(name, listener)
        return self._note_listeners()

    def remove_listener(self, name: Hashable, listener: Listener) -> Self:
        """The same as `removeEventListener`."""
        super().remove_listener(name, listener)
        return self._note_listeners()

    @classmethod
    def _state_of(cls, signal: object) -> AbortState:
        if not isinstance(signal, cls):
            raise TypeError(f"expected an AbortSignal, such as controller.signal, not {signal!r}")
        return signal._state

    def _note_listeners(self) -> Self:
        self._state.set_dispatch(self._dispatch if self.listener_count("abort") else None)
        return self

    def _call_onabort(self, event: AbortEvent) -> object:
        return None if self._onabort is None else self._onabort(event)

    def _dispatch(self) -> list[Exception]:
        self._dispatched = True
        event, errors = AbortEvent(self), []
        for listener in self.raw_listeners("abort"):
            if self.listener_count("abort", listener):  # An earlier one may have removed it.
                # Each has an emit of its own: one that fails must not leave other work running.
                try:
                    events.EventEmitter().on("abort", listener).emit("abort", event)
                except Exception as error:
                    errors.append(error)
        self.remove_all_listeners("abort")
        return errors


@final
class AbortController:
    """Aborts its `signal`. This is for ports: in new code, cancel a scope.

    Attributes:
        signal: The `AbortSignal` to pass to operations.
    """

    def __init__(self) -> None:
        self._state = AbortState()
        self.signal = AbortSignal(_state=self._state)

    def abort(self, reason: object = None) -> None:
        """Abort the signal, and call its listeners now. A second call does nothing.

        If listeners raise, the rest are still called, and then the errors are raised here.
        """
        self._state.abort(reason)
