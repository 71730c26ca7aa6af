"""Tells which ends belong to one memory channel. Only their private ``_state`` shows that."""

from __future__ import annotations

import trio


def channel_behind(value: object) -> object:
    """The same object for every end and clone of one channel. Anything else stands for itself."""
    is_end = type(value) in (trio.MemorySendChannel, trio.MemoryReceiveChannel)
    return getattr(value, "_state", value) if is_end else value
