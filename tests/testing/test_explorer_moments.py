"""Orders that an exhaustive search must not miss, and what it says about its bounds."""

import pytest
import trio
from stored_task_programs import PROGRAMS
from trio.lowlevel import checkpoint

import phasetrio as pt
from phasetrio._trio_internals import probe, stacks
from phasetrio.testing import UncontrolledWarning, advance, cancel_anywhere, choose, explore, replay
from phasetrio.testing._explorer.program import ProgramRunner
from phasetrio.testing._search import sampling
from phasetrio.testing._search.chooser import Chooser, Limits
from phasetrio.testing._search.search import Search


def only_failure(main, **options):
    [failure] = explore(main, **options).failures
    with pytest.raises(type(failure.error)):
        replay(main, failure.schedule)
    return failure


def test_a_block_is_cancelled_between_the_steps_of_two_of_its_tasks():
    async def main():
        amounts = []

        async def move(after, amount):
            await trio.sleep(after)
            amounts.append(amount)

        with cancel_anywhere():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(move, 1, -10)
                nursery.start_soon(move, 2, 10)
        assert sum(amounts) == 0

    assert only_failure(main).explanation.startswith("cancelled at ")


def test_a_block_is_cancelled_at_the_end_of_a_wait():
    async def main():
        with cancel_anywhere():
            await trio.sleep(10)
        assert not 9 < trio.current_time() < 10

    assert only_failure(main).explanation.endswith("just before a deadline at 10 s")


def test_a_block_is_cancelled_between_two_steps_of_other_tasks_in_one_pass():
    async def main(rec):
        async def look():
            rec(event.statistics().tasks_waiting)

        event = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(look)
            nursery.start_soon(look)
            with trio.move_on_after(1), cancel_anywhere():
                await event.wait()

    assert set(explore(main).orders) == {(1, 1), (1, 0), (0, 0)}


def test_two_blocks_are_cancelled_at_one_moment():
    async def main(rec):
        with cancel_anywhere() as outer, cancel_anywhere() as inner:
            await trio.sleep(1)
        rec((outer.cancel_called, inner.cancel_called, 0.5 < trio.current_time() < 1))

    assert ((True, True, True),) in explore(main).orders


@pytest.mark.parametrize(
    ("deadline", "max_stall"), [(4.005, 0.002), (4.0075, 0.002), (4.0019, 0.0005)]
)
@pytest.mark.parametrize("outer_timeout", [100, float("inf")])
def test_late_wake_ups_add_up_towards_a_deadline_set_later(deadline, max_stall, outer_timeout):
    async def main():
        with trio.move_on_after(outer_timeout):
            for _ in range(3):
                await trio.sleep(1)
            with trio.fail_at(deadline):
                await trio.sleep(1)

    assert "ms late" in only_failure(main, max_stall=max_stall).explanation


def test_a_chain_of_timers_before_a_fixed_deadline_is_not_called_exhaustive():
    async def main():
        done = trio.Event()
        pt.set_timeout(pt.set_timeout, 1, pt.set_timeout, 1, done.set, 1)
        await done.wait()
        with trio.move_on_at(4.005):
            await trio.sleep(1)

    assert "only the loop's timers wake" in str(explore(main))


def test_late_wake_ups_add_up_between_two_timers():
    async def main(rec):
        pt.set_timeout(rec, 3.007, "old")
        for _ in range(4):
            await trio.sleep(0.5)
        pt.set_timeout(rec, 1, "new")

    assert set(explore(main).orders) == {("new", "old"), ("old", "new")}


def test_a_chain_of_timers_before_a_sleep_that_races_a_timer_is_not_called_exhaustive():
    async def main():
        done = trio.Event()
        pt.set_timeout(int, 4.005)
        pt.set_timeout(pt.set_timeout, 1, pt.set_timeout, 1, done.set, 1)
        await done.wait()
        await trio.sleep(1)

    assert "only the loop's timers wake" in str(explore(main))


@pytest.mark.parametrize("set_at", [3, 3.003])
def test_a_timeout_that_wakes_no_task_counts_as_a_deadline(set_at):
    async def main(rec):
        async def set_later():
            await trio.sleep(set_at)
            event.set()

        event = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(set_later)
            await trio.sleep(1)
            await trio.sleep(1)
            with trio.move_on_after(1) as timeout, trio.CancelScope(shield=True):
                await event.wait()
                rec(timeout.cancel_called)

    assert set(explore(main).orders) == {(True,), (False,)}


def test_a_block_is_cancelled_at_a_checkpoint_that_does_not_yield():
    async def main():
        with cancel_anywhere() as block:
            await trio.lowlevel.checkpoint_if_cancelled()
        assert not block.cancelled_caught

    assert only_failure(main).explanation.startswith("cancelled")


def test_a_block_is_cancelled_in_the_gap_after_a_deadline_that_woke_no_task():
    async def main(rec):
        with trio.move_on_after(1), trio.CancelScope(shield=True):
            with cancel_anywhere():
                await trio.sleep(9)
            rec(8 < trio.current_time() < 9)

    assert (True,) in explore(main).orders


def test_a_failure_in_a_run_without_the_loop_is_kept_even_if_it_does_not_repeat():
    calls = []

    def main():
        calls.append(choose(range(3)))
        assert len(calls) != 2

    with pytest.warns(UncontrolledWarning):
        found = explore(main)
    assert (len(found.failures), found.exhaustive) == (1, False)


