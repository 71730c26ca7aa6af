"""The explorer over plain trio tasks: order, lag, deadlines, `choose` and `cancel_anywhere`."""

import pickle
import re
import socket
import sys
import threading
import time
from itertools import permutations

import pytest
import trio
from trio.lowlevel import checkpoint

import phasetrio as pt
from phasetrio.testing import (
    ScheduleError,
    StuckError,
    UncontrolledWarning,
    advance,
    cancel_anywhere,
    choose,
    explore,
    replay,
)


def together(*workers):
    """A program that runs each ``worker(rec)`` as a task."""

    async def main(rec):
        async with trio.open_nursery() as nursery:
            for worker in workers:
                nursery.start_soon(worker, rec)

    return main


def stepper(label, steps):
    async def worker(rec):
        rec(label)
        for _ in range(steps - 1):
            await checkpoint()
            rec(label)

    return worker


def sleeper(label, *delays):
    async def worker(rec):
        for delay in delays:
            await trio.sleep(delay)
        rec(label)

    return worker


def words(main, **options):
    """Every order, each as one string. The search must be exhaustive, and each must replay."""
    found = explore(main, **options)
    assert found.exhaustive, found
    assert not found.failures
    for order, schedule in found.orders.items():
        assert tuple(replay(main, schedule).labels) == order
    return {"".join(map(str, order)) for order in found.orders}


# Order and lag


def test_the_oldest_task_goes_first_by_default():
    main = together(*(stepper(label, 2) for label in "cab"))
    assert "".join(replay(main, "pt1").labels) == "cabcab"


async def test_the_oldest_task_goes_first_in_a_marked_test(order, shuffled):
    await together(*(stepper(label, 2) for label in "cab"))(order)
    assert "".join(order.labels) == "cabcab"


def test_each_order_of_each_pass_takes_one_run():
    found = explore(together(*(stepper(label, 2) for label in "abc")), max_runs=36)
    passes = list(permutations("abc"))
    assert set(found.orders) == {first + second for first in passes for second in passes}
    assert (found.runs, found.exhaustive) == (36, True)


def test_one_run_short_is_not_exhaustive():
    found = explore(together(*(stepper(label, 2) for label in "abc")), max_runs=35)
    assert not found.exhaustive
    assert "more than it had runs for" in str(found)


@pytest.mark.parametrize("max_lag", [0, 1, 3])
def test_a_task_falls_no_further_behind_than_max_lag(max_lag):
    orders = words(together(stepper("a", 6), stepper("b", 1)), max_lag=max_lag)
    assert {order.index("b") for order in orders} == set(range(max_lag + 2))


def test_lag_breaks_no_rule_of_the_loop():
    async def task(rec):
        for turn in range(3):
            ticks = []
            pt.next_tick(ticks.append, "tick")
            pt.set_immediate(rec, turn)
            await checkpoint()
            assert ticks

    async def batching(rec):
        loop, last = pt.current_loop(), pt.current_loop().iteration
        for _ in range(4):
            stepped = []
            pt.set_immediate(lambda stepped=stepped: stepped or 1 / 0)
            await checkpoint()
            stepped.append(True)
            assert loop.iteration - last <= 1, "missed its turn in an iteration"
            last = loop.iteration

    async def awaiting(rec):
        for _ in range(3):
            seen = []
            promise = pt.Promise.resolve()
            promise.then(lambda _, seen=seen: seen.append("before")).then(seen.append)
            await promise
            assert seen == ["before"]

    async def spinning(rec):
        for _ in range(12):
            await checkpoint()

    for workers in ((task, batching, spinning), (batching, batching), (awaiting, spinning)):
        assert explore(together(*workers), max_runs=150, max_lag=8).failures == []


def test_tasks_race_callbacks():
    async def main(rec):
        pt.set_immediate(rec, "i")
        await stepper("t", 6)(rec)

    assert len(words(main)) == 2


def test_tasks_that_only_await_promises_take_one_run():
    async def worker(rec, label):
        for _ in range(3):
            await pt.Promise(lambda resolve, _: pt.set_immediate(resolve))
            rec(label)

    async def main(rec):
        await pt.Promise.all([pt.spawn(worker, rec, label) for label in "abc"])

    found = explore(main)
    assert (found.runs, found.exhaustive) == (1, True)


# Deadlines


