"""`explore` and `replay`, as their users see them."""

import os
import socket
from itertools import permutations

import pytest
import trio

import phasetrio as pt
from phasetrio.testing import ScheduleError, StuckError, UncontrolledWarning, explore, replay


def timer_and_immediate(rec):
    pt.set_timeout(rec.callback("timer"))
    pt.set_immediate(rec.callback("immediate"))


def expects_the_immediate_first(rec):
    timer_and_immediate(rec)

    def check():
        assert rec.labels[0] == "immediate"

    pt.set_timeout(check, 1)


def two_reads(rec):
    pt.fs.read_file(__file__).then(rec.callback("a"))
    pt.fs.read_file(__file__, callback=rec.callback("b"))


def test_a_zero_timer_races_an_immediate_in_the_main_script():
    found = explore(timer_and_immediate)
    assert set(found.orders) == {("immediate", "timer"), ("timer", "immediate")}
    assert (found.exhaustive, found.runs, found.failures) == (True, 2, [])
    with pytest.raises(AssertionError, match="1 ms passed before the first timers phase"):
        found.assert_deterministic()


def test_an_immediate_always_beats_a_zero_timer_in_a_file_callback():
    found = explore(
        lambda rec: pt.fs.read_file(__file__, callback=lambda _: timer_and_immediate(rec))
    )
    assert set(found.orders) == {("immediate", "timer")}
    assert found.exhaustive
    found.assert_deterministic()


def test_a_zero_timer_has_no_race_with_startup_or_without_stalls():
    assert list(explore(timer_and_immediate, startup=0.001).orders) == [("timer", "immediate")]
    assert list(explore(timer_and_immediate, max_stall=0).orders) == [("immediate", "timer")]


def test_two_file_reads_give_two_orders():
    found = explore(two_reads)
    assert set(found.orders) == {("a", "b"), ("b", "a")}
    assert found.exhaustive


def test_descriptors_that_are_ready_together_come_in_any_order():
    def main(rec):
        def readable(label, ends):
            rec(label)
            watchers[label].close()
            for end in ends:
                end.close()

        watchers = {}
        for label in "abc":
            ends = socket.socketpair()
            ends[1].send(b"x")
            watchers[label] = pt.watch_readable(ends[0], readable, label, ends)

    assert set(explore(main).orders) == set(permutations("abc"))


def test_a_job_can_finish_at_any_time_between_timers():
    def main(rec):
        pt.set_timeout(rec, 60, "far")
        pt.run_in_thread(str).then(lambda _: (rec("job"), pt.set_timeout(rec, 30, "follow-up")))

    found = explore(main)
    assert found.exhaustive
    assert set(found.orders) == {
        ("job", "follow-up", "far"),
        ("job", "far", "follow-up"),
        ("far", "job", "follow-up"),
    }
    for order, schedule in found.orders.items():
        assert tuple(replay(main, schedule).labels) == order


def test_a_job_whose_scope_is_cancelled_holds_nothing_up():
    async def main(rec):
        async with pt.open_scope() as scope:
            pt.run_in_thread(str).then(rec.callback("job"))
            pt.set_timeout(scope.cancel_scope.cancel, 1)
        rec("left")

    assert set(explore(main).orders) == {("job", "left"), ("left",)}


def only_jobs(rec):
    for number in range(20):
        pt.next_tick(rec, number)
        pt.set_immediate(rec, number)
        pt.Promise.resolve(number).then(rec)


def far_apart(rec):
    for number in range(30):
        pt.set_timeout(lambda n=number: pt.set_immediate(rec, n), 1 + number)


def one_delay(rec):
    for number in range(50):
        pt.set_timeout(rec, 0.01, number)
        pt.set_timeout(rec, 5, -number)


def a_long_interval(rec):
    interval = pt.set_interval(rec, 1, "beat")
    pt.set_timeout(interval.cancel, 60.5)


@pytest.mark.parametrize("main", [only_jobs, far_apart, one_delay, a_long_interval])
def test_choices_that_cannot_change_the_order_are_skipped(main):
    found = explore(main)
    assert (found.runs, found.exhaustive, len(found.orders)) == (1, True, 1)


def test_beyond_max_runs_it_samples_by_seed():
    calls = []

    def main(rec):
        calls.append(None)
        for number in range(6):
            pt.run_in_thread(int, number).then(rec)

    first = explore(main, max_runs=30, seed=1)
    assert (first.exhaustive, first.runs, len(calls)) == (False, 30, 30)
    assert explore(main, max_runs=30, seed=1).orders == first.orders
    assert explore(main, max_runs=30, seed=2).orders != first.orders


def test_a_failure_is_explained_and_replayed():
    [failure] = explore(expects_the_immediate_first).failures
    assert type(failure.error) is AssertionError
    assert failure.explanation == "1 ms passed before the first timers phase"
    assert failure.explanation in str(failure)
    with pytest.raises(AssertionError, match="1 ms passed before the first timers phase"):
        replay(expects_the_immediate_first, failure.schedule)


