"""Many of each thing at once. benchmarks/scale.py has the full sizes, and the costs."""

import contextlib

import trio
from core_support import Log, nothing, raises_flat, sockets, throw

import phasetrio as pt


async def test_many_timers(clock):
    log = Log()
    async with pt.open_loop():
        for number in range(50_000):
            pt.set_timeout(log, (1 + number % 500) / 1000, number)
    assert log == sorted(range(50_000), key=lambda number: number % 500)


async def test_many_scopes_side_by_side(clock):
    async def session(number):
        async with pt.open_scope():
            pt.set_timeout(log, 1, number)

    log = Log()
    async with pt.open_loop():
        for number in range(1000):
            pt.spawn(session, number)
    assert sorted(log) == list(range(1000))


async def test_cancelling_scopes_nested_deeper_than_the_stack(clock):
    async def nest(depth):
        async with pt.open_scope():
            if depth:
                pt.spawn(nest, depth - 1)
            else:
                handles.append(pt.set_interval(nothing, 1))

    handles = []
    with raises_flat(KeyError):
        async with pt.open_loop():
            pt.set_timeout(throw, 10, KeyError())
            await nest(1500)
    assert [handle.active for handle in handles] == [False]


async def test_many_watchers():
    def ready(number):
        log(number)
        watchers[number].close()

    log = Log()
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(sockets(ready=True))[0] for _ in range(100)]
        async with pt.open_loop(poll_limit=16):
            watchers = [pt.watch_readable(each, ready, n) for n, each in enumerate(readers)]
    assert log == list(range(100))


async def test_many_loops(clock):
    async def one(log):
        async with pt.open_loop():
            pt.set_timeout(log, 0, 1)
            pt.set_immediate(log, 2)
            pt.next_tick(log, 3)
            pt.Promise.resolve(4).then(log)
            log(5)

    logs = [Log() for _ in range(200)]
    async with trio.open_nursery() as nursery:
        for log in logs:
            nursery.start_soon(one, log)
    assert logs == [[5, 3, 4, 1, 2]] * 200
