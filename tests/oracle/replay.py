"""Run recorded programs on phasetrio. README.md gives the format."""

import json
import socket
from contextlib import ExitStack
from pathlib import Path

import outcome
import trio
from trio.testing import MockClock

import phasetrio as pt

CORPUS = Path(__file__).with_name("corpus.jsonl")


class Rejection(Exception):
    pass


def now_ms():
    return round(trio.current_time() * 1000)


def show(value):
    match value:
        case Rejection():
            return f"!{value.args[0]}"
        case pt.AggregateError():
            return f"!{show(list(value.errors))}"
        case list():
            return f"[{','.join(map(show, value))}]"
        case outcome.Value():
            return show(value.value)
        case outcome.Error():
            return show(value.error)
    return str(value)


class Run:
    """interpret.js, line for line, on phasetrio's public API."""

    def __init__(self, clock, stack, refreshed):
        self.clock, self.stack = clock, stack
        self.trace, self.refreshed = [], refreshed
        self.handles, self.promises, self.resolvers = {}, {}, {}

    def log(self, text):
        self.trace.append(f"{text}@{now_ms()}")

    def body(self, ops):
        for name, *args in ops:
            getattr(self, f"op_{name}")(*args)

    def call(self, label, ops):
        self.log(label)
        self.body(ops)

    def promise(self, label):
        return self.promises[label] if label in self.promises else pt.Promise.resolve(label)

    def result(self, kind, label):
        if kind == "throw":
            raise Rejection(label)
        return self.promise(label) if kind == "promise" else label

    def reaction(self, label, ops, result):
        def react(value):
            self.call(f"{label}={show(value)}", ops)
            return self.result(*result)

        return react

    def sockets(self):
        return [self.stack.enter_context(end) for end in socket.socketpair()]

    def op_log(self, label):
        self.log(label)

    def op_busy(self, ms):
        self.clock.jump(ms / 1000)

    def op_tick(self, label, ops):
        pt.next_tick(self.call, label, ops)

    def op_microtask(self, label, ops):
        pt.queue_microtask(self.call, label, ops)

    def op_immediate(self, label, ops):
        self.handles[label] = pt.set_immediate(self.call, label, ops)

    def op_timeout(self, label, ms, ops):
        self.handles[label] = pt.set_timeout(self.call, ms / 1000, label, ops)

    def op_interval(self, label, ms, times, ops):
        def fire():
            nonlocal times
            times -= 1
            if times == 0:
                timer.cancel()
            self.call(label, ops)

        timer = self.handles[label] = pt.set_interval(fire, ms / 1000)

    def op_clear(self, label):
        if label in self.handles:
            self.handles[label].cancel()

    def op_unref(self, label):
        if label in self.handles:
            self.handles[label].unref()

    def op_ref(self, label):
        if label in self.handles:
            self.handles[label].ref()

    def op_refresh(self, label):
        if label in self.handles and label not in self.refreshed:
            self.refreshed[label] = len(self.trace), now_ms()
            self.handles[label].refresh()

    def op_io(self, label, ops):
        def readable():
            reader.recv(8)
            watcher.unref()
            self.call(label, ops)

        reader, writer = self.sockets()
        watcher = pt.watch_readable(reader, readable)
        writer.send(b"x")

    def op_close(self, label, ops):
        reader, _ = self.sockets()
        pt.watch_readable(reader, lambda: None, on_close=lambda: self.call(label, ops)).close()

    def op_pending(self, label):
        self.promises[label], *self.resolvers[label] = pt.Promise.with_resolvers()

    def op_settle(self, label, result):
        if label in self.resolvers:
            resolve, reject = self.resolvers[label]
            if result[0] == "throw":
                reject(Rejection(result[1]))
            else:
                resolve(self.result(*result))

    def op_then(self, label, source, ops, result):
        self.promises[label] = self.promise(source).then(self.reaction(label, ops, result))

    def op_catch(self, label, source, ops, result):
        self.promises[label] = self.promise(source).catch(self.reaction(label, ops, result))

    def op_finally(self, label, source, ops, result):
        def cleanup():
            self.call(label, ops)
            return self.result(*result)

        self.promises[label] = self.promise(source).finally_(cleanup)

    def op_combine(self, label, how, sources):
        self.promises[label] = getattr(pt.Promise, how)([self.promise(s) for s in sources])

    def op_async(self, label, steps, result):
        @pt.async_function
        async def run():
            self.log(label)
            for source, ops in steps:
                value = await self.promise(source)
                self.call(f"{label}={show(value)}", ops)
            return self.result(*result)

        self.promises[label] = run()


def replay(program, refreshes=None):
    """Run a program on virtual time, and return its trace.

    If ``refreshes`` is an empty dict, it gets the place in the trace and the time of each refresh.
    """
    clock = MockClock(autojump_threshold=0)

    async def main():
        def unhandled(error, _promise):
            run.log(f"unhandled={show(error)}")

        with trio.fail_after(3600):
            async with pt.open_loop(startup=0, on_unhandled_rejection=unhandled):
                run.body(program)

    with ExitStack() as stack:
        run = Run(clock, stack, {} if refreshes is None else refreshes)
        try:
            trio.run(main, clock=clock)
        except Exception as error:
            run.trace.append(f"raised {error!r}")
    return run.trace


def load_corpus():
    """Return the recorded cases: dicts with a ``name``, a ``program`` and Node's ``trace``."""
    with CORPUS.open(encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]
