"""Ten races of the kinds that real programs have. Each program takes a flag that mends it."""

import socket

import pytest

import phasetrio as pt
from phasetrio.testing import explore, replay


def timeout_against_response(rec, mended, folder):
    """The response is not ignored once the timeout has answered."""

    def answer(how):
        if mended and rec.labels:
            return
        rec(how)
        assert len(rec.labels) == 1, "answered twice"

    timer = pt.set_timeout(answer, 5, "timeout")
    pt.run_in_thread(str).then(lambda _: (timer.cancel(), answer("response")))


def close_against_data(rec, mended, folder):
    """A hang-up and the last data are ready together, and the hang-up may be served first."""
    data, data_peer = socket.socketpair()
    control, control_peer = socket.socketpair()
    data_peer.send(b"last words")
    control_peer.close()

    def on_data():
        rec(data.recv(100))
        data_watcher.close()

    def on_hang_up():
        if mended and data_watcher.active:
            on_data()
        data_watcher.close()
        control_watcher.close()

    def on_close():
        for end in (data, data_peer, control):
            end.close()
        assert rec.labels, "the data was lost"

    data_watcher = pt.watch_readable(data, on_data)
    control_watcher = pt.watch_readable(control, on_hang_up, on_close=on_close)


def debounce_against_shutdown(rec, mended, folder):
    """The grace period is only just longer than the debounce."""

    def shut_down():
        if mended and save.active:
            rec("saved")
        save.cancel()
        assert "saved" in rec.labels, "the edit was never saved"

    pt.set_timeout(shut_down, 0.101)
    save = pt.set_timeout(rec, 0.1, "saved")


def setup_against_first_use(rec, mended, folder):
    """An immediate is trusted to come before a zero timer."""

    def use():
        assert rec.labels == ["ready"], "used before it was ready"

    (pt.next_tick if mended else pt.set_immediate)(rec, "ready")
    pt.set_timeout(use)


async def stale_response_wins(rec, mended, folder):
    """Of two searches, the one that answers last is shown, whichever was asked last."""
    shown = []

    def show(query):
        if not mended or query == "new":
            shown.append(query)

    await pt.Promise.all([pt.run_in_thread(str, query).then(show) for query in ("old", "new")])
    assert shown[-1] == "new", "showed stale results"


async def overlapping_saves(rec, mended, folder):
    """A second write starts before the first has finished."""
    first = pt.fs.write_file(folder / "state", "1")
    if mended:
        await first
    await pt.Promise.all([first, pt.fs.write_file(folder / "state", "2")])
    assert (folder / "state").read_text() == "2", "the older state won"


async def lost_update(rec, mended, folder):
    """Two increments, a second apart, each read and then write."""
    (folder / "count").write_text("0")

    async def increment():
        count = int(await pt.fs.read_file(folder / "count"))
        await pt.fs.write_file(folder / "count", str(count + 1))

    first = pt.spawn(increment)
    await pt.Promise(lambda resolve, _: pt.set_timeout(resolve, 1))
    if mended:
        await first
    await pt.Promise.all([first, increment()])
    assert (folder / "count").read_text() == "2", "an increment was lost"


def heartbeat_against_idle_timeout(rec, mended, folder):
    """Each beat restarts the idle timer and then sets the next, with a millisecond to spare."""

    def beat(left):
        idle.refresh()
        if left:
            pt.set_timeout(beat, 1, left - 1)
        else:
            idle.cancel()

    def drop():
        raise AssertionError("dropped a live peer")

    idle = pt.set_timeout(drop, 2 if mended else 1.001)
    pt.set_timeout(beat, 0.5, 3)


def batch_against_straggler(rec, mended, folder):
    """Two timers of one delay are trusted to share a phase, and so a batch."""
    batch = []

    def add(key):
        if not batch:
            pt.set_immediate(send)
        batch.append(key)

    def send():
        assert batch == ["a", "b"], "sent half a batch"

    if mended:
        pt.set_timeout(lambda: (add("a"), add("b")), 0.01)
    else:
        pt.set_timeout(add, 0.01, "a")
        pt.set_timeout(add, 0.01, "b")


def retries_against_deadline(rec, mended, folder):
    """Three retries of 10 ms are trusted to fit in 35."""

    def attempt(left):
        if left:
            pt.set_timeout(attempt, 0.01, left - 1)
        else:
            deadline.cancel()

    def give_up():
        raise AssertionError("gave up with a retry left")

    deadline = pt.set_timeout(give_up, 0.1 if mended else 0.035)
    attempt(3)


# Each with the fewest departures from the default that make it fail.
RACES = {
    timeout_against_response: 1,
    close_against_data: 1,
    debounce_against_shutdown: 1,
    setup_against_first_use: 1,
    stale_response_wins: 1,
    overlapping_saves: 1,
    lost_update: 1,
    heartbeat_against_idle_timeout: 1,
    batch_against_straggler: 1,
    retries_against_deadline: 3,
}


@pytest.mark.parametrize("race", RACES)
def test_the_race_is_found_shrunk_and_replayed(race, tmp_path, record_property):
    def main(rec):
        return race(rec, False, tmp_path)

    replay(main, "pt1")  # An ordinary test would have passed.
    found = explore(main, max_runs=200)
    [failure] = found.failures
    assert isinstance(failure.error, AssertionError)
    assert failure.schedule.count("=") == RACES[race], failure.explanation
    with pytest.raises(AssertionError) as replayed:
        replay(main, failure.schedule)
    assert replayed.value.args == failure.error.args
    record_property("runs", (failure.found_in_run, found.runs, failure.explanation))


@pytest.mark.parametrize("race", RACES)
def test_the_mended_program_passes(race, tmp_path):
    found = explore(lambda rec: race(rec, True, tmp_path))
    assert found.exhaustive
    assert found.failures == []
