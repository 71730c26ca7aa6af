"""What we use of trio's private names and stacks is still there. If one fails, trio has changed."""

import signal
import sys
import threading
import time
import weakref
from functools import partial
from types import SimpleNamespace

import pytest
import trio
from trio import run
from trio.testing import MockClock, wait_all_tasks_blocked

from phasetrio._trio_internals import scheduling, stacks, tasks
from phasetrio._trio_internals.channels import channel_behind
from phasetrio._trio_internals.clocks import is_real_clock
from phasetrio._trio_internals.deadlines import DeadlineWatch
from phasetrio._trio_internals.pipes import open_trio_pipe
from phasetrio._trio_internals.probe import find_mismatch
from phasetrio._trio_internals.starting import on_run_start
from phasetrio.trace import record


def test_the_probe_finds_no_mismatch():
    assert find_mismatch() is None


def test_a_run_can_be_given_a_clock_however_it_was_imported():
    def give_clock(starting):
        starting.clock = MockClock()

    async def now():
        return trio.current_time()

    with on_run_start(give_clock):
        assert run(now) == 0
    assert run(now) != 0


def test_the_tracer_sees_such_a_run():
    with record(tasks=True) as trace:
        run(trio.sleep, 0)
    assert len(trace.events) == 2


async def test_relative_deadlines_are_told_from_fixed_ones(autojump_clock):
    seen = []
    DeadlineWatch(autojump_clock, lambda time, _, is_relative: seen.append((time, is_relative)))
    with trio.move_on_after(9), trio.move_on_at(8):
        await trio.sleep(1)
        await trio.sleep(3 - trio.current_time())
    assert seen == [(9, True), (8, False), (1, True), (3, False)]


async def test_the_next_deadline_is_read_from_the_runner(monkeypatch):
    monkeypatch.delattr(trio.lowlevel, "current_statistics")  # The slow way.
    with trio.move_on_at(deadline := trio.current_time() + 100):
        await trio.lowlevel.checkpoint()
        assert scheduling.next_deadline() == deadline


async def test_threads_are_recognised(nursery):
    done, workers = threading.Event(), []

    def job():
        workers.append(threading.get_ident())
        assert trio.from_thread.run(count_calls) == 1
        done.wait()

    async def count_calls():
        counted.set()
        return stacks.count_calls_from_threads()

    counted = trio.Event()
    nursery.start_soon(lambda: trio.to_thread.run_sync(job, abandon_on_cancel=True))
    await counted.wait()
    [task] = nursery.child_tasks
    assert stacks.thread_job_of(task) is not None
    assert not stacks.is_idle_worker(sys._current_frames()[workers[0]])
    done.set()
    with trio.fail_after(30):
        while not stacks.is_idle_worker(sys._current_frames()[workers[0]]):  # noqa: ASYNC110
            await trio.sleep(0.001)


async def test_a_signal_receiver_is_recognised():
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("needs the main thread")
    assert not stacks.has_signal_receiver()
    with trio.open_signal_receiver(signal.SIGTERM):
        assert stacks.has_signal_receiver()


async def test_a_shielded_task_can_be_interrupted(nursery):
    caught = []

    async def wait():
        with trio.CancelScope(shield=True), pytest.raises(KeyError) as raised:
            await trio.sleep_forever()
        caught.append(raised.type)

    nursery.start_soon(wait)
    await wait_all_tasks_blocked()
    [task] = nursery.child_tasks
    assert stacks.would_hear_of_cancel(task)
    scheduling.interrupt(task, KeyError())
    await wait_all_tasks_blocked()
    assert caught == [KeyError]


def test_the_default_clock_is_recognised_and_follows_perf_counter():
    async def main():
        return trio.lowlevel.current_clock()

    clock = run(main)
    assert is_real_clock(clock)
    assert not is_real_clock(MockClock(rate=1))
    # If there is one fixed offset, it lies within the bounds that every reading gives.
    bounds = []
    for _ in range(100):
        before, reading, after = time.perf_counter(), clock.current_time(), time.perf_counter()
        bounds.append((reading - after, reading - before))
    assert max(low for low, _ in bounds) <= min(high for _, high in bounds) + 1e-9


async def test_a_nursery_takes_new_start_methods_and_weak_references():
    calls = []
    async with trio.open_nursery() as nursery:
        assert weakref.ref(nursery)() is nursery
        tasks.replace_start_methods(nursery, calls.append, calls.append)
        nursery.start_soon("soon")
        nursery.start("start")
        tasks.restore_start_methods(nursery)
        nursery.start_soon(trio.sleep, 0)
    assert calls == ["soon", "start"]


def test_a_nursery_has_no_other_way_to_start_a_task():
    methods = {name for name, value in vars(trio.Nursery).items() if callable(value)}
    assert {name for name in methods if not name.startswith("_")} == {"start", "start_soon"}


async def test_a_cancellation_can_be_marked_as_caught():
    with trio.CancelScope() as cancel_scope:
        await trio.lowlevel.checkpoint()
        cancel_scope.cancel()
        tasks.mark_cancellation_caught(cancel_scope)
    assert cancel_scope.cancelled_caught