def test_an_async_main_that_fails_in_every_order_needs_no_departure():
    async def main(rec):
        timer_and_immediate(rec)
        await trio.sleep(1)
        raise KeyError("always")

    [failure] = explore(main).failures
    assert (failure.schedule, type(failure.error)) == ("pt1", KeyError)


def test_a_deadlock_in_one_order_is_a_failure():
    async def main(rec):
        promise, resolve, _ = pt.Promise.with_resolvers()
        pt.set_timeout(pt.set_immediate(resolve).cancel)
        await promise

    [failure] = explore(main).failures
    assert isinstance(failure.error, StuckError)
    assert f"main, at {__file__}" in str(failure.error)


def stalls_of_each_kind(rec):
    pt.set_timeout(rec, 0.004, "timer")
    interval = pt.set_interval(rec, 0.004, "interval")
    pt.set_timeout(interval.cancel, 0.012)
    pt.run_in_thread(str).then(rec.callback("job"))


@pytest.mark.parametrize(
    ("main", "schedule", "labels"),
    [
        (timer_and_immediate, "pt1", ["immediate", "timer"]),
        (timer_and_immediate, "pt1:t1=1:d5dd", ["timer", "immediate"]),
        (two_reads, "pt1:p1=1:eb0e", ["b", "a"]),
        (stalls_of_each_kind, "pt1:t3=2,i1=2:f0e7", ["job", "timer", "interval"]),
        (stalls_of_each_kind, "pt1:w1=4:e0f8", ["job", "timer", "interval", "interval"]),
        (stalls_of_each_kind, "pt1:p1=1:d21d", ["timer", "interval", "job", "interval"]),
        (stalls_of_each_kind, "pt1:a3=2:9cb4", ["job", "timer", *["interval"] * 3]),
    ],
)
def test_version_1_schedules_keep_their_meaning(main, schedule, labels):
    """Users store these. Never edit one here: give the format a new version."""
    assert replay(main, schedule).labels == labels


@pytest.mark.parametrize("other", [two_reads, far_apart, lambda rec: None])
def test_a_schedule_that_does_not_fit_is_an_error(other):
    schedule = explore(timer_and_immediate).orders["timer", "immediate"]
    with pytest.raises(ScheduleError, match="no longer fits"):
        replay(other, schedule)


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        ("", "not a schedule"),
        ("pt1:t1=1", "not a schedule"),
        ("pt1:z1=1:0000", "not a schedule"),
        ("pt2:anything", "not a schedule"),
        ("pt2", "not a schedule"),
        ("pt1:o2.1=1:0000", "not a schedule"),
        ("pt2:o2.1=1,o2.1=2:0000", "not a schedule"),
        ("pt1:t1=\N{ARABIC-INDIC DIGIT ONE}:0000", "not a schedule"),
        ("pt3:anything", "not a schedule"),
        ("pt2:seed1=1:0000", "not a schedule"),
        ("pt4:anything", "format version 4"),
        pytest.param(f"pt1:t1={'9' * 5000}:0000", "not a schedule", id="a long value"),
        pytest.param(f"pt{'9' * 5000}", "not a schedule", id="a long version"),
        pytest.param(f"pt1:{'t1=1,' * 10**6}t2=1:0000", "none is over", id="a long list"),
    ],
)
def test_a_malformed_schedule_is_an_error(schedule, message):
    with pytest.raises(ScheduleError, match=message) as caught:
        replay(timer_and_immediate, schedule)
    assert len(str(caught.value)) < 500


def test_explore_says_when_a_replay_differs():
    def main(rec):
        rec(os.urandom(8))

    with pytest.warns(UncontrolledWarning, match="random numbers") as caught:
        found = explore(main)
    assert caught[0].filename == __file__
    assert not found.exhaustive
    with pytest.raises(AssertionError, match="random numbers"):
        found.assert_deterministic()
    with pytest.warns(UncontrolledWarning):
        replay(main, "pt1")


@pytest.mark.parametrize("options", [{"max_runs": 0}, {"max_stall": -1}, {"poll_limit": 0}])
def test_bad_options(options):
    with pytest.raises(ValueError, match="must be"):
        explore(timer_and_immediate, **options)


async def test_explore_cannot_run_inside_trio():
    with pytest.raises(RuntimeError, match="plain 'def'"):
        explore(timer_and_immediate)


def test_ctrl_c_is_no_failure_to_be_shrunk():
    def interrupt():
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        explore(lambda rec: pt.set_timeout(interrupt))


def test_a_loop_that_it_does_not_direct_is_no_exhaustive_search():
    async def main(rec):
        async with pt.open_loop(startup=0):
            timer_and_immediate(rec)

    assert not explore(main).exhaustive
