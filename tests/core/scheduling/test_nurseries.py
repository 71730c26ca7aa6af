"""`open_nursery`, and `scope_of` with no loop: phasetrio in a plain trio program."""

import asyncio
import gc
import threading
import weakref

import anyio
import pytest
import trio
from core_support import Log, nothing, now_ms, raises_flat, sockets, throw
from systems import WINDOWS
from trio.testing import wait_all_tasks_blocked

import phasetrio as pt


async def test_open_nursery_gives_a_real_nursery_whose_scope_is_current(clock, shuffled):
    async def child(task_status=trio.TASK_STATUS_IGNORED):
        log(pt.current_scope())
        task_status.started("started")
        await trio.sleep(1)
        pt.set_timeout(log.timed, 1, "timer")

    log = Log()
    async with pt.open_nursery() as app:
        assert type(app) is trio.Nursery
        scope = pt.current_scope()
        assert scope is pt.scope_of(app)
        async with pt.open_nursery() as request:
            assert pt.scope_of(app) is scope is not pt.current_scope()
            app.start_soon(child)
            assert await app.start(child) == "started"
            assert pt.current_scope() is pt.scope_of(request)
            assert {task.name for task in app.child_tasks} == {f"{__name__}.{child.__qualname__}"}
            request.cancel_scope.cancel()
    assert log == [scope, scope, ("timer", 2000), ("timer", 2000)]
    with pytest.raises(pt.NoLoopError):
        pt.set_timeout(nothing)
    with pytest.raises(pt.ScopeClosedError):
        scope.set_timeout(nothing)


async def test_keywords_that_a_later_trio_might_take_are_passed_on(monkeypatch):
    async def start(_, *args, **kwargs):
        log((args, kwargs))

    log = Log()
    async with pt.open_nursery() as nursery:
        with monkeypatch.context() as patch:
            patch.setattr(trio.Nursery, "start_soon", lambda _, *a, **k: log((a, k)))
            patch.setattr(trio.Nursery, "start", start)
            nursery.start_soon(nothing, 1, eager=True)
            await nursery.start(nothing, 1, eager=True)
    assert log == [((nothing, 1), {"eager": True})] * 2


@pytest.mark.parametrize("opener", [trio.open_nursery, pt.open_nursery])
async def test_a_scope_leaves_nothing_on_its_nursery_and_does_not_keep_it_alive(opener, clock):
    async with trio.open_nursery() as untouched:
        pass
    async with opener() as nursery:
        scope = pt.scope_of(nursery)
        scope.set_timeout(nursery.cancel_scope.cancel, 1)
        scope.set_interval(nothing, 5, nursery).unref()
    assert vars(nursery).keys() == vars(untouched).keys()
    reference = weakref.ref(nursery)
    del nursery
    await wait_all_tasks_blocked()
    gc.collect()
    assert reference() is None


async def test_entering_is_no_checkpoint_and_waits_for_no_timer(mock_clock):
    with trio.testing.assert_no_checkpoints():
        block = pt.open_nursery()
        nursery = await block.__aenter__()
    pt.set_timeout(nothing)
    assert await pt.timers.immediate("first") == "first"
    nursery.cancel_scope.cancel()
    await block.__aexit__(None, None, None)


async def test_jobs_are_flushed_at_the_very_first_checkpoint(shuffled):
    log = Log()
    async with pt.open_nursery():
        pt.Promise.resolve("then").then(log)
        pt.next_tick(log, "tick")
        await trio.lowlevel.checkpoint()
        assert log == ["tick", "then"]


@pytest.mark.parametrize("passes", [0, 1, 3])
@pytest.mark.parametrize("timers", [1, 2])
@pytest.mark.parametrize("cancelled", ["own", "outer"])
async def test_cancelling_takes_its_timers(cancelled, timers, passes, clock, shuffled):
    log = Log()
    with trio.CancelScope() as outer:
        async with pt.open_nursery() as nursery:
            handles = [pt.set_timeout(log, 1, "never") for _ in range(timers)]
            for _ in range(passes):
                await trio.lowlevel.checkpoint()
            cancel_scope = outer if cancelled == "outer" else nursery.cancel_scope
            cancel_scope.cancel()
            assert cancelled == "outer" or not handles[0].active
    assert cancel_scope.cancelled_caught
    assert now_ms() == 0
    assert not any(handle.active for handle in handles)
    await trio.sleep(2)
    assert log == []


