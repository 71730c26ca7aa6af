"""The programs behind stored_pt1.json. Changing one would void its stored schedules."""

import random
import socket

import trio

import phasetrio as pt
from phasetrio import timers
from phasetrio.testing import advance, run_until_idle


def generated(seed):
    """A tree of callbacks of every kind, each of which schedules its children."""
    chance = random.Random(seed)
    kinds = ["timeout"] * 4 + ["immediate", "tick", "interval", "job", "job", "watcher", "refresh"]
    bodies = [[]]
    for label in range(4 + seed % 4):
        body = []
        parent = bodies[0] if chance.random() < 0.6 else chance.choice(bodies)
        parent.append((chance.choice(kinds), label, chance.choice([0, 1, 2, 3, 5, 9]) / 1000, body))
        bodies.append(body)

    def main(rec):
        armed = []

        def call(label, body):
            rec(label)
            for operation in body:
                schedule(*operation)

        def schedule(kind, label, delay, body):
            if kind == "timeout":
                armed.append(pt.set_timeout(call, delay, label, body))
            elif kind == "immediate":
                pt.set_immediate(call, label, body)
            elif kind == "tick":
                pt.next_tick(call, label, body)
            elif kind == "interval":
                interval = pt.set_interval(call, delay, label, [])
                pt.set_timeout(interval.cancel, 2 * delay + 0.002)
            elif kind == "job":
                pt.run_in_thread(int).then(lambda _: call(label, body))
            elif kind == "watcher":
                when_readable(lambda: call(label, body))
            elif armed:
                armed.pop().refresh()

        call("main", bodies[0])

    return main


def when_readable(fn):
    reader, writer = socket.socketpair()
    writer.send(b"x")
    watcher = pt.watch_readable(
        reader, lambda: (watcher.close(), fn()), on_close=lambda: (reader.close(), writer.close())
    )


async def awaiting(rec):
    async def worker(name):
        await pt.run_in_thread(int)
        rec(f"{name} read")
        await timers.sleep(0.002)
        rec(f"{name} slept")

    pt.set_timeout(rec, 0.003, "timer")
    await pt.Promise.all([pt.spawn(worker, "a"), pt.spawn(worker, "b")])
    rec("done")


async def advancing(rec):
    pt.set_timeout(rec, 0.010, "first")
    pt.set_timeout(lambda: pt.set_immediate(rec, "immediate"), 0.009)
    pt.run_in_thread(int).then(rec.callback("job"))
    pt.set_timeout(rec, 0, "zero")
    await run_until_idle()
    rec("idle")
    await advance(0.1)


async def sleeping_in_trio(rec):
    pt.set_timeout(rec, 1.003, "old")
    await trio.sleep(1)
    pt.set_timeout(rec, 0.002, "new")
    pt.set_immediate(rec, "immediate")


async def in_scopes(rec):
    async with pt.open_scope() as scope:
        pt.set_interval(rec, 0.002, "beat")
        pt.set_timeout(scope.cancel_scope.cancel, 0.005)
        pt.run_in_thread(int).then(rec.callback("job"))
    rec("left")


async def beside_another_loop(rec):
    pt.set_timeout(rec, 1, "outer")
    async with pt.open_loop():
        pt.set_timeout(rec, 0.5, "inner")
    pt.set_timeout(rec, 0, "timer")
    pt.set_timeout(rec, 0.002, "later")
    pt.set_immediate(rec, "immediate")


PROGRAMS = {f"generated{seed}": generated(seed) for seed in range(24)} | {
    main.__name__: main
    for main in (awaiting, advancing, sleeping_in_trio, in_scopes, beside_another_loop)
}


async def run_to_the_end(main, rec):
    """The body of a marked test, which must leave nothing behind."""
    if (coroutine := main(rec)) is not None:
        await coroutine
    await trio.sleep(10)


def result_of(rec):
    """What is stored of a run: each label, and its time in milliseconds."""
    return " ".join(f"{entry.label}@{entry.time * 1000:.0f}" for entry in rec.entries)
