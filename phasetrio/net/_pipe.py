"""One `pipe`: the listeners that join a socket to a destination."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._addresses import Callback
    from ._readable import Readable


class Pipe:
    def __init__(self, source: Readable, destination: Any, ends_destination: bool) -> None:
        self.destination = destination
        self._source = source
        self._is_full = False
        self._on_end = self._end_destination if ends_destination else self.close
        self._listeners: list[tuple[Any, str, Callback]] = [
            (source, "data", self._on_data),
            (source, "end", self._on_end),
            (destination, "drain", self._on_drain),
            (destination, "finish", self.close),
            (destination, "close", self.close),
        ]

    def open(self) -> None:
        source = self._source
        source._pipes.append(self)
        for emitter, name, listener in self._listeners:
            emitter.on(name, listener)
        if source.readable_ended:
            source._resource.tick(self._on_end)
        self.destination.emit("pipe", source)
        if getattr(self.destination, "writable_need_drain", False):
            self._wait_for_drain()
        else:
            self._resume_unless_full()

    def close(self, *_: object) -> None:
        source = self._source
        if self not in source._pipes:
            return
        source._pipes.remove(self)
        for emitter, name, listener in self._listeners:
            emitter.off(name, listener)
        if not source._pipes:
            source.pause()
        self.destination.emit("unpipe", source)
        if self._is_full and source.listener_count("data"):
            self._resume_unless_full()

    def _on_data(self, chunk: bytes | str) -> None:
        if self.destination.write(chunk) is False and self in self._source._pipes:
            self._wait_for_drain()

    def _end_destination(self) -> None:
        self.destination.end()

    def _wait_for_drain(self) -> None:
        self._is_full = True
        self._source.pause()

    def _on_drain(self) -> None:
        if self._is_full:
            self._is_full = False
            self._resume_unless_full()

    def _resume_unless_full(self) -> None:
        if not any(pipe._is_full for pipe in self._source._pipes):
            self._source.resume()
