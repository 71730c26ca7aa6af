"""Random numbers and real clocks: what the explorer controls, and what it only notices."""

import asyncio
import logging
import os
import pickle
import random
import re
import secrets
import sys
import time
import types
import uuid
from time import monotonic

import freezegun
import httpx
import pytest
import trio

import phasetrio as pt
from phasetrio import testing
from phasetrio.testing import StuckError, choose, explore, replay

SHARED_GENERATOR = random.Random()


async def wakes_in_reverse():
    woke = []

    async def sleep(number):
        await trio.sleep(random.uniform(0, 1))
        woke.append(number)

    async with trio.open_nursery() as nursery:
        for number in range(4):
            nursery.start_soon(sleep, number)
    assert woke != [3, 2, 1, 0]


def test_the_seed_is_a_choice_that_replays():
    state = random.getstate()
    found = explore(wakes_in_reverse, max_runs=200)
    [failure] = found.failures
    assert (found.exhaustive, found.reproducible) == (False, True)
    assert failure.schedule.startswith("pt3:seed1=")
    assert len(failure.schedule) < 40
    with pytest.raises(AssertionError):
        replay(wakes_in_reverse, failure.schedule)
    assert random.getstate() == state


def test_each_order_of_a_program_that_draws_replays():
    def main(rec):
        if choose([False, True]):
            rec(random.randrange(4))

    found = explore(main, max_runs=80)
    assert set(found.orders) == {(), (0,), (1,), (2,), (3,)}
    assert found.orders[()] == "pt1"
    for order, schedule in found.orders.items():
        assert tuple(replay(main, schedule).labels) == order


def test_a_programs_own_seed_wins():
    def main(rec):
        random.seed(7)
        rec(random.random())

    found = explore(main)
    assert (found.orders, found.exhaustive) == ({(random.Random(7).random(),): "pt1"}, True)


def test_a_draw_counts_even_if_the_state_is_put_back():
    def main():
        state = random.getstate()
        random.random()
        random.setstate(state)

    assert "draws from `random`" in str(explore(main, max_runs=3))


def test_an_older_schedule_is_not_seeded():
    drawn = []
    expected = random.Random()
    expected.setstate(random.getstate())
    replay(lambda: drawn.append(random.random()), "pt1")
    assert drawn == [expected.random()]


@pytest.mark.parametrize(
    ("read", "name"),
    [
        (lambda: time.time(), "time.time at"),
        (lambda: time.perf_counter_ns(), "time.perf_counter_ns at"),
        (lambda: monotonic(), "time.monotonic at"),
        (lambda: os.urandom(1), "os.urandom at"),
        (lambda: uuid.uuid4(), "os.urandom (through uuid4) at"),
        (lambda: secrets.token_hex(), "os.urandom (through token_hex) at"),
        (lambda: random.Random(), "an unseeded Random() at"),
        (lambda: SHARED_GENERATOR.random(), "before the run, drawn from at"),
        (lambda: SHARED_GENERATOR.randrange(9), "before the run, drawn from at"),
        (lambda: random.seed(), "random.seed() with no argument at"),
        (lambda: pt.run_in_thread(lambda: time.time()), "time.time at"),
    ],
)
def test_a_source_that_is_not_controlled_is_named_with_its_line(read, name):
    found = explore(read)
    assert not found.exhaustive
    assert f"{name} test_explorer_sources.py:{read.__code__.co_firstlineno}" in str(found)


def test_a_reading_by_a_library_names_that_library():
    def main():
        httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200))).get("http://a")

    assert re.search(r"at _client.py:\d+ in httpx \(try patch_time=True\)", str(explore(main)))


def test_patch_time_is_not_given_as_the_cause_of_a_failure():
    def main():
        time.monotonic()
        assert choose([True, False], label="luck")

    [failure] = explore(main, patch_time=True).failures
    assert "time1=1" in failure.schedule
    assert "luck" in failure.explanation
    assert "virtual clock" not in failure.explanation + failure.details


async def enter_cancel_anywhere():
    with testing.cancel_anywhere():
        pass


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("cancel_anywhere", enter_cancel_anywhere),
        ("any_moment", lambda: testing.any_moment(1)),
        ("open_network", lambda: testing.open_network().__aenter__()),
        ("open_tcp_relay", lambda: testing.open_tcp_relay(1).__aenter__()),
        ("advance", lambda: testing.advance(1)),
    ],
)
def test_a_tool_that_is_used_on_asyncio_says_what_to_do(name, use):
    with pytest.raises(RuntimeError, match=f"{name} works only inside a trio run.*anyio suite"):
        asyncio.run(use())


def test_a_clock_that_is_given_as_a_job_is_noticed():
    assert "time.time at" in str(explore(lambda: pt.run_in_thread(time.time)))


def test_readings_by_logging_and_seeded_generators_do_not_count():
    def main():
        logging.getLogger("program").warning("%s", random.Random(1).random())
        random.Random(x=2)

    assert explore(main).exhaustive


def test_every_function_is_put_back(monkeypatch):
    def functions():
        return [
            time.time,
            time.sleep,
            monotonic,
            os.urandom,
            random.seed,
            dict(vars(random.Random)),
        ]

    before, late = functions(), types.ModuleType("imported_meanwhile")
    monkeypatch.setitem(sys.modules, late.__name__, late)

    def main():
        late.clock = time.time

        class Keeps:
            clock = time.monotonic

        assert Keeps().clock() > 0
        assert pickle.loads(pickle.dumps(time.time)) is time.time

    assert explore(main).failures == []
    assert (functions(), late.clock) == (before, time.time)


@pytest.mark.parametrize("clock", ["monotonic", "time", "perf_counter"])
@pytest.mark.parametrize(("suffix", "second"), [("", 1), ("_ns", 1e9)])
def test_patch_time_puts_each_clock_on_virtual_time(clock, suffix, second):
    async def main(rec):
        read = getattr(time, clock + suffix)
        rec(start := read())
        await trio.sleep(3600)
        time.sleep(60)  # noqa: ASYNC251
        assert trio.current_time() == 3660
        assert (read() - start) / second == pytest.approx(3660.000001, abs=5e-7)

    found = explore(main, patch_time=True)
    assert (found.failures, found.exhaustive) == ([], True)
    [(order, schedule)] = found.orders.items()
    assert tuple(replay(main, schedule).labels) == order


def test_with_patch_time_a_busy_wait_ends():
    def main():
        end = monotonic() + 0.01
        while monotonic() < end:
            pass

    assert explore(main, patch_time=True).exhaustive


def test_patch_time_leaves_other_threads_and_other_schedules_alone():
    async def main(rec):
        rec(await trio.to_thread.run_sync(lambda: monotonic()) - start < 60)

    start = monotonic()
    assert explore(main, max_runs=2, patch_time=True).orders == {(True,): "pt1"}


def test_frozen_clocks_do_not_stop_a_stuck_run_from_being_reported():
    async def main():
        a, b = trio.socket.socketpair()
        with a, b:
            await a.recv(1)

    with freezegun.freeze_time(), pytest.raises(StuckError, match="nothing has happened"):
        replay(main, "pt1", patience=0.1)


def test_a_program_can_freeze_the_clocks_itself():
    def main():
        with freezegun.freeze_time("2001-01-01"):
            assert monotonic() == time.monotonic() == monotonic()
        choose(range(3))

    assert explore(main).failures == []
