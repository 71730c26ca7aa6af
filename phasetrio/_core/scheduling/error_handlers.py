"""Calls a scope's ``on_error`` and ``on_unhandled_rejection``."""

from __future__ import annotations

from contextvars import copy_context
from types import CoroutineType
from typing import TYPE_CHECKING

from ..base.calling import call, check_optional_callables
from ..base.origins import name_of
from ..base.tracebacks import add_notes, hide_our_frames
from .current import CURRENT, NO_SCOPE
from .lifecycle import CLOSED

if TYPE_CHECKING:
    from collections.abc import Callable

    from .scope import ScopeState


class ErrorHandlers:
    def __init__(
        self, on_error: Callable[..., object] | None, on_rejection: Callable[..., object] | None
    ) -> None:
        self._on_error = on_error
        self._on_rejection = on_rejection
        self._context = copy_context()
        self._context.run(CURRENT.set, NO_SCOPE)  # Don't keep the enclosing scope alive.

    @classmethod
    def of(
        cls, on_error: Callable[..., object] | None, on_rejection: Callable[..., object] | None
    ) -> ErrorHandlers | None:
        if on_error is None and on_rejection is None:
            return None
        check_optional_callables(on_error, on_rejection)
        return cls(on_error, on_rejection)

    def handle(self, scope: ScopeState, error: BaseException, promise: object) -> bool:
        """Call the handler for this error, or this promise's. Return False if there is none."""
        args: tuple[object, ...]
        handler, args = self._on_error, (error,)
        if promise is not None and self._on_rejection is not None:
            handler, args = self._on_rejection, (error, promise)
        if handler is None or not isinstance(error, Exception):
            return False

        # If a handler's own error went to the handlers, one that always raises would never end.
        def handler_failed(failure: BaseException) -> None:
            add_notes(failure, [f"Raised by the error handler {name_of(handler)}"])
            scope.fail(failure)

        hide_our_frames(error)
        context = self._context.copy()
        context.run(CURRENT.set, scope)
        try:
            result = call(context, handler, args)
        except BaseException as failure:
            handler_failed(failure)
            return True
        if type(result) is CoroutineType:
            if scope.state is CLOSED:
                result.close()  # The loop has ended, and can run no task.
                return False
            scope.loop.start_task(scope, result, context, on_failure=handler_failed)
        return True
