"""A nursery that the user did not open, and so should not notice in errors."""

from __future__ import annotations

from typing import Any

import trio

from ....trace._events import members


class HiddenNursery:
    """Like `trio.open_nursery`, but if only the body fails, its error comes in no further group."""

    async def __aenter__(self) -> trio.Nursery:
        self._manager = trio.open_nursery(strict_exception_groups=True)
        return await self._manager.__aenter__()

    async def __aexit__(self, kind: Any, raised: BaseException | None, traceback: Any) -> bool:
        __tracebackhide__ = True
        try:
            return bool(await self._manager.__aexit__(kind, raised, traceback))
        except BaseExceptionGroup as group:
            [error, *others] = group.exceptions
            if others or raised is None or not _is_part_of(error, raised):
                raise
        if error is not raised:
            raise error
        return False


def _is_part_of(error: BaseException, whole: BaseException) -> bool:
    """If the body raises a group, the nursery makes a new one without its own `Cancelled`."""
    return set(map(id, members(error))) <= set(map(id, members(whole)))