@pytest.mark.parametrize(
    ("later", "max_stall", "orders"),
    [
        (1, 0, {"ab", "ba"}),
        (1.001, 0, {"ab"}),
        (1.002, 0.002, {"ab", "ba"}),
        (1.0021, 0.002, {"ab"}),
        (1.0006, 0.0005, {"ab"}),
        (1.4, 0.5, {"ab", "ba"}),
    ],
)
def test_close_deadlines_expire_together(later, max_stall, orders):
    assert words(together(sleeper("a", 1), sleeper("b", later)), max_stall=max_stall) == orders


def test_no_deadline_expires_early_or_before_an_earlier_one():
    async def main():
        scopes = [trio.move_on_at(1 + ms / 1000) for ms in range(3)]

        async def wait(index):
            with scopes[index]:
                await trio.sleep_forever()
            assert 0 <= trio.current_time() - scopes[index].deadline <= 0.002 + 1e-9
            assert all(scope.cancel_called for scope in scopes[:index])

        async with trio.open_nursery() as nursery:
            for index in range(3):
                nursery.start_soon(wait, index)

    found = explore(main)
    assert (found.failures, found.exhaustive) == ([], True)


def test_a_timeout_can_strike_between_checkpoints():
    async def main(rec):
        with trio.move_on_after(1.001):
            await trio.sleep(1)
            await stepper("x", 3)(rec)

    assert words(main) == {"", "x", "xx", "xxx"}


def test_late_wake_ups_add_up():
    async def main():
        with trio.fail_after(0.035):
            for _ in range(3):
                await trio.sleep(0.01)

    [failure] = explore(main).failures
    assert isinstance(failure.error, trio.TooSlowError)
    assert re.search(r"`main` \(test_explorer_tasks.py:\d+\) woke \d ms late", failure.explanation)


def test_deadlines_that_are_far_apart_cost_nothing():
    async def main():
        with trio.fail_after(100):
            for _ in range(50):
                with trio.fail_after(2):
                    await trio.sleep(1)

    found = explore(main)
    assert (found.runs, found.exhaustive) == (1, True)


@pytest.mark.parametrize(
    ("delay", "orders"),
    [
        (0.99, {"ts"}),
        (0.999, {"ts", "st"}),
        (1, {"ts", "st"}),
        (1.001, {"ts", "st"}),
        (1.01, {"st"}),
    ],
)
def test_a_timer_races_a_sleep(delay, orders):
    async def main(rec):
        pt.set_timeout(rec, delay, "t")
        await trio.sleep(1)
        rec("s")

    assert words(main) == orders


def test_no_stall_goes_past_the_end_of_an_advance():
    async def main(rec):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sleeper("a", 0.1), rec)
            await advance(0.099)
            await checkpoint()
            rec("b")

    assert words(main) == {"ba"}


# choose and cancel_anywhere


def test_choose():
    def main(rec):
        rec(choose("ab"))
        rec(choose(iter([1, 2, 3])))
        rec(choose({"z", "y"}))

    assert len(words(main)) == 12
    assert replay(main, "pt1").labels == ["a", 1, "y"]
    assert choose(range(5, 10**12)) == 5
    with pytest.raises(ValueError, match="at least one"):
        choose([])


def test_a_huge_choice_is_sampled():
    def main():
        assert choose(range(10**12)) < 10**11

    [failure] = explore(main, max_runs=20).failures
    assert re.fullmatch(r"`choose` gave \d+ at test_explorer_tasks.py:\d+", failure.explanation)


def test_cancel_anywhere_reaches_each_checkpoint_of_every_kind():
    async def main(rec):
        lock = trio.Lock()
        with cancel_anywhere() as cancel_scope:
            await lock.acquire()
            rec(1)
            await checkpoint()
            rec(2)
            await trio.sleep(1)
            rec(3)
        rec("!" if cancel_scope.cancelled_caught else ".")

    assert words(main) == {"!", "1!", "12!", "123."}


def test_cancel_anywhere_counts_the_checkpoints_of_tasks_inside_it():
    async def main(rec):
        with cancel_anywhere():
            await together(stepper("x", 4))(rec)

    assert words(main) == {"x", "xx", "xxx", "xxxx"}


def test_cancel_anywhere_can_cancel_at_any_time_in_a_wait():
    async def main(rec):
        async def waiter():
            with cancel_anywhere():
                await done.wait()
            rec("w")

        done = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(waiter)
            await stepper("x", 6)(rec)
            done.set()

    assert {order.index("w") for order in words(main)} == {2, 3, 4, 5, 6}


def test_a_block_with_no_checkpoint_is_never_cancelled():
    def main(rec):
        with cancel_anywhere() as cancel_scope:
            rec(cancel_scope.cancel_called)

    assert words(main) == {"False"}