def test_a_clock_that_is_given_a_rate_costs_exhaustive():
    def main():
        trio.lowlevel.current_clock().rate = 1

    assert "could not control the real clock" in str(explore(main))


async def repeats_with_a_fixed_timeout():
    for count in range(1, 100):
        with trio.move_on_at(trio.current_time() + 2):
            await trio.sleep(1)
        assert trio.current_time() == count


async def sleeps_and_reads_the_time():
    for count in range(1, 1000):
        await trio.sleep(1 / 64)
        assert trio.current_time() == count / 64


async def polls_with_a_timeout():
    for _ in range(300):
        with trio.move_on_after(1 / 8):
            await checkpoint()
            await trio.sleep_forever()
    assert trio.current_time() == 300 / 8


async def ticks_without_drift():
    for count in range(1, 300):
        await trio.sleep_until(count / 8)
        assert trio.current_time() == count / 8


@pytest.mark.parametrize(
    "main",
    [
        sleeps_and_reads_the_time,
        polls_with_a_timeout,
        ticks_without_drift,
        repeats_with_a_fixed_timeout,
    ],
)
def test_with_no_two_close_deadlines_one_run_is_exhaustive(main):
    found = explore(main)
    assert (found.runs, found.exhaustive, found.failures) == (1, True, [])


def test_earlier_sleeps_add_no_runs_to_a_tie_between_two_later_ones():
    async def main():
        for _ in range(20):
            await trio.sleep(1)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(trio.sleep, 1)
            nursery.start_soon(trio.sleep, 1)
        assert trio.current_time() == 21

    found = explore(main)
    assert (found.runs, found.exhaustive, found.failures) == (4, True, [])


def test_a_complete_search_states_its_bounds():
    text = str(explore(lambda: None))
    assert "every order was tried within max_lag=0 and max_stall=0.002 (2 ms)" in text
    assert "slow I/O too, pass max_lag=8" in text
    text = str(explore(lambda: None, max_lag=3, max_stall=0))
    assert "within max_lag=3 and max_stall=0 (0 ms)." in text
    assert "slow I/O" not in text


def test_a_plain_deadlock_is_not_blamed_on_threads():
    found = explore(lambda: trio.Event().wait())
    assert (len(found.failures), found.exhaustive) == (1, True)
    assert "thread" not in str(found)


def test_a_parameter_with_a_default_is_told_that_it_got_the_recorder():
    def main(retries=3):
        range(retries)

    assert "given the Recorder as `retries`" in only_failure(main).error.__notes__[0]


def test_the_end_of_a_very_long_run_is_varied(monkeypatch):
    monkeypatch.setattr("phasetrio.testing._search.chooser._MOST_PICKS", 200)
    monkeypatch.setattr("phasetrio.testing._search.chooser._MOST_CHOICES", 400)
    monkeypatch.setattr(sampling, "_MOST_VARIED", 300)

    async def main(rec):
        async def work(number):
            for _ in range(20):
                await checkpoint()
            if not rec.labels:
                rec(number)

        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(work, number)

    found = explore(main, max_runs=20)
    assert len(found.orders) > 3
    for order, schedule in found.orders.items():
        assert tuple(replay(main, schedule).labels) == order


async def uses_a_timer(rec):
    pt.set_timeout(rec, 1, "used")


async def asks_for_the_phase(rec):
    rec("used" if pt.current_phase() is pt.Phase.MAIN else "no loop")


async def opens_a_nursery(rec):
    loop = pt.current_loop
    async with pt.open_nursery():
        rec("used" if loop().iteration == 0 else "another loop")


async def advances(rec):
    await advance(1)
    rec("used")


@pytest.mark.parametrize("use", [uses_a_timer, asks_for_the_phase, opens_a_nursery, advances])
def test_a_loop_that_only_a_later_run_needs_is_there(use):
    async def main(rec):
        if choose([False, True]):
            await use(rec)

    found = explore(main)
    assert (set(found.orders), found.failures, found.exhaustive) == ({(), ("used",)}, [], True)


@pytest.mark.parametrize("max_lag", [0, 40])
@pytest.mark.parametrize("name", [name for name in PROGRAMS if name.startswith(("tasks", "off"))])
def test_runs_without_the_loop_meet_the_same_choices(name, max_lag):
    runner, limits = ProgramRunner(PROGRAMS[name], {}), Limits(max_stall=0.002, max_lag=max_lag)
    for run in Search(runner.execute, limits, 12, seed=0):
        with_loop = runner.execute(Chooser(limits, run.plan))
        without = runner.execute_for_search(Chooser(limits, run.plan))
        assert (without.picks, without.result) == (with_loop.picks, with_loop.result)


@pytest.mark.parametrize(
    ("name", "value"), [("_IO_WAITS", ()), ("is_delivering_cancellation", lambda: False)]
)
def test_stacks_of_another_shape_cost_exhaustive(monkeypatch, request, name, value):
    monkeypatch.setattr(stacks, name, value)
    probe.find_mismatch.cache_clear()
    request.addfinalizer(probe.find_mismatch.cache_clear)
    assert "could not control this version of trio" in str(explore(lambda: None))


def test_a_thread_job_that_is_not_recognised_costs_exhaustive(monkeypatch):
    monkeypatch.setattr(stacks, "_IN_THREAD", [])
    assert "a thread" in str(explore(lambda: pt.run_in_thread(int)))
