"""Random programs that are small enough for `explore` to try every order.

A program is a list of actions. Each piece of it that runs on its own has a name, which it records.
"""

import functools
import itertools
import random
import socket

import trio

import phasetrio as pt
from phasetrio.testing import explore, replay
from phasetrio.trace import record

FAMILIES = ["callbacks", "tasks", "mixed"]
DELAYS = [0, 1, 1, 2, 3, 5, 10, 20]  # In milliseconds.
CALLBACKS = ["tick", "microtask", "then", "immediate", "immediate", "pending", *["timeout"] * 5]
RARE_CALLBACKS = ["interval", "close", "cleared"]
WAITS = [*["checkpoint", "sleep"] * 3, "nursery", "lock", "lock", "semaphore"]
LOOP_WAITS = ["promise", "timer_event", "scope"]


class _Writer:
    def __init__(self, family, seed):
        self.family, self.chance = family, random.Random(f"{family} {seed}")
        self.numbers = itertools.count()
        self.left = self.chance.randint(4, 9 if family == "callbacks" else 7)
        self.bodies = []  # Of every task.

    def name(self):
        self.left -= 1
        return f"n{next(self.numbers)}"

    def program(self):
        chance = self.chance
        if self.family == "callbacks":
            return self.actions(3, least=2)
        actions = [self.task(1)]
        actions += [self.task(1) if self.family == "tasks" else self.callback(2)]
        actions += self.actions(2)
        chance.shuffle(actions)
        if len(self.bodies) > 1 and chance.random() < 0.6:
            self.connect()
        return actions

    def actions(self, depth, least=0, tasks=True):
        actions = []
        for n in range(self.chance.randint(least, max(least, depth))):
            if self.left > 0 or n < least:
                share = {"callbacks": 0, "tasks": 1, "mixed": 0.3}[self.family] * tasks
                is_task = self.chance.random() < share
                actions.append(self.task(depth - 1) if is_task else self.callback(depth - 1, tasks))
        return actions

    def callback(self, depth, tasks=True):
        chance = self.chance
        how = chance.choice(RARE_CALLBACKS if chance.random() < 0.08 else CALLBACKS)
        return how, self.name(), chance.choice(DELAYS), self.actions(depth, tasks=tasks)

    def task(self, depth):
        name, body = self.name(), []
        self.bodies.append(body)
        body += [
            self.stage(depth) for _ in range(self.chance.randint(1, 2 if self.left > 2 else 1))
        ]
        is_spawned = self.family == "mixed" and self.chance.random() < 0.2
        return "spawn" if is_spawned else "start", name, 0, body

    def stage(self, depth):
        chance = self.chance
        how = chance.choice(WAITS + LOOP_WAITS * (self.family == "mixed"))
        inner = []
        if how in ("nursery", "scope") and depth > 0:
            inner = self.actions(1, least=1, tasks=how == "nursery")
        elif how in ("lock", "semaphore") and chance.random() < 0.6:
            inner = [
                (chance.choice(["checkpoint", "sleep"]), self.name(), chance.choice(DELAYS), [], [])
            ]
        after = self.actions(depth) if self.family == "mixed" else []
        return how, self.name(), chance.choice(DELAYS), inner, after

    def connect(self):
        """Have one task wait for another: on an event, or on a channel with one or two senders."""
        chance = self.chance
        waiter, *others = chance.sample(self.bodies, len(self.bodies))
        if chance.random() < 0.5:
            stages = [(waiter, "wait" if chance.random() < 0.6 else "timed"), (others[0], "set")]
        else:
            senders = [chance.choice(others) for _ in range(chance.randint(1, 2))]
            stages = [each for body in senders for each in [(waiter, "receive"), (body, "send")]]
        capacity = chance.choice([0, 1, 2])
        for body, how in stages:
            body.insert(chance.randint(0, len(body)), (how, self.name(), capacity, [], []))


def small_program(family, seed):
    return _Writer(family, seed).program()