async def test_outside_the_explorer_it_is_a_plain_cancel_scope():
    with cancel_anywhere() as cancel_scope:
        await checkpoint()
        cancel_scope.cancel()
        await checkpoint()
    assert type(cancel_scope) is trio.CancelScope
    assert cancel_scope.cancelled_caught


# Reports


def line_of(text):
    with open(__file__) as source:
        [number] = [n for n, line in enumerate(source, 1) if line.rstrip().endswith(f"# {text}")]
    return f"test_explorer_tasks.py:{number}"


async def racy_pool():
    closed = []

    async def read():
        await trio.sleep(1)  # reading
        assert not closed

    async def reader():
        await read()  # calling

    async def close():
        await trio.sleep(1)  # closing
        closed.append(True)

    async with trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(stepper(None, 20), id)
        nursery.start_soon(reader)
        nursery.start_soon(close)


def test_a_race_is_told_in_the_users_terms():
    [failure] = explore(racy_pool, max_runs=50).failures
    assert failure.explanation == (
        f"`close` ({line_of('closing')}) ran before `read` ({line_of('reading')})"
        f" in `reader` ({line_of('calling')})"
    )
    assert re.fullmatch(r"pt2:o8\.2=1:\w{4}", failure.schedule)


def test_a_cancellation_is_told_where_it_was_raised():
    async def main():
        first, second = trio.Lock(), trio.Lock()
        with cancel_anywhere():
            await first.acquire()
            await second.acquire()  # second lock
        assert first.locked() == second.locked()

    [failure] = explore(main).failures
    assert failure.explanation == f"cancelled at {line_of('second lock')} in `main`"


def test_a_schedule_that_no_longer_fits():
    [failure] = explore(racy_pool, max_runs=50).failures
    with pytest.raises(ScheduleError, match="no longer fits"):
        replay(together(stepper("a", 3), stepper("b", 3)), failure.schedule)


def test_a_deadlock_inside_a_shield_is_reported():
    async def main():
        with trio.CancelScope(shield=True):
            await trio.Event().wait()  # shielded

    [failure] = explore(main).failures
    assert isinstance(failure.error, StuckError)
    assert line_of("shielded") in str(failure.error)


def test_a_runaway_in_one_order_ends_the_search():
    async def spin(rec):
        while rec.labels[:1] == ["b"]:  # noqa: ASYNC110
            await trio.sleep(1)

    found = explore(together(spin, stepper("b", 1), stepper("c", 1)), max_iterations=100)
    [failure] = found.failures
    assert "Runaway" in str(failure.error)
    assert failure.schedule.count("=") == 1


# What is beyond control


async def uses_a_thread():
    await trio.to_thread.run_sync(int)


async def starts_a_thread():
    done = threading.Event()
    thread = threading.Thread(target=done.wait)
    thread.start()
    await checkpoint()
    done.set()
    thread.join()


async def waits_for_a_socket():
    a, b = trio.socket.socketpair()
    with a, b, trio.move_on_after(1):
        await a.recv(1)


async def reads_a_socket():
    a, b = socket.socketpair()
    with a, b:
        b.send(b"x")
        await trio.lowlevel.wait_readable(a)


async def is_called_from_outside():
    done = trio.Event()
    trio.lowlevel.current_trio_token().run_sync_soon(done.set)
    await done.wait()


async def has_a_deadline_on_a_job():
    with trio.move_on_after(5):
        await pt.run_in_thread(int)


@pytest.mark.parametrize(
    "main",
    [
        uses_a_thread,
        starts_a_thread,
        waits_for_a_socket,
        reads_a_socket,
        is_called_from_outside,
        has_a_deadline_on_a_job,
    ],
)
def test_a_search_is_not_exhaustive_if_anything_beyond_control_took_part(main):
    found = explore(main)
    assert (found.exhaustive, found.failures, found.reproducible) == (False, [], True)
    assert "it could not control" in str(found)


def test_a_search_is_not_exhaustive_if_state_is_kept_between_runs():
    runs = []

    async def main(rec):
        runs.append(None)
        await together(*[stepper("x", 1)] * (2 + len(runs) % 2))(rec)

    with pytest.warns(UncontrolledWarning):
        assert not explore(main).exhaustive


