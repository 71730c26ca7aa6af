"""`once`, and the parts that `on` shares with it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeAlias, cast

import outcome
import trio
from trio.lowlevel import enable_ki_protection

from .. import _core
from ._emitter import EventEmitter, UnhandledErrorEvent
from ._signals import Signal, abort_error, check_signal

if TYPE_CHECKING:
    from collections.abc import Callable, Generator, Hashable, Iterable

    from ._listeners import Listener


class Subscription:
    """Listeners that leave together: for one event, and for each thing that can end the wait."""

    def __init__(self, emitter: EventEmitter, name: Hashable, signal: Signal | None) -> None:
        if not isinstance(emitter, EventEmitter):
            raise TypeError(f"expected an EventEmitter, and then an event's name, not {emitter!r}")
        check_signal(signal)
        self.label = f"the wait for {name!r}"
        self._emitter = emitter
        self._name = name
        self._signal = signal
        self._added: list[tuple[EventEmitter | Signal, Hashable, Listener]] = []

    def begin(
        self,
        on_event: Listener,
        on_end: Callable[[Any], object],
        close: Iterable[Hashable] = (),
    ) -> None:
        """`on_end` gets the error of an ``"error"`` or an abort, or None for a `close` event."""
        emitter, signal = self._emitter, self._signal
        if signal is not None and signal.aborted:
            on_end(abort_error(signal))
            return

        def on_error(error: object = None, *_: object) -> None:
            on_end(error if isinstance(error, Exception) else UnhandledErrorEvent(error))

        wanted: list[tuple[EventEmitter | Signal, Hashable, Listener]]
        wanted = [(emitter, self._name, on_event)]
        if self._name != "error":
            wanted.append((emitter, "error", on_error))
        wanted += [(emitter, name, lambda *_: on_end(None)) for name in close]
        if signal is not None:
            wanted.append((signal, "abort", lambda *_: on_end(abort_error(signal))))
        # Adding one runs users' code, which may raise, or end the wait.
        self._added = wanted
        try:
            for source, name, listener in wanted:
                source.on(name, listener)
        except BaseException:
            self._added = []
            raise
        finally:
            if not self._added:
                self._added = wanted
                self.end()

    def end(self) -> None:
        added, self._added = self._added, []
        for source, name, listener in added:
            source.off(name, listener)


class _ScopedWait:
    """A promise that is aborted when its scope ends, or its last await is cancelled."""

    def __init__(self, label: str, on_abandoned: Callable[[], object]) -> None:
        # On a tick, since removing a listener may call a user's "remove_listener".
        self._resource: _core.Resource = _core.Resource(
            "event", lambda: label, lambda: self._resource.tick(on_abandoned)
        )
        self.awaitable = self._resource.unref().promise()
        self.settle = self._resource.settle
        if self._resource.stopped:
            self._resource.cancel()

    @property
    def active(self) -> bool:
        return self._resource.active


class _BareWait:
    """The same for a trio task outside any loop, where there can be no promise."""

    active = True

    def __init__(self, on_abandoned: Callable[[], object]) -> None:
        self._on_abandoned = on_abandoned
        self._settled = trio.Event()
        self._result: outcome.Outcome[object] | None = None

    @property
    def awaitable(self) -> _core.Promise[Any]:
        return cast("_core.Promise[Any]", self)

    def settle(self, result: outcome.Outcome[object]) -> None:
        if self._result is None:
            self._result = result
            self._settled.set()

    def __await__(self) -> Generator[Any, Any, object]:
        try:
            yield from self._settled.wait().__await__()
        except BaseException:
            self.settle(outcome.Error(_core.routine_abort("the wait for an event was cancelled")))
            self._on_abandoned()
            raise
        if isinstance(self._result, outcome.Error):
            raise self._result.error
        return cast("outcome.Value[object]", self._result).value


Wait: TypeAlias = _ScopedWait | _BareWait


def new_wait(label: str, on_abandoned: Callable[[], object]) -> Wait:
    if _core.live_loop() is None:
        return _BareWait(on_abandoned)
    return _ScopedWait(label, on_abandoned)


@enable_ki_protection
def once(
    emitter: EventEmitter, name: Hashable, *, signal: Signal | None = None
) -> _core.Promise[list[Any]]:
    """A promise of the list of arguments of the next `name` event, counting from this call.

    An ``"error"`` event rejects it. So does `~phasetrio.AbortError`, if its scope ends,
    its last ``await`` is cancelled, or the `~phasetrio.node.AbortSignal` is aborted. In
    every case its listeners are removed. It does not hold its scope open.

    In a trio task outside any loop, the result can be awaited, but is not a promise.
    """
    subscription = Subscription(emitter, name, signal)
    wait = new_wait(subscription.label, subscription.end)

    def settle(result: outcome.Outcome[object]) -> None:
        wait.settle(result)
        subscription.end()

    if wait.active:
        subscription.begin(
            lambda *args: settle(outcome.Value(list(args))),
            lambda error: settle(outcome.Error(error)),
        )
    return wait.awaitable
