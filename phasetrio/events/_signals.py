"""What an operation with a ``signal`` argument needs of `phasetrio.node.AbortSignal`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

from .. import _core

if TYPE_CHECKING:
    from collections.abc import Hashable

    from ._listeners import Listener


class Signal(Protocol):
    """`phasetrio.node.AbortSignal`, which is in a later layer."""

    @property
    def aborted(self) -> bool: ...
    @property
    def reason(self) -> object: ...
    def on(self, name: Hashable, listener: Listener) -> object: ...
    def off(self, name: Hashable, listener: Listener) -> object: ...


def check_signal(signal: object) -> None:
    if signal is not None and not hasattr(signal, "aborted"):
        raise TypeError(f"signal must be an AbortSignal, such as controller.signal, not {signal!r}")


def abort_error(signal: Signal) -> _core.AbortError:
    """What an operation fails with once `signal` is aborted."""
    error = _core.AbortError("the operation was aborted")
    if isinstance(signal.reason, BaseException):
        error.__cause__ = signal.reason
    return error