def test_threads_finish_in_any_order_and_that_replays():
    def job(label, seconds):
        async def worker(rec):
            await trio.to_thread.run_sync(time.sleep, seconds)
            await stepper(label, 2)(rec)

        return worker

    main = together(job("a", 0.002), job("b", 0))
    found = explore(main, max_runs=60)
    assert {"abab", "aabb", "bbaa"} <= {"".join(order) for order in found.orders}
    for order, schedule in found.orders.items():
        assert tuple(replay(main, schedule).labels) == order


@pytest.fixture
def no_thread_switches():
    """A busy thread now pauses every other thread, as a long garbage collection does."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(60)
    yield
    sys.setswitchinterval(interval)


@pytest.mark.parametrize("beside", [uses_a_thread, trio.testing.wait_all_tasks_blocked])
def test_a_pause_of_the_process_does_not_make_a_thread_count_as_slow(no_thread_switches, beside):
    def pause_the_process():
        time.sleep(0.002)
        end = time.perf_counter() + 0.12
        while time.perf_counter() < end:
            pass
        time.sleep(0.002)

    async def paused(rec):
        await trio.to_thread.run_sync(pause_the_process)
        rec("paused")

    async def other(rec):
        await beside()
        rec("other")

    assert explore(together(paused, other), max_runs=1).orders.keys() == {("paused", "other")}


def test_a_task_may_poll_for_a_thread():
    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.to_thread.run_sync, int)
            while nursery.child_tasks:
                await checkpoint()

    assert explore(main, max_runs=5).failures == []


def test_trios_hook_is_put_back_and_other_threads_are_left_alone():
    scheduler = trio._core._run
    before = scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r, dict(vars(scheduler._r))
    main, seen = together(*(stepper(label, 8) for label in "ab")), set()

    def plain_runs():
        for _ in range(10):
            labels = []
            trio.run(main, labels.append)
            seen.add(tuple(labels))

    def beside_them():
        thread = threading.Thread(target=plain_runs)
        thread.start()
        thread.join()

    replay(beside_them, "pt1")
    assert len(seen) > 1
    assert before == (scheduler._ALLOW_DETERMINISTIC_SCHEDULING, scheduler._r, vars(scheduler._r))


def test_on_a_trio_with_no_hook_it_warns_and_explores_the_rest(monkeypatch):
    monkeypatch.setattr("phasetrio._trio_internals.scheduling._RUN", None)

    async def main(rec):
        with cancel_anywhere():
            rec(choose("ab"))
            await checkpoint()
            rec("end")

    with pytest.warns(UncontrolledWarning, match="no hook"):
        found = explore(main)
    assert set(found.orders) == {("a",), ("b",), ("a", "end"), ("b", "end")}
    assert not found.exhaustive


def test_a_failure_is_drawn_beside_a_pass(tmp_path):
    [failure] = explore(racy_pool, max_runs=50).failures
    pickle.loads(pickle.dumps(failure)).write_html(tmp_path / "race.html")
    page = (tmp_path / "race.html").read_text(encoding="utf-8")
    assert failure.schedule in page
    assert re.search(r'"parting": ?\d', page)


async def mixed(rec):
    async def worker(label):
        pt.set_immediate(rec, label.upper())
        await sleeper(label, 0, 0.001 if label == "a" else 0.002)(rec)

    await together(lambda _: worker("a"), lambda _: worker("b"))(rec)
    await trio.sleep(1)


@pytest.mark.parametrize(
    "labels",
    [
        pytest.param(order, marks=pytest.mark.phasetrio(schedule=schedule), id=schedule)
        for order, schedule in explore(mixed, max_runs=60, max_lag=1).orders.items()
    ],
)
async def test_a_schedule_from_explore_means_the_same_under_the_mark(order, labels):
    await mixed(order)
    assert tuple(order.labels) == labels


def test_trios_order_of_cancelling_two_scopes_is_beyond_control():
    async def hold(rec):
        with socket.socket() as end:
            async with pt.open_scope():
                pt.watch_writable(end, int, on_close=int).unref()
                await trio.sleep_forever()

    async def main(rec):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(together(hold, hold), rec)
            for _ in range(6):
                await checkpoint()
            nursery.cancel_scope.cancel()

    assert "trio cancels two scopes" in str(explore(main, max_runs=2))


def test_a_race_between_two_of_many_tasks_shrinks_to_those_two():
    async def main(rec):
        await together(*(stepper(label, 3) for label in range(30)))(rec)
        assert rec.labels[-30:].index(3) < rec.labels[-30:].index(20)

    [failure] = explore(main, max_runs=10).failures
    assert re.fullmatch(r"pt2:o22\.3=17:\w+", failure.schedule)
