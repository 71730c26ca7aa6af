"""Memory follows live handles, not history."""

import gc
import sys
import tracemalloc
import weakref

import pytest
import trio
from core_support import nothing, sockets
from sizes import size

import phasetrio as pt

REPEATS = size(5000, stress=50_000)


class Churn:
    """Each method does one thing that must leave nothing behind."""

    def __init__(self, reader):
        self.reader = reader
        self.never = pt.Promise(nothing)
        self.timer = pt.set_timeout(nothing, 3600).unref()

    async def cleared_timers(self, number):
        pt.set_timeout(nothing, 60).cancel()

    async def cleared_timers_of_many_delays(self, number):
        self.timer, old = pt.set_timeout(nothing, 60 + number).unref(), self.timer
        old.cancel()

    async def cleared_immediates(self, number):
        pt.set_immediate(nothing).cancel()

    async def refreshes(self, number):
        self.timer.refresh()

    async def refreshes_to_new_delays(self, number):
        self.timer.refresh(60 + number)

    async def lost_races(self, number):
        pt.Promise.race([self.never, number])

    async def cancelled_awaits(self, number):
        with trio.CancelScope() as scope:
            scope.cancel()
            await self.never

    async def closed_watchers(self, number):
        pt.watch_readable(self.reader, nothing, on_close=nothing).close()

    async def exited_scopes(self, number):
        async with pt.open_scope():
            self.never.then(nothing)

    async def closed_nurseries(self, number):
        async with trio.open_nursery() as nursery:
            pt.scope_of(nursery).set_timeout(nothing, 3600).unref()


@pytest.mark.parametrize("name", [name for name in vars(Churn) if not name.startswith("_")])
async def test_memory_is_flat(name, clock):
    async def blocks_after(numbers):
        for number in numbers:
            await step(number)
            if number % 100 == 0:
                await trio.lowlevel.checkpoint()
        await trio.testing.wait_all_tasks_blocked()
        gc.collect()
        return sys.getallocatedblocks()

    with sockets() as (reader, _):
        async with pt.open_loop(), pt.open_scope():
            step = getattr(Churn(reader), name)
            # Warm up: the cache of delays and the litter of emptied timer lists are bounded.
            before = await blocks_after(range(2000))
            after = await blocks_after(range(2000, 2000 + REPEATS))
    assert after - before < 2500


async def test_an_exited_scope_is_freed_without_the_garbage_collector():
    async with pt.open_loop():
        async with pt.open_scope(on_error=print) as scope:
            pt.set_immediate(nothing)
        reference = weakref.ref(scope)
        del scope
        assert reference() is None


@pytest.mark.parametrize("opener", [pt.open_scope, pt.open_nursery, trio.open_nursery])
async def test_a_scope_with_a_timer_is_about_the_size_of_a_nursery_with_a_task(opener):
    async def ours():
        async with opener() as block:
            scope = block if opener is pt.open_scope else pt.scope_of(block)
            scope.set_timeout(nothing, 30)
            await trio.sleep_forever()

    async def trios():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 30)
            await trio.sleep_forever()

    async def size_of(request):
        async with trio.open_nursery() as nursery:
            tracemalloc.start()
            for _ in range(500):
                nursery.start_soon(request)
            await trio.testing.wait_all_tasks_blocked()
            size = tracemalloc.get_traced_memory()[0]
            tracemalloc.stop()
            nursery.cancel_scope.cancel()
        return size

    async with pt.open_loop():
        # Objects' sizes differ between versions of Python and of trio.
        assert await size_of(ours) < 1.1 * await size_of(trios)
