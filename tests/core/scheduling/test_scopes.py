"""Who owns a callback: exit, cancellation, `scope_of`, and endless chains."""

import pytest
import trio
from core_support import Log, nothing, now_ms, raises_flat, sockets, throw
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt


def endless(schedule):
    schedule(endless, schedule)


async def endless_awaits():
    while True:
        await pt.Promise.resolve()


async def endless_flushes():
    while True:
        await pt.flush()


def endless_thens(_=None):
    pt.Promise.resolve().then(endless_thens).catch(endless_thens)


async def test_exit_waits_for_its_own_handles_only(clock):
    async with pt.open_loop():
        pt.set_timeout(nothing, 3)
        async with pt.open_scope():
            pt.set_timeout(pt.set_timeout, 1, nothing, 1)
        assert now_ms() == 2000
    assert now_ms() == 3000


@pytest.mark.parametrize("owner", ["scope", "nursery", "task"])
async def test_cancel_stops_a_timer_due_in_the_same_phase(owner, clock, shuffled):
    async def block():
        async with pt.open_scope():
            pt.set_timeout(log, 1, "cancelled")

    log = Log()
    async with pt.open_loop():
        around = trio.CancelScope()
        pt.set_timeout(around.cancel, 1)
        pt.set_timeout(log, 1.001, "sibling")
        with around:
            if owner == "scope":
                await block()
            elif owner == "nursery":
                async with trio.open_nursery() as nursery:
                    pt.scope_of(nursery).set_timeout(log, 1, "cancelled")
            else:
                async with pt.open_scope():
                    pt.spawn(block)
        assert around.cancelled_caught
    assert log == ["sibling"]


async def test_what_still_happens_under_cancellation(shuffled):
    def closed():
        log(pt.current_phase())
        pt.next_tick(log, "its tick")

    log = Log()
    with sockets(ready=True) as (reader, _):
        async with pt.open_loop():
            async with pt.open_scope() as scope:
                watcher = pt.watch_readable(reader, log, "ready", on_close=closed)
                scope.cancel_scope.cancel()
                watcher.close()
                pt.Promise.resolve("then").then(log)
                pt.next_tick(log, "tick")
                assert not pt.spawn(trio.sleep, 0).active
            log("exit")
    assert log == ["tick", "then", pt.Phase.CLOSE, "its tick", "exit"]


@pytest.mark.parametrize("owner", ["root", "unrefd task of a nursery"])
async def test_clean_up_in_a_shield(owner, clock, shuffled):
    async def worker():
        try:
            await trio.sleep_forever()
        finally:
            with trio.CancelScope(shield=True):
                async with pt.open_scope():
                    pt.set_timeout(log.timed, 1, "clean")

    log = Log()
    async with trio.open_nursery() as nursery, pt.open_loop() as loop:
        if owner == "root":
            loop.root_scope.cancel_scope.deadline = 1
            await worker()
        else:
            pt.scope_of(nursery).spawn(worker).unref()
            await trio.sleep(1)
    assert log == [("clean", 2000)]


async def test_run_and_bind(clock):
    async def later():
        await trio.lowlevel.checkpoint()
        return pt.current_scope()

    log = Log()
    async with pt.open_loop() as loop:
        root = loop.root_scope
        async with pt.open_scope() as scope:
            root.run(pt.set_timeout, log, 1, "run")
            root.bind(pt.set_timeout)(lambda: log("bind"), delay=2)
            assert await root.run(later) is await root.bind(later)() is root
            assert pt.current_scope() is scope
            scope.cancel_scope.cancel()
    assert log == ["run", "bind"]


async def test_a_loop_outlives_scopes_that_join_it(clock, shuffled):
    async def guest(loop, task_status):
        async with pt.open_scope(loop=loop):
            pt.set_timeout(log, 1, "guest")
            task_status.started()

    log = Log()
    async with trio.open_nursery() as nursery:
        async with pt.open_loop() as loop:
            await nursery.start(guest, loop)
        assert log == ["guest"]