async def test_a_lone_timeout_does_not_fire_while_a_cancelled_body_cleans_up(clock, shuffled):
    log = Log()
    with trio.CancelScope() as outer:
        async with pt.open_nursery():
            pt.set_timeout(log, 1, "never")
            outer.cancel()
            with trio.CancelScope(shield=True):
                await trio.sleep(2)
    assert log == []


async def test_a_timeout_can_end_its_own_request(clock, shuffled):
    async with pt.open_nursery() as nursery:
        pt.set_timeout(nursery.cancel_scope.cancel, 30)
        await trio.sleep_forever()
    assert now_ms() == 30_000


async def test_errors_leave_as_they_leave_a_nursery(clock, shuffled):
    async def nested():
        async with trio.open_nursery():
            raise OSError

    with pytest.RaisesGroup(pytest.RaisesGroup(OSError)):
        async with pt.open_nursery(on_error=nothing) as nursery:
            nursery.start_soon(nested)
    with raises_flat(KeyError):
        async with pt.open_nursery() as nursery:
            nursery.start_soon(trio.sleep_forever)
            pt.set_timeout(throw, 1, KeyError())
    log = Log()
    async with pt.open_nursery(None, log, lambda error, _: log(["rejected", error])):
        pt.set_timeout(throw, 1, thrown := KeyError())
        pt.Promise.reject(rejected := OSError())
    assert log == [["rejected", rejected], thrown]


@pytest.mark.parametrize("body_fails", [False, True])
async def test_unrefd_work_ends_before_the_block_does(body_fails, clock, shuffled):
    async def worker():
        try:
            await trio.sleep_forever()
        finally:
            log("unwound")

    log = Log()
    expected = [OSError, KeyError] if body_fails else [KeyError]
    with sockets() as (reader, _), raises_flat(*expected):
        async with pt.open_nursery():
            pt.spawn(worker).unref()
            pt.watch_readable(reader, nothing, on_close=lambda: throw(KeyError())).unref()
            await trio.sleep(1)
            if body_fails:
                raise OSError
    assert log == ["unwound"]


def test_scopes_share_one_loop_which_never_holds_the_run_open(clock):
    async def main():
        async with trio.open_nursery() as plain, pt.open_nursery():
            loop = pt.current_loop()
        async with trio.open_nursery() as plain:
            assert pt.scope_of(plain).loop is loop
            pt.scope_of(plain).set_timeout(log.timed, 1, "fired")
        loop.root_scope.set_interval(log, 1, "never")
        loop.root_scope.watch_readable(reader, nothing, on_close=lambda: log("closed"))
        return loop

    log = Log()
    with sockets() as (reader, _):
        assert repr(trio.run(main, clock=clock)) == "<Loop ended>"
    assert log == [("fired", 1000), "closed"]


async def test_an_error_with_no_open_scope_is_logged(caplog):
    async with pt.open_nursery():
        _, _, reject = pt.Promise.with_resolvers()
    reject(error := KeyError())
    await wait_all_tasks_blocked()
    assert [(record.name, record.exc_info[1]) for record in caplog.records] == [
        ("phasetrio", error)
    ]
    async with pt.open_nursery():
        await pt.timers.immediate()


def test_ctrl_c_with_no_open_scope_reaches_the_main_task():
    async def main():
        async with pt.open_nursery():
            pt.current_loop().root_scope.set_immediate(throw, KeyboardInterrupt())
        await trio.sleep(60)

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)


@pytest.mark.parametrize("cancel", [False, True])
@pytest.mark.parametrize("how", ["start_soon", "start"])
@pytest.mark.parametrize("opener", ["open_scope", "open_nursery", "scope_of"])
async def test_an_implicit_loop_is_not_joined_from_outside_its_block(opener, how, cancel, clock):
    async def job(task_status=trio.TASK_STATUS_IGNORED):
        assert pt.current_scope() is request  # Bare calls keep what they inherited.
        async with getattr(pt, opener, None)() if opener != "scope_of" else plain() as block:
            scope = block if opener == "open_scope" else pt.scope_of(block)
            assert scope.loop is not request.loop
            scope.set_timeout(log.timed, 5, "job")
            task_status.started()

    log, plain = Log(), trio.open_nursery
    async with trio.open_nursery() as app:
        async with pt.open_scope() as request:
            await app.start(job) if how == "start" else app.start_soon(job)
            pt.scope_of(app).set_timeout(log.timed, 3, "cache")
            await trio.sleep(1)
            if cancel:
                request.cancel_scope.cancel()
        log.timed("request")
    assert log == [("request", 1000), ("cache", 3000), ("job", 5000)]


