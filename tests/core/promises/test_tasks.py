"""Tasks: `spawn`, async callbacks, `flush`, threads, and several loops at once."""

import contextvars
import threading

import pytest
import trio
from core_support import Log, nothing, now_ms, raises_flat, throw

import phasetrio as pt

pytestmark = pytest.mark.usefixtures("both_paths")

VARIABLE = contextvars.ContextVar("variable", default="unset")


async def test_await_orders_as_in_node(shuffled):
    async def steps(name):
        for step in range(3):
            log(f"{name}{step}")
            await pt.Promise.resolve()

    log = Log()
    async with pt.open_loop():
        pt.set_immediate(log, "immediate")
        pt.spawn(steps, "a")
        pt.Promise.resolve("p0").then(log).then(lambda _: log("p1"))
        pt.spawn(steps, "b")
        pt.next_tick(log, "tick")
    assert log == ["tick", "a0", "p0", "b0", "a1", "p1", "b1", "a2", "b2", "immediate"]


async def test_flush_waits_for_the_whole_drain(shuffled):
    async def steps():
        for _ in range(5):
            await pt.Promise.resolve()
        pt.next_tick(log, "end")

    log = Log()
    async with pt.open_loop():
        pt.set_immediate(log, "immediate")
        pt.spawn(steps)
        await pt.flush()
        assert log == ["end"]


@pytest.mark.parametrize(
    "schedule",
    [
        pt.next_tick,
        pt.queue_microtask,
        lambda fn: pt.Promise.resolve().then(fn),
        lambda fn: pt.Promise.reject(KeyError()).catch(fn),
        lambda fn: pt.Promise.resolve().finally_(fn),
        lambda fn: pt.current_scope().call_threadsafe(fn),
        lambda fn: pt.fs.stat(".", callback=fn),
        pt.Promise.try_,
        pt.Promise,
        pt.spawn,
    ],
)
async def test_any_callback_may_be_async(schedule, clock):
    async def callback(*_):
        with trio.move_on_after(1):
            await trio.sleep_forever()
        log((VARIABLE.get(), pt.current_scope()))

    log = Log()
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            VARIABLE.set("then")
            schedule(callback)
            VARIABLE.set("later")
        assert log == [("then", scope)]


async def test_cancelling_a_task(clock, shuffled):
    async def worker():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                await trio.sleep(1)

    async with pt.open_loop():
        task = pt.spawn(worker, name="worker")
        assert (task.name, task.active) == ("worker", True)
        await trio.sleep(1)
        task.cancel()
        with pytest.raises(pt.AbortError):
            await task
        assert now_ms() == 2000
        pt.spawn(trio.sleep_forever).cancel()


async def test_exit_cancels_an_unrefd_task(clock):
    async with pt.open_loop():
        task = pt.spawn(trio.sleep_forever).unref()
        pt.spawn(trio.sleep, 1)
    assert now_ms() == 1000
    with pytest.raises(pt.AbortError):
        await task


async def test_a_waiting_task_holds_its_scope_open(clock):
    async def wait():
        await pt.Promise(nothing)

    with pytest.raises(trio.TooSlowError), trio.fail_after(60):
        async with pt.open_loop():
            pt.spawn(wait)


async def test_an_abort_inside_a_nursery_is_not_unhandled(clock):
    async def wait():
        async with trio.open_nursery():
            await sleeper

    async with pt.open_loop():
        sleeper = pt.spawn(trio.sleep_forever)
        waiter = pt.spawn(wait)
        pt.set_timeout(sleeper.cancel, 1)
    with raises_flat(pt.AbortError):
        await waiter


async def test_a_thread_job_settles_in_poll():
    async with pt.open_loop():
        VARIABLE.set("main")
        ident, value = await pt.run_in_thread(lambda: (threading.get_ident(), VARIABLE.get()))
        assert pt.current_phase() is pt.Phase.POLL
        assert (ident != threading.get_ident(), value) == (True, "main")
        with pytest.raises(KeyError):
            await pt.run_in_thread(throw, KeyError())


@pytest.mark.parametrize("abandon", [False, True])
async def test_cancelling_a_running_thread(abandon):
    def work():
        started.set()
        release.wait()
        log("finished")

    log, started, release = Log(), threading.Event(), threading.Event()
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            promise = pt.run_in_thread(work, abandon_on_cancel=abandon)
            await trio.to_thread.run_sync(started.wait)
            promise.catch(lambda error: (log(type(error)), abandon or release.set()))
            scope.cancel_scope.cancel()
        assert log == ([pt.AbortError] if abandon else [pt.AbortError, "finished"])
        release.set()


