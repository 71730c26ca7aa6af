"""Our exceptions, and the shape in which users' exceptions leave a scope."""

from __future__ import annotations

from typing import TYPE_CHECKING, final

import trio

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import FrameType

_SCOPE_GROUP = "Exceptions from a phasetrio scope"
_TRIO_GROUP = "Exceptions from Trio nursery"


@final
class NoLoopError(RuntimeError):
    """The call needs a running loop, and this task or thread has none."""


@final
class ScopeClosedError(RuntimeError):
    """The scope has exited, so it can own nothing more."""


@final
class AbortError(Exception):
    """The work behind a promise was cancelled, or its scope ended first."""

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
    """Make an abort that follows from cancellation, and so never counts as unhandled."""
    error = AbortError(message)
    error._routine = True
    return error


def is_routine_abort(error: BaseException) -> bool:
    if isinstance(error, AggregateError):
        return bool(error.errors) and all(map(is_routine_abort, error.errors))
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_routine_abort, error.exceptions))
    return isinstance(error, AbortError) and error._routine


def is_our_frame(frame: FrameType) -> bool:
    return str(frame.f_globals.get("__name__")).partition(".")[0] == "phasetrio"


def hide_our_frames(error: BaseException) -> None:
    """Cut our frames from a traceback, unless it has no others."""
    kept = []
    entry = error.__traceback__
    while entry is not None:
        if not is_our_frame(entry.tb_frame):
            kept.append(entry)
        entry = entry.tb_next
    if kept:
        for entry, following in zip(kept, [*kept[1:], None], strict=True):
            entry.tb_next = following
        error.with_traceback(kept[0])


def add_notes(error: BaseException, notes: Iterable[str]) -> None:
    for note in notes:
        # Not `add_note`, which a frozen dataclass refuses.
        known = vars(error).setdefault("__notes__", [])
        if isinstance(known, list) and note not in known:
            known.append(note)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """Take plain groups apart, passing down what they said. A subclass stays whole."""
    if not isinstance(error, BaseExceptionGroup) or type(error).__module__ != "builtins":
        yield error
        return
    notes = list(getattr(error, "__notes__", ()))
    if error.message not in (_SCOPE_GROUP, _TRIO_GROUP):
        notes.append(f"Part of the group {error.message!r}")
    for member in error.exceptions:
        for leaf in leaves(member):
            add_notes(leaf, notes)
            yield leaf


def flat_group(errors: Iterable[BaseException]) -> BaseExceptionGroup[BaseException]:
    """One group in which each error stands once, however many ways it came."""
    unique: dict[int | None, BaseException] = {}
    for error in errors:
        for leaf in leaves(error):
            # One Cancelled says it all, and each nested scope would add its own.
            unique.setdefault(None if isinstance(leaf, trio.Cancelled) else id(leaf), leaf)
    for leaf in unique.values():
        hide_our_frames(leaf)
    return BaseExceptionGroup(_SCOPE_GROUP, list(unique.values()))
