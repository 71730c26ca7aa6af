"""Random programs of callbacks and tasks, which can be run again with other stalls."""

import itertools
import random

import trio
import trio.testing

import phasetrio as pt
from phasetrio.trace import record

DELAYS = [0.001, 0.001, 0.002, 0.003, 0.005, 0.007, 0.008, 0.010, 0.020]
CALLBACKS = ["tick", "microtask", "await", "immediate", "immediate", "pending", *DELAYS]
TASKS = ["start", "start", "spawn"]
WAITS = ["checkpoint", "checkpoint", "sleep", "event", "lock", "nursery", "scope", "promise"]


@pt.async_function
async def after_an_await(fn, *args):
    await pt.Promise.resolve()
    fn(*args)


SCHEDULERS = {
    "await": after_an_await,
    "tick": pt.next_tick,
    "microtask": pt.queue_microtask,
    "immediate": pt.set_immediate,
    "pending": pt.set_pending,
}


def random_program(seed, *, tasks):
    """A list of (how, name, body). A task's body is a list of (wait, name, inner, children)."""
    chance, numbers = random.Random(seed), itertools.count()

    def children(depth, least=0):
        count = chance.randint(least, depth + 1) if depth > 0 else 0
        return [child(depth - 1) for _ in range(count)]

    def child(depth):
        how = chance.choice(CALLBACKS + (3 * TASKS if tasks else []))
        name = f"c{next(numbers)}"
        if how not in TASKS:
            return how, name, children(depth)
        return how, name, [stage(depth) for _ in range(chance.randint(1, 3))]

    def stage(depth):
        wait = chance.choice(WAITS), chance.choice(DELAYS), children(depth - 1)
        return wait, f"c{next(numbers)}", children(depth - 1)

    return children(3, least=2)


class Run:
    """One run. It stalls at random, for less than what `why` calls a close call in all.

    `marks` has the event in which each named piece of the program ran.
    """

    def __init__(self, program, chance, *, startup=0.001, tasks=False, limit=100_000):
        self.clock = trio.testing.MockClock(autojump_threshold=0)
        self.chance = chance
        self.stalls = chance.choice([[], [0.0013] * 3, [0.0039], [0.002, 0.0028]])
        self.marks, self.order = {}, []
        with record(limit, tasks=tasks, output=False) as self.trace:
            trio.run(self.main, program, startup, clock=self.clock)

    async def main(self, program, startup):
        self.lock = trio.Lock()
        async with pt.open_loop(startup=startup), trio.open_nursery() as self.nursery:
            self.schedule(program)
            await trio.sleep(10)

    def stall(self):
        if self.stalls and self.chance.random() < 0.15:
            self.clock.jump(self.stalls.pop())

    def mark(self, name):
        self.order.append(name)
        if record := self.trace._recording.current():
            self.marks[name] = record.event

    def callback(self, name, children):
        self.mark(name)
        self.schedule(children)

    def schedule(self, children, nursery=None):
        for how, name, body in children:
            self.stall()
            if how == "start":
                (nursery or self.nursery).start_soon(self.task, name, body, name=name)
            elif how == "spawn":
                pt.spawn(self.task, name, body, name=name)
            elif how in SCHEDULERS:
                SCHEDULERS[how](self.callback, name, body)
            else:
                pt.set_timeout(self.callback, how, name, body)
        self.stall()

    async def task(self, name, stages):
        self.mark(name)
        for wait, name, children in stages:
            await self.wait(*wait)
            self.callback(name, children)

    async def wait(self, how, delay, inner):
        if how == "checkpoint":
            await trio.lowlevel.checkpoint()
        elif how == "sleep":
            await trio.sleep(delay)
        elif how == "event":
            event = trio.Event()
            pt.set_timeout(event.set, delay)
            await event.wait()
        elif how == "lock":
            async with self.lock:
                await trio.lowlevel.checkpoint()
        elif how == "nursery":
            async with trio.open_nursery() as nursery:
                self.schedule(inner, nursery)
        elif how == "scope":
            async with pt.open_scope():
                self.schedule(callbacks_only(inner))
        else:
            await pt.Promise(lambda resolve, _: pt.set_immediate(resolve, None))


def callbacks_only(children):
    """A task in the outer nursery would outlive the scope that it inherits."""
    return [(how, name, callbacks_only(body)) for how, name, body in children if how not in TASKS]


def jobs_from_tasks(*, tasks):
    """A trace with what the random programs lack: `flush`, and two tasks' jobs in one drain."""

    def mark(name):
        def callback():
            pass

        callback.__qualname__ = name
        return callback

    async def turns():
        for _ in range(5):
            await pt.Promise.resolve()

    async def queue(name):
        await trio.sleep(1)
        pt.spawn(turns)
        pt.queue_microtask(mark(f"{name}_microtask"))
        await trio.lowlevel.checkpoint()
        pt.next_tick(mark(f"{name}_tick"))
        await pt.flush()

    async def main():
        async with pt.open_loop(), trio.open_nursery() as nursery:
            nursery.start_soon(queue, "one")
            nursery.start_soon(queue, "other")
            pt.set_timeout(pt.set_immediate, 2, mark("by_callback"))
            await trio.sleep(2)
            pt.set_immediate(mark("by_task"))
            pt.next_tick(mark("early"))
            await trio.sleep(1)
            pt.next_tick(mark("late"))

    with record(tasks=tasks) as trace:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace
