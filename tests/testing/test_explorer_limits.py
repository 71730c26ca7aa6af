"""Runs and searches that take long, or would never end."""

import io
import threading
from types import SimpleNamespace

import attrs
import pytest
import trio

import phasetrio as pt
from phasetrio.testing import StuckError, advance, choose, explore, replay
from phasetrio.testing._runtime import progress
from phasetrio.testing._search import progress_line, shrinking


@pytest.fixture
def impatient(monkeypatch):
    """Judge progress at every chance, and give up at the first look that shows none."""
    monkeypatch.setattr(progress, "_LOOK_EVERY", -1)
    monkeypatch.setattr(progress, "_STUCK_AFTER", 0)


async def spin():
    while True:  # noqa: ASYNC110
        await trio.sleep(1)


async def many_spin():
    async with trio.open_nursery() as nursery:
        for _ in range(50):
            nursery.start_soon(spin)


async def beat():
    pt.set_interval(int, 1)
    await trio.sleep_forever()


@pytest.mark.parametrize("main", [spin, many_spin, beat])
def test_a_run_that_gets_nowhere_is_given_up_early(impatient, main):
    with pytest.raises(StuckError, match=r"(made|ran) (\d,)?\d+ (steps|iterations)"):
        replay(main, "pt1")


async def counts():
    class Tally:
        count = 0

    tally = Tally()
    while tally.count < 5000:
        tally.count += 1
        await trio.lowlevel.checkpoint()


async def nears_a_deadline():
    with trio.move_on_after(5000):
        await spin()


async def nears_a_timer():
    pt.set_timeout(pt.set_interval(int, 1).cancel, 2500)


def counts_out_of_sight(_rec, left=3000):
    if left:
        pt.set_immediate(counts_out_of_sight, None, left - 1)


@pytest.mark.parametrize("main", [counts, counts_out_of_sight, nears_a_deadline, nears_a_timer])
def test_a_run_that_is_only_long_is_not_called_stuck(impatient, main):
    assert replay(main, "pt1").labels == []


def test_a_slow_deadlock_ends_the_search_and_is_shrunk(monkeypatch):
    monkeypatch.setattr(shrinking, "_SLOW", 0.1)

    async def main():
        a, b = trio.socket.socketpair()
        with a, b:
            if sum(choose([0, 1]) for _ in range(20)) > 2:
                await a.recv(1)

    found = explore(main, patience=0.15)
    [failure] = found.failures
    assert "nothing has happened for 0.15 real seconds" in str(failure.error)
    assert failure.schedule.count("=") == 3
    assert found.runs < 100


@pytest.mark.phasetrio(patience=0.5)
async def test_a_stuck_job_uses_up_no_later_patience(nursery):
    done, called = threading.Event(), trio.Event()
    nursery.start_soon(trio.to_thread.run_sync, done.wait)
    await trio.sleep(1)
    threading.Timer(0.01, trio.lowlevel.current_trio_token().run_sync_soon, [called.set]).start()
    await called.wait()
    assert len(nursery.child_tasks) == 1  # The job is still stuck.
    done.set()


def test_jobs_under_advance_are_still_searched_to_the_end():
    async def main(rec):
        for label in "ab":
            pt.run_in_thread(str, label).then(rec)
        await advance(1)

    found = explore(main)
    assert (len(found.orders), found.exhaustive) == (2, True)


@pytest.mark.parametrize("is_terminal", [False, True])
def test_a_long_search_shows_its_progress_on_a_terminal(monkeypatch, is_terminal):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", stream)
    monkeypatch.setattr(progress_line, "_SHOWN_AFTER", 0)
    explore(lambda: choose(range(50)), max_runs=20)
    assert ("run 1 of 20" in stream.getvalue()) == is_terminal
    assert stream.getvalue().endswith("\x1b[K") == is_terminal


def test_a_runaway_that_ignores_cancellation_is_ended():
    async def main():
        with trio.CancelScope(shield=True):
            await spin()

    with pytest.raises(StuckError, match="Runaway"):
        replay(main, "pt1", max_iterations=50)


def test_an_error_while_the_run_is_idle_ends_it(monkeypatch):
    def strike(*_):
        monkeypatch.undo()
        raise TimeoutError

    monkeypatch.setattr("phasetrio.testing._runtime.outside.Outside.deliver_bytes", strike)
    with pytest.raises(TimeoutError):
        replay(spin, "pt1")


def test_a_deadlock_lists_the_timers_that_a_cancellation_dropped():
    def load(resolve):
        resolve("loaded")

    async def main():
        async with pt.open_nursery():
            shared, resolve, _ = pt.Promise.with_resolvers()
            async with pt.open_nursery() as first_request:
                pt.set_timeout(print, 1).cancel()
                pt.set_timeout(load, 1, resolve)
                first_request.cancel_scope.cancel()
            await shared

    with pytest.raises(
        StuckError, match=r"(?s)dropped:.*load, scheduled at .*scope\.bind"
    ) as caught:
        replay(main, "pt1")
    assert "print" not in str(caught.value)


@pytest.mark.parametrize(
    ("backend", "counts", "at_once"),
    [
        ("kqueue", [1, 0], True),
        ("kqueue", [2, 0], False),
        ("kqueue", [1, 1], False),
        ("windows", [1, 0, 0, 0], True),
        ("windows", [1, 1, 0, 0], False),
        ("windows", [1, 0, 1, 0], False),
        ("windows", [1, 0, 0, 1], False),
    ],
)
def test_a_deadlock_is_reported_at_once_on_each_backend(monkeypatch, backend, counts, at_once):
    def current_statistics(real=trio.lowlevel.current_statistics):
        waits = SimpleNamespace(backend=backend, **dict(zip(names.split(), counts, strict=True)))
        return attrs.evolve(real(), io_statistics=waits)

    names = {
        "kqueue": "tasks_waiting monitors",
        "windows": "tasks_waiting_read tasks_waiting_write tasks_waiting_overlapped "
        "completion_key_monitors",
    }[backend]
    monkeypatch.setattr(trio.lowlevel, "current_statistics", current_statistics)
    with pytest.raises(StuckError, match="nothing can wake" if at_once else "nothing has happened"):
        replay(trio.sleep_forever, "pt1", patience=0.05)
