"""Runs a program, and injects a fault at the nth call that the core makes or receives."""

import contextlib
import gc
import inspect
import socket
import sys

import trio

import phasetrio as pt


class Injected(Exception):
    pass


class Hang(BaseException):
    pass


_PREFIXES = "phasetrio._core", "phasetrio._frames", "phasetrio._trio_internals"
CORE_MODULES = frozenset(name for name in sys.modules if name.startswith(_PREFIXES))


def _is_core(frame):
    return frame is not None and frame.f_globals.get("__name__") in CORE_MODULES


def _is_unguardable(frame):
    """An error on the way into these reaches trio's own code, before any of ours can catch it."""
    code = frame.f_code
    resumed = code.co_flags & (inspect.CO_COROUTINE | inspect.CO_GENERATOR) and frame.f_lasti > 8
    return resumed or code.co_name == "__aexit__" or frame.f_back.f_code.co_name == "_attempt_abort"


class Injector:
    """A profile function. It counts from `arm` until the program's last callback."""

    def __init__(self, target, fault):
        self._target = target
        self._fault = fault
        self.calls = 0
        self.place = None

    def arm(self):
        sys.setprofile(self)

    def disarm(self):
        sys.setprofile(None)

    def __call__(self, frame, event, argument):
        if event == "call":
            ours = (_is_core(frame) or _is_core(frame.f_back)) and not _is_unguardable(frame)
        else:
            ours = event == "c_call" and _is_core(frame)
        if ours:
            self.calls += 1
            if self.calls == self._target:
                self.disarm()
                self.place = f"{frame.f_code.co_qualname}:{frame.f_lineno} {event} {argument}"
                self._fault()


class WatchfulClock(trio.abc.Clock):
    """Virtual time that raises, from inside trio's scheduler, when the run is stuck."""

    def __init__(self):
        self._now = 0.0
        self._readings = 0

    def start_clock(self):
        pass

    def current_time(self):
        self._readings += 1
        if self._readings > 5000:
            raise Hang("the run has stalled, or goes round for ever")
        return self._now

    def deadline_to_sleep_time(self, deadline):
        if deadline < float("inf"):
            self._now = max(self._now, deadline)
        return 0


class Program:
    """A little of everything, in a root scope, a nested one and two nurseries."""

    def __init__(self, injector, debug):
        self.injector = injector
        self.debug = debug
        self.log = []
        self.scope = None

    def run(self):
        with contextlib.ExitStack() as stack:
            self.pairs = [[*map(stack.enter_context, socket.socketpair())] for _ in range(2)]
            gc.disable()  # A collection would be one more fault.
            try:
                trio.run(self._main, clock=WatchfulClock())
            finally:
                self.injector.disarm()
                gc.enable()

    async def _main(self):
        async with trio.open_nursery() as outside:
            async with pt.open_loop(debug=self.debug) as loop:
                self.scope = loop.root_scope
                pt.watch_readable(self.pairs[0][0], int, on_close=self._closed).unref()
                last = pt.timers.sleep(0.01).then(lambda _: self.injector.disarm())
                outside.start_soon(self._outsider, last)
                async with pt.open_scope() as inner, trio.open_nursery() as plain:
                    async with pt.open_nursery():
                        self.injector.arm()
                        self._schedule(inner, pt.scope_of(plain))
                        await pt.Promise.resolve()
                        promise, resolve, _ = pt.Promise.with_resolvers()
                        pt.next_tick(resolve)
                        await promise
                        await pt.flush()
                        await self._cancel_a_scope()
                        await last

    async def _cancel_a_scope(self):
        async with pt.open_scope() as scope:
            pt.set_timeout(self.log.append, 1, "never")
            pt.timers.sleep(1).finally_(lambda: self.log.append("finally"))
            pt.spawn(trio.sleep_forever)
            pt.set_immediate(scope.cancel_scope.cancel)
            await pt.Promise(lambda *_: None)

    def _closed(self):
        self.log.append("closed")

    async def _outsider(self, promise):
        with contextlib.suppress(Exception):
            await promise

    def _schedule(self, inner, plain):
        note = self.log.append

        async def task():
            await pt.timers.sleep(0.001)
            note("task")

        @pt.async_function
        async def port():
            await pt.Promise.resolve()
            note("port")

        def ready():
            watcher.close()
            note("ready")

        def beat():
            note("interval")
            interval.cancel()

        pt.set_timeout(note, 0.002, "timeout")
        inner.set_timeout(note, 0.002, "timeout").refresh()
        inner.set_timeout(note, 0.002, "never").cancel()
        inner.set_timeout(note, 0.003, "never").cancel()
        interval = inner.set_interval(beat, 0.001)
        plain.set_timeout(note, 0.004, "nursery")
        inner.set_immediate(pt.set_immediate, note, "immediate")
        inner.set_immediate(note, "never").cancel()
        inner.set_pending(note, "pending")
        inner.next_tick(pt.queue_microtask, note, "job")
        inner.spawn(task)
        inner.run(port)
        inner.call_threadsafe(note, "threadsafe")
        pt.Promise.all([pt.Promise.resolve("all")]).finally_(int).then(lambda all_: note(*all_))
        self.pairs[1][1].send(b"x")
        watcher = inner.watch_readable(self.pairs[1][0], ready, on_close=lambda: note("shut"))


EVERYTHING = [
    *("all", "closed", "finally", "immediate", "interval", "job", "nursery", "pending"),
    *("port", "ready", "shut", "task", "threadsafe", "timeout", "timeout"),
]