async def test_scopes_inside_the_block_of_an_implicit_loop_join_it():
    async def inside():
        async with pt.open_nursery():
            log(pt.current_loop())

    log = Log()
    async with pt.open_scope() as scope, trio.open_nursery() as nursery:
        nursery.start_soon(inside)
        await pt.spawn(inside)
        log(pt.scope_of(nursery).loop)
    assert log == [scope.loop] * 3


@pytest.mark.parametrize("opener", [trio.open_nursery, pt.open_nursery])
@pytest.mark.parametrize("loop", [False, True])
def test_a_call_just_before_the_nursery_closes_runs_inside_it(opener, loop, shuffled):
    async def main():
        async with opener() as nursery:
            pt.scope_of(nursery).call_threadsafe(log, "called")
        assert log == ["called"]

    log = Log()
    (pt.run if loop else trio.run)(main)


@pytest.mark.parametrize("opener", [trio.open_nursery, pt.open_nursery])
@pytest.mark.parametrize("loop", [False, True])
def test_a_call_from_a_thread_runs_or_raises(opener, loop, shuffled):
    def call(scope):
        try:
            scope.call_threadsafe(ran, "call")
        except pt.ScopeClosedError:
            return
        accepted("call")

    async def caller(scope):
        for _ in range(4):  # Each call falls in another pass of the nursery's closing.
            thread = threading.Thread(target=call, args=[scope])
            thread.start()
            thread.join()
            await trio.lowlevel.checkpoint()

    async def main():
        async with trio.open_nursery() as outer, opener() as nursery:
            outer.start_soon(caller, pt.scope_of(nursery))
            await trio.lowlevel.checkpoint()

    ran, accepted = Log(), Log()
    (pt.run if loop else trio.run)(main)
    assert ran == accepted != []


async def test_scope_of_refuses_an_open_nursery_of_another_threads_run():
    async def other_run():
        with pytest.raises(pt.NoLoopError, match="another thread"):
            pt.scope_of(nursery)

    async with pt.open_nursery() as nursery:
        await trio.to_thread.run_sync(trio.run, other_run)


async def test_scope_of_says_where_it_can_be_called():
    async with trio.open_nursery() as nursery:
        with pytest.raises(pt.NoLoopError, match="call_threadsafe"):
            await trio.to_thread.run_sync(pt.scope_of, nursery)
    with pytest.raises(TypeError, match=r"phasetrio\.Loop"):
        pt.open_nursery(nursery)


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("opener", [pt.open_scope, pt.open_nursery])
def test_a_task_that_restarts_itself_keeps_no_exited_scope(opener, loop):
    async def again(nursery, left):
        async with opener(on_error=nothing):
            scopes.append(weakref.ref(pt.current_scope().cancel_scope))
            if left:
                nursery.start_soon(again, nursery, left - 1)
            else:
                await wait_all_tasks_blocked()
                gc.collect()
                assert sum(scope() is not None for scope in scopes) < 5

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(again, nursery, 200)

    scopes = []
    (pt.run if loop else trio.run)(main)


@pytest.mark.parametrize("opener", [pt.open_scope, pt.open_nursery])
async def test_tasks_that_share_a_context_may_leave_in_any_order(opener, clock):
    async def fixture(seconds, task_status):
        trio.lowlevel.current_task().context = context
        await trio.lowlevel.checkpoint()
        async with opener():
            task_status.started()
            await trio.sleep(seconds)
            pt.set_timeout(log, 0, seconds)

    log, context = Log(), trio.lowlevel.current_task().context
    async with trio.open_nursery() as nursery:
        for seconds in (1, 3, 2):
            await nursery.start(fixture, seconds)
    assert log == [1, 2, 3]
    with pytest.raises(pt.NoLoopError):
        pt.current_scope()


async def busy_app(log):
    async with pt.open_nursery() as nursery:
        pt.set_timeout(log, 60, "never")
        pt.next_tick(log, "tick")
        log(await pt.timers.immediate("immediate"))
        log(await pt.timers.sleep(0.002, "slept"))
        log(await pt.run_in_thread(str, "thread"))
        nursery.cancel_scope.cancel()