@pytest.mark.parametrize("joined", ["before", "after", "by start"])
async def test_cancelling_a_loop_cancels_its_guests(joined, clock, shuffled):
    async def guest(task_status=trio.TASK_STATUS_IGNORED):
        async with pt.open_scope(loop=loop):
            pt.set_interval(nothing, 1)
            task_status.started()

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery, pt.open_loop() as loop:
            if joined == "by start":
                await nursery.start(guest)
            else:
                nursery.start_soon(guest)
            if joined == "before":
                await wait_all_tasks_blocked()
            loop.root_scope.cancel_scope.cancel()
            with trio.CancelScope(shield=True):
                await wait_all_tasks_blocked()
    assert now_ms() == 0


@pytest.mark.parametrize("end", ["cancel", "cancel around", "unref"])
async def test_an_interval_in_a_nursery(end, clock, shuffled):
    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log, 10, "other")
        with trio.CancelScope() as around:
            async with trio.open_nursery() as nursery:
                assert pt.scope_of(nursery) is pt.scope_of(nursery)
                interval = pt.scope_of(nursery).set_interval(log, 1, "beat")
                await trio.sleep(2.5)
                {"cancel": nursery.cancel_scope.cancel, "cancel around": around.cancel}.get(
                    end, interval.unref
                )()
    assert log == ["beat", "beat", "other"]


async def test_refd_handles_hold_a_nursery_and_raise_in_it(clock, shuffled):
    async with pt.open_loop():
        with raises_flat(KeyError):
            async with trio.open_nursery() as nursery:
                pt.scope_of(nursery).set_timeout(throw, 1, KeyError())
        assert now_ms() == 1000
        with pytest.raises(pt.ScopeClosedError):
            pt.scope_of(nursery)


async def test_unrefd_work_ends_soon_after_its_nursery(clock, shuffled):
    log = Log()
    with sockets() as (reader, _):
        async with pt.open_loop():
            async with trio.open_nursery() as nursery:
                scope = pt.scope_of(nursery)
                scope.watch_readable(reader, nothing, on_close=lambda: log("closed")).unref()
                task = scope.spawn(trio.sleep_forever).unref()
                handler = scope.run(pt.Promise(nothing).then, log)
                await trio.sleep(1)
            await wait_all_tasks_blocked()
            assert log == ["closed"]
            for promise in (task, handler):
                with pytest.raises(pt.AbortError), trio.fail_after(1):
                    await promise


async def test_a_coroutine_given_to_resolve_holds_the_nursery(clock, shuffled):
    async with pt.open_loop():
        async with trio.open_nursery() as nursery:
            _, resolve, _ = pt.scope_of(nursery).run(pt.Promise.with_resolvers)
            await trio.sleep(1)
            resolve(trio.sleep(1))
        assert now_ms() == 2000


async def test_jobs_still_run_while_a_cancelled_nursery_unwinds(shuffled):
    log = Log()
    with sockets() as (reader, _):
        async with pt.open_loop():
            async with trio.open_nursery() as nursery:
                scope = pt.scope_of(nursery)
                scope.set_interval(log, 1, "never")
                nursery.cancel_scope.cancel()
                with trio.CancelScope(shield=True):
                    await wait_all_tasks_blocked()
                scope.run(lambda: pt.Promise.resolve("then").then(log))
                scope.watch_readable(reader, nothing, on_close=lambda: log("closed"))
            assert log == ["then", "closed"]


@pytest.mark.parametrize(
    "start",
    [
        lambda: endless(pt.next_tick),
        lambda: endless(pt.queue_microtask),
        endless_thens,
        pt.async_function(endless_awaits),
        lambda: pt.spawn(endless_awaits),
        lambda: pt.spawn(endless_flushes),
    ],
)
async def test_an_endless_chain_starves_phases_but_not_deadlines(start):
    log = Log()
    with trio.move_on_after(0.02) as deadline:
        async with pt.open_loop():
            pt.set_immediate(log, "immediate")
            start()
    assert deadline.cancelled_caught
    assert log == []


