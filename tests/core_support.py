"""Rigs shared by the tests of the core."""

import contextlib
import gc
import socket
import weakref

import pytest
import trio

import phasetrio as pt


def now_ms():
    return round(trio.current_time() * 1000)


class Log(list):
    """A list that is its own callback."""

    def __call__(self, label):
        self.append(label)

    def timed(self, label):
        self.append((label, now_ms()))


def throw(error):
    raise error


def nothing(*_):
    pass


@contextlib.contextmanager
def raises_flat(*kinds):
    """Expect one flat group of exactly these types. Gives a list that will hold the errors."""
    errors = []
    with pytest.raises(BaseExceptionGroup) as caught:
        yield errors
    errors += caught.value.exceptions
    assert [type(error) for error in errors] == list(kinds), errors


class Payload:
    """Something to hold a weak reference to."""


def watched_payload():
    payload = Payload()
    return payload, weakref.ref(payload)


def is_freed(reference):
    gc.collect()
    return reference() is None


class PassCounter(trio.abc.Instrument):
    """Counts the passes of trio's scheduler."""

    passes = 0

    def before_io_wait(self, timeout):
        self.passes += 1


@contextlib.contextmanager
def sockets(ready=False):
    """Two connected sockets. With `ready`, the first has a byte to read."""
    reader, writer = socket.socketpair()
    with reader, writer:
        if ready:
            writer.send(b"x")
        yield reader, writer


def when_readable(reader, fn, *args):
    """Call `fn` once, as an I/O callback."""

    def ready():
        watcher.close()
        fn(*args)

    watcher = pt.watch_readable(reader, ready)
