"""The programs behind stored_pt2.json. Changing one would void its stored schedules."""

import random

import trio
from trio.lowlevel import checkpoint

import phasetrio as pt
from phasetrio.testing import cancel_anywhere, choose, open_tcp_relay

TRIO = ["checkpoint", "lock", "set", "wait", "sleep", "sleep", "timeout", "until", "idle"]
OFFERED = ["choose", "cancel", "cancel", "nursery"]
LOOP = ["timer", "timer", "immediate", "promise", "scope", "job"]


def generated(seed, operations):
    """Two or three tasks, each with a short random script."""
    chance = random.Random(seed)
    scripts = [
        [(chance.choice(operations), chance.choice([1, 2, 3, 6]) / 1000) for _ in range(length)]
        for length in chance.choice([(3, 3), (2, 4), (2, 2, 3)])
    ]

    async def main(rec):
        lock, event, start = trio.Lock(), trio.Event(), trio.current_time()

        async def perform(operation, delay, label):
            match operation:
                case "checkpoint":
                    await checkpoint()
                case "lock":
                    async with lock:
                        rec(f"{label}L")
                case "set":
                    event.set()
                case "wait":
                    with trio.move_on_after(1):
                        await event.wait()
                case "sleep":
                    await trio.sleep(delay)
                case "timeout":
                    with trio.move_on_after(delay):
                        await trio.sleep(0.002)
                        rec(f"{label}T")
                case "until":
                    await trio.sleep_until(start + 2 * delay)
                case "idle":
                    await trio.testing.wait_all_tasks_blocked()
                case "choose":
                    rec(choose("xyz"))
                case "cancel":
                    with cancel_anywhere():
                        await perform("lock", delay, label)
                        await perform("sleep", delay, label)
                        rec(f"{label}C")
                case "nursery":
                    with cancel_anywhere():
                        async with trio.open_nursery() as nursery:
                            nursery.start_soon(perform, "timeout", delay, f"{label}a")
                            nursery.start_soon(perform, "lock", delay, f"{label}b")
                case "thread":
                    await trio.to_thread.run_sync(int)
                case "timer":
                    pt.set_timeout(lambda: (rec(f"{label}F"), event.set()), delay)
                case "immediate":
                    pt.set_immediate(rec, f"{label}I")
                case "promise":
                    await pt.Promise.resolve()
                case "scope":
                    async with pt.open_scope():
                        pt.set_immediate(rec, f"{label}I")
                case "job":
                    await pt.run_in_thread(int)

        async def run(name, script):
            for index, (operation, delay) in enumerate(script):
                await perform(operation, delay, label := f"{name}{index}")
                rec(label)

        async with trio.open_nursery() as nursery:
            for name, script in zip("abc", scripts, strict=False):
                nursery.start_soon(run, name, script)

    return main


async def relayed(rec):
    async def serve(stream):
        await stream.send_all(b"hello")

    async with trio.open_nursery() as nursery:
        [listener] = await trio.open_tcp_listeners(0, host="127.0.0.1")
        nursery.start_soon(trio.serve_listeners, serve, [listener])
        async with open_tcp_relay(listener.socket.getsockname()[1], reset=True) as relay:
            try:
                async with await trio.open_tcp_stream("127.0.0.1", relay.port) as stream:
                    async for data in stream:
                        rec(data.decode())
            except (trio.BrokenResourceError, OSError):
                rec("reset")
        nursery.cancel_scope.cancel()


_FAMILIES = {
    "tasks": TRIO,
    "offered": TRIO + OFFERED * 2,
    "loop": TRIO + LOOP * 2 + OFFERED,
    "threads": ["checkpoint", "lock", "thread", "thread"],
}

PROGRAMS = {"relayed": relayed} | {
    f"{family}{seed}": generated(f"{family}{seed}", operations)
    for family, operations in _FAMILIES.items()
    for seed in range(3 if family == "threads" else 10)
}


async def ticking():
    """The body of an async fixture that has a task of its own."""

    async def tick():
        for _ in range(4):
            await checkpoint()
            await trio.sleep(0.003)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(tick)
        yield
        nursery.cancel_scope.cancel()