async def test_an_endless_chain_does_not_trap_a_cancelled_scope():
    log = Log()
    with sockets() as (reader, _):
        async with pt.open_loop() as loop:
            endless(pt.next_tick)
            with raises_flat(KeyError):
                async with pt.open_scope():
                    pt.watch_readable(reader, nothing, on_close=lambda: log(pt.current_phase()))
                    pt.next_tick(throw, KeyError())
            loop.root_scope.cancel_scope.cancel()
    assert log == [pt.Phase.CLOSE]


async def test_a_long_chain_keeps_the_token_and_a_wide_drain_is_not_cut():
    def chain(left):
        pt.next_tick(chain, left - 1) if left else log("chain")

    log = Log()
    async with pt.open_loop():
        pt.set_immediate(log, "immediate")
        chain(35_000)
    assert log == ["chain", "immediate"]
    log.clear()
    async with pt.open_scope() as scope:
        for number in range(35_000):
            pt.next_tick(log, number)
        scope.cancel_scope.cancel()
    assert len(log) == 35_000


def clean_up_chain(log, links=6):
    promise = pt.timers.sleep(60)
    for _ in range(links):
        promise = promise.then(nothing)
    promise.finally_(lambda: log("finally"))


@pytest.mark.parametrize(("chains", "links"), [(2000, 6), (1, 30_000)])
async def test_chains_that_end_are_never_cut(chains, links):
    log = Log()
    async with pt.open_scope() as scope:
        for _ in range(chains):
            clean_up_chain(log, links)
        scope.cancel_scope.cancel()
    assert len(log) == chains


async def test_many_async_functions_finish_their_clean_up():
    @pt.async_function
    async def port():
        try:
            await pt.timers.sleep(60)
        finally:
            for _ in range(20):
                await pt.Promise.resolve()
            log("done")

    log = Log()
    async with pt.open_scope() as scope:
        for _ in range(2000):
            port()
        scope.cancel_scope.cancel()
    assert len(log) == 2000


@pytest.mark.parametrize("neighbour", ["long", "endless", "own"])
async def test_clean_up_runs_beside_another_chain(neighbour):
    def ticks(left):
        if left:
            pt.next_tick(ticks, left - 1)

    async def async_clean_up():
        log("async finally")

    log = Log()
    async with pt.open_loop() as loop:
        async with pt.open_scope() as scope:
            clean_up_chain(log)
            pt.timers.sleep(60).then(nothing).finally_(async_clean_up)
            owner = scope if neighbour == "own" else loop.root_scope
            owner.run(ticks, 12_000 if neighbour == "long" else -1)
            scope.cancel_scope.cancel()
        assert sorted(log) == ["async finally", "finally"]
        loop.root_scope.cancel_scope.cancel()


async def test_a_chain_that_branches_for_ever_is_cut():
    def branch():
        log("run")
        pt.next_tick(branch)
        pt.queue_microtask(branch)

    log = Log()
    async with pt.open_scope() as scope:
        scope.cancel_scope.cancel()
        pt.next_tick(branch)
    assert len(log) == 10_000


@pytest.mark.parametrize("case", ["a tick unrefs it", "a task ends", "in a nursery"])
def test_what_the_scripts_drain_leaves_unrefd_never_runs(case, clock, shuffled):
    async def at_once():
        pass

    async def main():
        if case == "a tick unrefs it":
            pt.next_tick(pt.set_immediate(log, "immediate").unref)
        elif case == "a task ends":
            pt.set_timeout(log, 0, "timeout").unref()
            pt.spawn(at_once)
        else:
            async with trio.open_nursery() as nursery:
                pt.scope_of(nursery).set_immediate(log, "immediate").unref()

    log = Log()
    pt.run(main, clock=clock)
    assert log == []
