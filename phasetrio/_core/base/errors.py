"""Our exceptions, and the logger for what cannot be raised."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING, final

if TYPE_CHECKING:
    from collections.abc import Iterable

LOGGER = logging.getLogger("phasetrio")


@final
class NoLoopError(RuntimeError):
    """There is no current scope here. Open one with `open_nursery`, or use `run`.

    From another thread, use `Scope.call_threadsafe`.
    """


@final
class ScopeClosedError(RuntimeError):
    """The scope's block has exited, so nothing more can be scheduled in it."""


@final
class AbortError(Exception):
    """A promise will never get its value, because its work was cancelled or its scope ended.

    Unlike `trio.Cancelled`, this is an ordinary `Exception`, so ``except Exception`` catches it.
    """

    _routine = False


@final
class AggregateError(Exception):
    """Every promise given to `Promise.any` was rejected.

    Attributes:
        errors: The reasons, in the order of the promises.
    """

    def __init__(self, errors: Iterable[BaseException]) -> None:
        self.errors = list(errors)
        super().__init__(self.errors)

    def __str__(self) -> str:
        return f"all promises were rejected: {self.errors!r}"


def routine_abort(message: str) -> AbortError:
    """Make an `AbortError` that never counts as an unhandled rejection.

    Cancelling a scope rejects its pending promises. Nobody is expected to handle that, and
    reporting it would turn every cancellation into an error.
    """
    error = AbortError(message)
    error._routine = True
    return error


def is_routine_abort(error: BaseException) -> bool:
    if isinstance(error, AggregateError):
        return bool(error.errors) and all(map(is_routine_abort, error.errors))
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_routine_abort, error.exceptions))
    return isinstance(error, AbortError) and error._routine