class _Run:
    def __init__(self, mark):
        self.mark = mark
        self.lock, self.semaphore, self.event = trio.Lock(), trio.Semaphore(2), trio.Event()
        self.channel = None

    async def with_tasks(self, program):
        async with trio.open_nursery() as self.nursery:
            self.schedule(program)
            if any(how != "start" for how, *_ in _flatten(program) if how in _SCHEDULED):
                await trio.sleep(1)  # A callback may yet start a task.

    def callback(self, name, actions):
        self.mark(name)
        self.schedule(actions)

    def schedule(self, actions, nursery=None):
        for how, name, delay, body in actions:
            args = self.callback, name, body
            if how == "start":
                (nursery or self.nursery).start_soon(self.task, name, body, name=name)
            elif how == "spawn":
                pt.spawn(self.task, name, body, name=name)
            elif how == "then":
                pt.Promise.resolve().then(lambda _, args=args: self.callback(*args[1:]))
            elif how == "timeout":
                pt.set_timeout(self.callback, delay / 1000, name, body)
            elif how == "interval":
                self.twice(name, delay, body)
            elif how == "close":
                reader, writer = socket.socketpair()
                with reader, writer:
                    pt.watch_readable(reader, int, on_close=functools.partial(*args)).close()
            elif how == "cleared":
                pt.set_immediate(pt.set_timeout(int, delay / 1000).cancel)
                pt.set_immediate(*args)
            else:
                _QUEUES[how](*args)

    def twice(self, name, delay, body):
        runs = [(f"{name}_again", []), (name, body)]

        def run():
            self.callback(*runs.pop())
            if not runs:
                interval.cancel()

        interval = pt.set_interval(run, delay / 1000)

    async def task(self, name, stages):
        self.mark(name)
        await self.stages(stages)

    async def stages(self, stages):
        for how, name, number, inner, after in stages:
            await self.wait(how, number, inner)
            self.callback(name, after)

    async def wait(self, how, number, inner):
        if how == "sleep":
            await trio.sleep(number / 1000)
        elif how == "nursery":
            async with trio.open_nursery() as nursery:
                self.schedule(inner, nursery)
        elif how in ("lock", "semaphore"):
            async with getattr(self, how):
                await self.stages(inner)
        elif how in ("send", "receive"):
            self.channel = self.channel or trio.open_memory_channel(number)
            await (self.channel[0].send(None) if how == "send" else self.channel[1].receive())
        elif how == "wait":
            await self.event.wait()
        elif how == "timed":
            with trio.move_on_after([0.002, 0.008, 0.03][number]):
                await self.event.wait()
        elif how == "promise":
            await pt.Promise(lambda resolve, _: pt.set_immediate(resolve, None))
        elif how == "timer_event":
            pt.set_timeout((event := trio.Event()).set, number / 1000)
            await event.wait()
        elif how == "scope":
            async with pt.open_scope():
                self.schedule(inner)
                await trio.lowlevel.checkpoint()
        else:
            if how == "set":
                self.event.set()
            await trio.lowlevel.checkpoint()


_QUEUES = {
    "tick": pt.next_tick,
    "microtask": pt.queue_microtask,
    "immediate": pt.set_immediate,
    "pending": pt.set_pending,
}
_SCHEDULED = {*CALLBACKS, *RARE_CALLBACKS, "start", "spawn"}


def _flatten(items):
    for item in items:
        yield item
        for part in item[3:]:
            yield from _flatten(part)


class Subject:
    """A program, to be explored and recorded with the same options."""

    def __init__(self, program, **options):
        self.program, self.options = program, options
        self.has_tasks = any(how in ("start", "spawn") for how, *_ in _flatten(program))

    def _main(self, mark):
        run = _Run(mark)
        return run.with_tasks(self.program) if self.has_tasks else run.schedule(self.program)

    def explore(self, **limits):
        return explore(lambda recorder: self._main(recorder), **limits, **self.options)

    def record(self, schedule, *, tasks):
        """A trace of one order, and the event in which each named piece ran."""
        events = {}

        def mark(name):
            if running := trace._recording.current():
                events[name] = running.event

        with record(tasks=tasks, output=False) as trace:
            replay(lambda: self._main(mark), schedule, **self.options)
        return trace, events


def sample_traces(count):
    """Traces of `count` programs of each family, in the last order that a short search finds."""
    for family, seed in itertools.product(FAMILIES, range(count)):
        subject = Subject(small_program(family, seed), startup=seed % 2 / 1000)
        found = subject.explore(max_runs=5, max_stall=0.005)
        for schedule in list(found.orders.values())[-1:]:
            yield subject.record(schedule, tasks=subject.has_tasks)[0]