def test_guest_mode_under_asyncio():
    async def host():
        loop = asyncio.get_running_loop()
        done = loop.create_future()
        trio.lowlevel.start_guest_run(
            busy_app,
            log,
            run_sync_soon_threadsafe=loop.call_soon_threadsafe,
            done_callback=done.set_result,
            host_uses_signal_set_wakeup_fd=WINDOWS,
        )
        (await done).unwrap()

    log = Log()
    asyncio.run(host())
    assert log == ["tick", "immediate", "slept", "thread"]


def test_anyio_on_its_trio_backend():
    pytest.importorskip("trio", "0.32", reason="anyio needs a newer trio than we do")

    async def ticker():
        async with pt.open_nursery():
            pt.set_interval(nothing, 0.001)

    async def main():
        async with anyio.create_task_group() as group:
            group.start_soon(ticker)
            await busy_app(log)
            group.cancel_scope.cancel()

    log = Log()
    anyio.run(main, backend="trio")
    assert log == ["tick", "immediate", "slept", "thread"]


@pytest.mark.parametrize("passes", range(8))
async def test_an_error_in_any_pass_of_the_exit_is_raised_or_logged(passes, caplog, shuffled):
    async def reject_soon():
        for _ in range(passes):
            await trio.lowlevel.checkpoint()
        reject(KeyError())

    raised = []
    async with trio.open_nursery() as outer:
        try:
            async with pt.open_nursery():
                _, _, reject = pt.Promise.with_resolvers()
                outer.start_soon(reject_soon)
        except* KeyError as group:
            raised += group.exceptions
    await wait_all_tasks_blocked()
    assert len(raised) + len(caplog.records) == 1


async def test_a_nursery_holds_open_a_loop_that_it_joins(clock, shuffled):
    async def request(loop, task_status):
        async with pt.open_nursery(loop):
            task_status.started()
            await trio.sleep(1)
            pt.set_timeout(log, 1, "fired")

    log = Log()
    async with trio.open_nursery() as outer, pt.open_loop() as loop:
        await outer.start(request, loop)
    assert log == ["fired"]


async def test_an_outer_nursery_exits_after_using_a_loop_that_is_already_cancelled(clock, shuffled):
    async with trio.open_nursery() as outer, pt.open_loop() as loop:
        loop.root_scope.cancel_scope.cancel()
        with trio.CancelScope(shield=True):
            await trio.sleep(1)
        assert not pt.scope_of(outer).set_timeout(nothing, 1).active
    assert now_ms() == 1000


async def test_unrefd_tasks_hear_of_a_cancel_after_the_body_has_ended(clock, shuffled):
    async def child():
        task = pt.spawn(trio.sleep_forever).unref()
        try:
            await trio.sleep_forever()
        finally:
            with trio.fail_after(1, shield=True), pytest.raises(pt.AbortError):
                await task

    with trio.move_on_after(1):
        async with pt.open_nursery() as nursery:
            nursery.start_soon(child)
    assert now_ms() == 1000


async def test_the_scope_lasts_while_tasks_come_and_go(clock, shuffled):
    async def relay(left, task_status=trio.TASK_STATUS_IGNORED):
        await trio.sleep(1)
        task_status.started()
        if left:
            nursery.start_soon(relay, left - 1)

    log = Log()
    async with trio.open_nursery() as outer, pt.open_nursery() as nursery:
        pt.set_interval(log, 0.999, "beat").unref()
        outer.start_soon(nursery.start, relay, 3)
        await wait_all_tasks_blocked()
    assert (len(log), now_ms()) == (4, 4000)


async def test_a_nursery_whose_scope_is_ending_takes_no_more_tasks():
    def closed():
        with pytest.raises(RuntimeError, match="closed to new arrivals"):
            nursery.start_soon(trio.sleep_forever)
        with pytest.raises(pt.ScopeClosedError):
            pt.scope_of(nursery).call_threadsafe(nothing)
        log(pt.set_interval(nothing, 1).active)

    log = Log()
    with sockets() as (reader, _):
        async with pt.open_nursery() as nursery:
            pt.watch_readable(reader, nothing, on_close=closed).unref()
    assert log == [False]
