"""Shapes the exceptions that leave a scope.

An error in a nested scope passes through several nurseries of ours, and each would wrap it in
another `ExceptionGroup`. The user wrote none of those, so we give them one flat group, without
our frames. The notes and the context of each group that we take apart go to its members.
"""

from __future__ import annotations

from types import TracebackType
from typing import TYPE_CHECKING

import trio

from ..._frames import is_our_frame, is_trios_frame

if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

_SCOPE_GROUP = "Exceptions from a phasetrio scope"

# One exception may be raised again and again, and its traceback then grows each time. So can a
# chain of contexts. Walking all of either would make the total cost quadratic.
_MAX_DEPTH = 32


def _entries(error: BaseException) -> Iterator[TracebackType]:
    entry = error.__traceback__
    while entry is not None:
        yield entry
        entry = entry.tb_next


def hide_our_frames(error: BaseException) -> None:
    """Cut our frames from a traceback, unless it has no others."""
    entries, kept, in_a_row = [], [], 0
    for entry in _entries(error):
        entries.append(entry)
        in_a_row = 0 if is_our_frame(entry.tb_frame) else in_a_row + 1
        if in_a_row:
            kept.append(entry)
        if in_a_row == _MAX_DEPTH:
            break
    if 0 < len(kept) < len(entries):
        # We make new entries, since setting `tb_next` walks the whole rest of the traceback.
        traceback = entries[-1].tb_next
        for entry in reversed(kept):
            traceback = TracebackType(traceback, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
        error.with_traceback(traceback)


def add_notes(error: BaseException, notes: Iterable[str]) -> None:
    for note in notes:
        # `add_note` would fail on an exception that is a frozen dataclass.
        known = vars(error).setdefault("__notes__", [])
        if isinstance(known, list) and note not in known:
            known.append(note)


def _earlier(error: BaseException) -> BaseException | None:
    if error.__cause__ is not None or error.__suppress_context__:
        return error.__cause__
    return error.__context__


def _history(error: BaseException | None) -> dict[int, BaseException]:
    """An error and those that its traceback shows before it, by id."""
    history: dict[int, BaseException] = {}
    while error is not None and id(error) not in history and len(history) < _MAX_DEPTH:
        history[id(error)] = error
        error = _earlier(error)
    return history


def show_after(error: BaseException, earlier: BaseException, link: str = "__context__") -> None:
    """Have the traceback of `error` begin with `earlier`, unless the two are linked already."""
    history = _history(error)
    first = next(reversed(history.values()))
    if _earlier(first) is None and history.keys().isdisjoint(_history(earlier)):
        object.__setattr__(first, "__cause__" if first.__suppress_context__ else link, earlier)


def _is_plain_group(error: BaseException) -> bool:
    return type(error) in (ExceptionGroup, BaseExceptionGroup)


def _is_users_group(group: BaseExceptionGroup[BaseException]) -> bool:
    # A nursery's group was first raised in trio's code.
    *_, origin = None, *_entries(group)
    made_by_trio = origin is not None and is_trios_frame(origin.tb_frame)
    return group.message != _SCOPE_GROUP and not made_by_trio


def leaves(error: BaseException) -> Iterator[BaseException]:
    """Take groups apart. A subclass of `ExceptionGroup` may carry data, so it stays whole."""
    if not isinstance(error, BaseExceptionGroup) or not _is_plain_group(error):
        yield error
        return
    members = [leaf for member in error.exceptions for leaf in leaves(member)]
    notes = list(getattr(error, "__notes__", ()))
    if _is_users_group(error):
        notes.append(f"Part of the group {error.message!r}")
    for member in members:
        add_notes(member, notes)
    earlier = _earlier(error)
    if earlier is not None and not _adds_nothing(earlier, members):
        show_after(members[0], earlier, "__context__" if error.__cause__ is None else "__cause__")
    yield from members


def _adds_nothing(earlier: BaseException, members: list[BaseException]) -> bool:
    """Whether an earlier error is only a cancellation, or these same errors regrouped."""
    identities = set(map(id, members))
    group = BaseExceptionGroup("", [earlier])
    rest = group.split(lambda each: id(each) in identities or isinstance(each, trio.Cancelled))[1]
    return rest is None


def flat_group(errors: Iterable[BaseException]) -> BaseExceptionGroup[BaseException]:
    """One group with each error once, although it may have reached us in several ways."""
    unique: dict[int | None, BaseException] = {}
    for error in errors:
        for leaf in leaves(error):
            # Each nested scope adds a `Cancelled` of its own, and one is enough.
            unique.setdefault(None if isinstance(leaf, trio.Cancelled) else id(leaf), leaf)
    for leaf in unique.values():
        hide_our_frames(leaf)
    return BaseExceptionGroup(_SCOPE_GROUP, list(unique.values()))