async def test_a_thread_that_fails_after_cancellation_is_heard():
    def work():
        trio.from_thread.run_sync(scope.cancel_scope.cancel)
        raise KeyError

    with raises_flat(KeyError):
        async with pt.open_scope() as scope:
            pt.run_in_thread(work)


async def test_other_threads_are_refused():
    def misuse():
        for attempt in (
            lambda: pt.set_timeout(nothing),
            lambda: pt.next_tick(nothing),
            lambda: scope.set_immediate(nothing),
            lambda: promise.then(nothing),
            pt.current_loop,
            resolve,
            timer.cancel,
            timer.refresh,
            timer.unref,
        ):
            with pytest.raises(pt.NoLoopError):
                attempt()

    async with pt.open_scope() as scope:
        timer = pt.set_timeout(nothing, 60)
        promise, resolve, _ = pt.Promise.with_resolvers()
        await trio.to_thread.run_sync(misuse)
        await trio.to_thread.run_sync(contextvars.Context().run, misuse)
        timer.cancel()


async def test_a_loop_on_another_thread_cannot_wait_for_our_promise():
    async with pt.open_loop():
        promise = pt.Promise(nothing)
        caught = await trio.to_thread.run_sync(pt.run, lambda: promise.catch(type))
    assert caught is pt.NoLoopError


async def test_call_threadsafe():
    def calls():
        for number in range(100):
            scope.call_threadsafe(lambda n: log((n, pt.current_phase())), number)

    log = Log()
    async with pt.open_scope() as scope:
        await trio.to_thread.run_sync(calls)
    assert log == [(number, pt.Phase.POLL) for number in range(100)]
    with pytest.raises(pt.ScopeClosedError):
        scope.call_threadsafe(nothing)


async def test_an_error_from_call_threadsafe_reaches_the_scope():
    with raises_flat(KeyError):
        async with pt.open_scope() as scope:
            await trio.to_thread.run_sync(scope.call_threadsafe, throw, KeyError())


async def test_loops_side_by_side_await_each_other(clock, shuffled):
    async def side(name, other):
        async with pt.open_loop():
            promises[name] = pt.Promise(lambda resolve, _: pt.set_timeout(resolve, 1, name))
            await trio.sleep(0.5)
            log(await promises[other].then(str.upper))

    log, promises = Log(), {}
    async with trio.open_nursery() as nursery:
        nursery.start_soon(side, "a", "b")
        nursery.start_soon(side, "b", "a")
    assert sorted(log) == ["A", "B"]


async def test_nested_loops(clock, shuffled):
    log = Log()
    async with pt.open_loop() as outer:
        pt.set_timeout(log, 1, "outer")
        async with pt.open_loop() as inner:
            assert pt.current_loop() is inner is not outer
            pt.set_timeout(log, 2, "inner")
            stranded = outer.root_scope.run(pt.Promise(nothing).then, log)
        assert pt.current_loop() is outer
        with pytest.raises(pt.AbortError):
            await stranded
    assert log == ["outer", "inner"]


async def test_a_loop_in_each_thread():
    def main(number):
        return pt.Promise(lambda resolve, _: pt.set_timeout(resolve, 0, number))

    async with pt.open_loop():
        results = await pt.Promise.all(pt.run_in_thread(pt.run, main, n) for n in range(4))
    assert results == [0, 1, 2, 3]


def test_what_run_returns():
    async def echo(value):
        return value

    async def cancelled():
        pt.current_scope().cancel_scope.cancel()
        await trio.sleep_forever()

    assert pt.run(abs, -1) == pt.run(echo, 1) == pt.run(pt.spawn, echo, 1) == 1
    assert pt.run(cancelled) is None
    clock = trio.testing.MockClock()
    assert pt.run(trio.lowlevel.current_clock, clock=clock, debug=True) is clock


async def test_thread_jobs_start_in_the_order_given(shuffled):
    log = Log()
    trio.to_thread.current_default_thread_limiter().total_tokens = 1
    async with pt.open_loop():
        for number in range(5):
            pt.run_in_thread(log, number)
    assert log == list(range(5))


@pytest.mark.parametrize("order", ["cancel first", "settle first"])
async def test_a_tick_may_cancel_the_task_that_awaits_it(order, shuffled):
    log = Log()
    async with pt.open_loop():
        await pt.Promise.resolve()
        promise, resolve, _ = pt.Promise.with_resolvers()
        with trio.CancelScope() as cancel_scope:
            for step in [cancel_scope.cancel, resolve][:: 1 if order == "cancel first" else -1]:
                pt.next_tick(step)
            promise.then(lambda _: pt.queue_microtask(log, "drained"))
            await promise
        assert cancel_scope.cancelled_caught
        assert log == ["drained"]
        assert await pt.timers.immediate("the drain goes on") == "the drain goes on"
