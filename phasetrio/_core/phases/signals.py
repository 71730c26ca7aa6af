"""Signal listeners, which run in the poll phase.

`trio.open_signal_receiver` won't do here. It merges two signals into one, and reports them some
passes later, after immediates that Node would run them before. So we install a handler of our
own for each signal, which all its listeners share.
"""

from __future__ import annotations

import signal
import threading
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVarTuple

import trio
from trio.lowlevel import enable_ki_protection

from ..base.calling import check_callable
from ..base.kinds import WorkKind
from ..scheduling.current import scope_here
from ..scheduling.handle import Handle
from .poller import Poller

if TYPE_CHECKING:
    from collections.abc import Callable

    from ..scheduling.scope import ScopeState

Ts = TypeVarTuple("Ts")


class _SharedHandler:
    def __init__(self, signum: int) -> None:
        self.signum = signum
        self.listeners: dict[SignalListener, None] = {}
        self._previous = signal.signal(signum, self)

    @enable_ki_protection
    def __call__(self, *_: object) -> None:
        if not self.listeners:
            # Other code saved this handler, and restored it after our last listener had gone.
            self.remove()
            signal.raise_signal(self.signum)
        for listener in list(self.listeners):
            listener.notify()

    def remove(self) -> None:
        signum, previous = self.signum, self._previous
        if signal.getsignal(signum) is self:
            signal.signal(signum, signal.SIG_DFL if previous is None else previous)


class SignalListener(Handle):
    __slots__ = ("_handler",)
    _kind = WorkKind.SIGNAL

    def __init__(
        self, scope: ScopeState, fn: Callable[..., object], args: tuple[Any, ...], signum: int
    ) -> None:
        super().__init__(scope, fn, args)
        self._refd = False
        installed = signal.getsignal(signum)
        self._handler = installed if type(installed) is _SharedHandler else _SharedHandler(signum)

    def notify(self) -> None:
        """Called from a signal handler, between any two lines of the loop's, so it only appends."""
        loop = self._scope.loop
        self._scope.queues[Poller].signals.append(self)
        with suppress(trio.RunFinishedError):
            loop.trio_token.run_sync_soon(loop.wake)

    def _enqueue(self) -> None:
        self._handler.listeners[self] = None

    def _withdraw(self) -> None:
        del self._handler.listeners[self]
        if not self._handler.listeners:
            self._handler.remove()

    def _fire(self, fn: Callable[..., object]) -> None:
        self._call(self._context, fn, self._args)


@enable_ki_protection
def on_signal(signum: int, fn: Callable[[*Ts], object], *args: *Ts) -> Handle:
    """Call ``fn(*args)`` in a poll phase each time that the process gets a signal.

    The handler is in place when this returns, and the old one is put back when the last
    listener is cancelled. As in Node, the handle starts out unref'd.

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
