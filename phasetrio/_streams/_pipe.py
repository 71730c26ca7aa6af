"""One `pipe`: the listeners that join a socket to a destination."""

from typing import Any


class Pipe:
    """While it is open, it is one of `pipes`, the list of all that `source` has."""

    def __init__(self, source: Any, destination: Any, pipes: list["Pipe"], *, end: bool) -> None:
        self.destination = destination
        self._source = source
        self._pipes = pipes
        self.is_full = False
        self.on_end = self._end_destination if end else self.close
        self._listeners = [
            (source, "data", self._on_data),
            (source, "end", self.on_end),
            (destination, "drain", self._on_drain),
            (destination, "finish", self.close),
            (destination, "close", self.close),
        ]

    def open(self) -> None:
        source = self._source
        self._pipes.append(self)
        for emitter, name, listener in self._listeners:
            emitter.on(name, listener)
        self.destination.emit("pipe", source)
        if getattr(self.destination, "writable_need_drain", False):
            self._wait_for_drain()
        else:
            self._resume_unless_full()

    def close(self, *_: object) -> None:
        source = self._source
        if self not in self._pipes:
            return
        self._pipes.remove(self)
        for emitter, name, listener in self._listeners:
            emitter.off(name, listener)
        if not self._pipes:
            source.pause()
        self.destination.emit("unpipe", source)
        if self.is_full and source.listener_count("data"):
            self._resume_unless_full()

    def _on_data(self, chunk: bytes | str) -> None:
        if self.destination.write(chunk) is False and self in self._pipes:
            self._wait_for_drain()

    def _end_destination(self) -> None:
        self.destination.end()

    def _wait_for_drain(self) -> None:
        self.is_full = True
        self._source.pause()

    def _on_drain(self) -> None:
        if self.is_full:
            self.is_full = False
            self._resume_unless_full()

    def _resume_unless_full(self) -> None:
        if not any(pipe.is_full for pipe in self._pipes):
            self._source.resume()