def test_only_the_main_task_is_taken_for_it():
    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 0)
            system = trio.lowlevel.spawn_system_task(trio.sleep, 0)
            each = [trio.lowlevel.current_task(), *nursery.child_tasks, system]
            return [tasks.is_main_task(task) for task in each]

    assert run(main) == [True, False, False]


async def test_an_instrument_can_see_what_a_task_raised():
    class Exits(trio.abc.Instrument):
        def task_exited(self, task):
            seen.append(tasks.error_of(task, frame))

    async def fail():
        raise error

    error, seen = KeyError(), []
    trio.lowlevel.add_instrument(Exits())
    with pytest.RaisesGroup(KeyError):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail)
            [frame] = [task.coro.cr_frame for task in nursery.child_tasks]
    assert seen == [error]


async def test_trio_shows_the_frames_behind_our_stand_in_for_a_coroutine(nursery):
    async def inner():
        await trio.sleep_forever()

    async def outer():
        await tasks.CallBetweenSteps(inner(), int)

    nursery.start_soon(outer)
    await wait_all_tasks_blocked()
    [task] = nursery.child_tasks
    assert [frame.f_code.co_name for frame in stacks.frames_of(task)][:2] == ["outer", "inner"]


async def test_each_wait_that_a_trace_knows_has_its_frame_on_the_stack(nursery):
    lock, limiter = trio.Lock(), trio.CapacityLimiter(1)
    lock.acquire_nowait()
    limiter.acquire_nowait()
    (sender, _), (_, receiver) = trio.open_memory_channel(0), trio.open_memory_channel(0)
    for wait in lock.acquire, limiter.acquire, trio.Semaphore(0).acquire, trio.Event().wait:
        nursery.start_soon(wait)
    nursery.start_soon(sender.send, None)
    nursery.start_soon(receiver.receive)
    await wait_all_tasks_blocked()
    frames = [frame for task in nursery.child_tasks for frame in stacks.frames_of(task)]
    assert {frame.f_code for frame in frames} >= stacks.WAITS.keys()


async def test_a_profile_function_sees_a_cancel_scope_being_entered():
    def profile(frame, event, _):
        seen.append(event == "call" and tasks.is_entering_cancel_scope(frame))

    seen, previous = [], sys.getprofile()
    sys.setprofile(profile)
    try:
        with trio.move_on_after(60):
            sys.setprofile(previous)
            await trio.lowlevel.checkpoint()
    finally:
        sys.setprofile(previous)
    assert seen.count(True) == 1


async def test_a_hidden_task_holds_its_nursery_open(autojump_clock):
    async def hidden():
        tasks.hide(task := trio.lowlevel.current_task())
        await trio.sleep(5)
        tasks.stop_hiding(task)

    async with trio.open_nursery() as nursery:
        assert not tasks.waits_for_tasks(nursery)
        nursery.start_soon(hidden)
        await wait_all_tasks_blocked()
        assert (nursery.child_tasks, tasks.waits_for_tasks(nursery)) == (frozenset(), True)
    assert trio.current_time() == 5


async def test_a_listener_hears_of_a_tasks_exit():
    heard = []
    kept, removed = (SimpleNamespace(break_lot=heard.append, n=n) for n in range(2))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.sleep, 0)
        [task] = nursery.child_tasks
        for listener in (removed, kept):
            tasks.add_exit_listener(task, listener)
        assert tasks.remove_exit_listener(task, removed)
    assert (heard, tasks.remove_exit_listener(task, kept)) == ([task], False)


async def test_we_can_see_that_a_nursery_is_cancelled_or_open():
    with trio.CancelScope() as outer:
        async with trio.open_nursery() as nursery:
            assert not tasks.is_cancelled(nursery)
            outer.cancel()
            assert (tasks.is_cancelled(nursery), tasks.is_open(nursery)) == (True, True)
    assert not tasks.is_open(nursery)


@pytest.mark.parametrize("to_child", [False, True])
async def test_trio_makes_the_pipes_for_a_child(to_child):
    ours, theirs = open_trio_pipe(to_child=to_child)
    with open(theirs, "rb" if to_child else "wb", buffering=0) as file:  # noqa: ASYNC230
        if to_child:
            await ours.send_all(b"x")
            assert file.read(1) == b"x"
        else:
            file.write(b"x")
            assert await ours.receive_some() == b"x"
    ours.close()


def test_the_handler_of_a_connection_is_found():
    async def handler(stream):
        found.append(stacks.handler_of(trio.lowlevel.current_task()))

    async def main():
        async with trio.open_nursery() as nursery:
            [listener] = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
            async with await trio.testing.open_stream_to_socket_listener(listener) as stream:
                await stream.receive_some()
            nursery.cancel_scope.cancel()

    found = []
    trio.run(main)
    assert found == [handler]


def test_the_ends_of_a_channel_are_known_as_one():
    (sender, receiver), (other, _) = (trio.open_memory_channel(0) for _ in range(2))
    assert channel_behind(sender.clone()) is channel_behind(receiver) is not channel_behind(other)
