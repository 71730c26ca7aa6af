"""`AbortController` and `AbortSignal`."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import attrs

from .. import _core, events
from ._timers import coerce_delay

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping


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


@final
class AbortSignal(events.EventEmitter):
    """Says whether, and why, an operation should stop. Get one from `AbortController`.

    Attributes:
        onabort: Called with an `AbortEvent`, before the listeners, unless it is None.
    """

    def __init__(self) -> None:
        super().__init__()
        self.set_max_listeners(0)
        self.onabort: Callable[[AbortEvent], object] | None = None
        self._reason: object = None

    def __repr__(self) -> str:
        return f"<AbortSignal aborted: {self._reason!r}>" if self.aborted else "<AbortSignal>"

    @property
    def aborted(self) -> bool:
        """Whether the signal has been aborted."""
        return self._reason is not None

    @property
    def reason(self) -> object:
        """What it was aborted with, by default an `~phasetrio.AbortError`. None until then."""
        return self._reason

    def throwIfAborted(self) -> None:
        """Raise the reason, if there is one, in an `~phasetrio.AbortError` if need be."""
        if isinstance(self._reason, BaseException):
            raise self._reason
        if self.aborted:
            raise _core.AbortError(self._reason)

    def addEventListener(
        self,
        name: str,
        listener: Callable[[AbortEvent], object],
        options: Mapping[str, object] | None = None,
        *,
        once: bool = False,
    ) -> None:
        """Add `listener`, unless it is there. ``once`` changes nothing: a signal aborts once."""
        if not self.listener_count(name, listener):
            self.on(name, listener)

    def removeEventListener(self, name: str, listener: Callable[[AbortEvent], object]) -> None:
        """Remove `listener`, if it is there."""
        self.off(name, listener)

    @staticmethod
    def abort(reason: object = None) -> AbortSignal:
        """A signal that is already aborted."""
        signal = AbortSignal()
        signal._abort(reason)
        return signal

    @staticmethod
    def timeout(delay: float) -> AbortSignal:
        """A signal that aborts with `TimeoutError` in `delay` ms. Its timer is unref'd."""
        signal = AbortSignal()
        reason = TimeoutError("the operation timed out")
        _core.set_timeout(signal._abort, coerce_delay(delay), reason).unref()
        return signal

    @staticmethod
    def any(signals: Iterable[AbortSignal]) -> AbortSignal:
        """A signal that aborts when the first of `signals` does, with its reason."""
        sources = list(signals)
        for source in sources:
            if source.aborted:
                return AbortSignal.abort(source.reason)
        signal = AbortSignal()

        def follow(event: AbortEvent) -> None:
            for source in sources:
                source.off("abort", follow)
            signal._abort(event.target.reason)

        for source in sources:
            source.on("abort", follow)
        return signal

    def _abort(self, reason: object) -> None:
        if self.aborted:
            return
        self._reason = _core.AbortError("the operation was aborted") if reason is None else reason
        if self.onabort is not None:
            self.prepend_listener("abort", self.onabort)
        listeners = self.raw_listeners("abort")
        self.remove_all_listeners("abort")
        # Each has an emit of its own: one that fails must not leave other work running.
        errors = []
        for listener in listeners:
            try:
                events.EventEmitter().on("abort", listener).emit("abort", AbortEvent(self))
            except Exception as error:
                errors.append(error)
        if errors:
            raise errors[0] if len(errors) == 1 else ExceptionGroup("abort listeners", errors)


@final
class AbortController:
    """Aborts its `signal`. This is for ports: in new code, cancel a scope.

    Attributes:
        signal: The `AbortSignal` to pass to operations.
    """

    def __init__(self) -> None:
        self.signal = AbortSignal()

    def abort(self, reason: object = None) -> None:
        """Abort the signal, and call its listeners now. A second call does nothing.

        If listeners raise, the rest are still called, and then the errors are raised here.
        """
        self.signal._abort(reason)
