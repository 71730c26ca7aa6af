"""Signal listeners, which run in the poll phase.

`trio.open_signal_receiver` won't do here. It merges two signals into one, and reports them some
passes later, after immediates that Node would run them before. So we install a handler of our
own for each signal, which all its listeners share.
"""

from __future__ import annotations

import signal
import threading
from contextlib import suppress
from contextvars import Context
from typing import TYPE_CHECKING, Any, TypeVarTuple

import attrs
import trio
from trio.lowlevel import enable_ki_protection

from ..._system.forking import after_fork_in_child
from ..base.calling import check_callable
from ..base.kinds import WorkKind
from ..scheduling.current import scope_here
from ..scheduling.handle import Handle
from .callbacks import CloseCallback
from .poller import Poller

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..scheduling.scope import ScopeState

Ts = TypeVarTuple("Ts")


@attrs.define(eq=False)
class _Arrival:
    """One signal. If all its listeners leave before hearing it, the last one passes it on."""

    listeners: int
    is_heard: bool = False


class _SharedHandler:
    def __init__(self, signum: int, first: SignalListener) -> None:
        self.signum = signum
        self.listeners = {first: None}
        self._previous = signal.signal(signum, self)

    @enable_ki_protection
    def __call__(self, *_: object) -> None:
        listeners = list(self.listeners)
        if not listeners:
            # Other code saved this handler, and restored it after our last listener had gone.
            self.remove()
            signal.raise_signal(self.signum)
        arrival = _Arrival(len(listeners))
        for listener in listeners:
            listener.notify(arrival)

    def remove(self) -> None:
        signum, previous = self.signum, self._previous
        if signal.getsignal(signum) is self:
            signal.signal(signum, signal.SIG_DFL if previous is None else previous)


def _installed_handlers() -> dict[int, _SharedHandler]:
    handlers = map(signal.getsignal, signal.valid_signals())
    return {each.signum: each for each in handlers if isinstance(each, _SharedHandler)}


def _restore_previous_handlers() -> None:
    """No loop runs in a forked child, such as a worker, so it would ignore these signals."""
    for handler in _installed_handlers().values():
        handler.remove()


after_fork_in_child(_restore_previous_handlers, holding=_installed_handlers)


class SignalListener(Handle):
    __slots__ = ("_handler", "_unheard")
    _kind = WorkKind.SIGNAL

    def __init__(
        self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], signum: int
    ) -> None:
        super().__init__(scope, fn, args)
        self._refd = False
        self._unheard: list[_Arrival] = []
        if isinstance(installed := signal.getsignal(signum), _SharedHandler):
            self._handler = installed
            installed.listeners[self] = None
        else:
            self._handler = _SharedHandler(signum, self)

    def notify(self, arrival: _Arrival) -> None:
        """Called from a signal handler, between any two lines of the loop's, so it only appends."""
        loop = self._scope.loop
        self._unheard.append(arrival)
        self._scope.queues[Poller].signals.append(self)
        with suppress(trio.RunFinishedError):
            loop.trio_token.run_sync_soon(loop.wake)

    def _withdraw(self) -> None:
        handler = self._handler
        del handler.listeners[self]
        if not handler.listeners:
            handler.remove()
        for arrival in self._unheard:
            arrival.listeners -= 1
            if not (arrival.listeners or arrival.is_heard):
                # We may be inside trio's `cancel()`, where no handler may run. So raise it later.
                again = (handler.signum,)
                CloseCallback(self._scope, signal.raise_signal, again, Context()).queue(None)

    def _fire(self, fn: Callable[..., object]) -> None:
        # A signal often comes twice. If the first ends this listener, the second must not then
        # kill the process. So hearing one counts for all that have come so far.
        while self._unheard:
            self._unheard.pop().is_heard = True
        self._call(self._context, fn, self._args)


@enable_ki_protection
def on_signal(signum: int, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in a poll phase each time that the process gets a signal.

    The handler is in place when this returns, and the old one is put back when the last
    listener is cancelled. A signal that had come but that no listener had heard is then raised
    again. As in Node, the handle starts out unref'd.

    Raises:
        RuntimeError: off the main thread.
        ValueError: if `signum` is no signal, or is one that cannot be caught.
    """
    if not isinstance(signum, int):
        raise TypeError(f"expected a signal, such as signal.SIGTERM, first, not {signum!r}")
    check_callable(fn)
    scope = scope_here()
    scope.check_can_schedule()
    if threading.current_thread() is not threading.main_thread():
        raise RuntimeError("on_signal works only on the main thread, where Python handles signals")
    try:
        listener = SignalListener(scope, fn, args, signum)
    except (OSError, ValueError) as error:
        raise ValueError(f"cannot listen for the signal {signum!r}: {error}") from error
    return listener._start()
