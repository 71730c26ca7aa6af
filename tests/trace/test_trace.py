import contextvars
import gc
import io
import json
import math
import socket
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import trio
from oracle.replay import load_corpus, replay

import phasetrio as pt
from phasetrio import Phase
from phasetrio._core import WorkKind
from phasetrio.trace import Event, record
from phasetrio.trace._recording import Recording, ThreadState
from phasetrio.trace._records import QUEUES


def work(*_):
    pass


def other(*_):
    pass


def traced(main, limit=100_000, **options):
    with record(limit) as trace:
        pt.run(main, **options)
    return trace


def summary(trace):
    return [(event.kind, event.name) for event in trace.events]


def chain(length):
    if length:
        pt.set_immediate(chain, length - 1)


def test_every_kind_has_its_phase_iteration_and_cause(clock, shuffled):
    def main():
        pt.set_immediate(work)
        watcher = pt.watch_writable(left, lambda: watcher.close(), on_close=work)
        prepare = pt.on_prepare(lambda: prepare.cancel())
        idle = pt.on_idle(lambda: idle.cancel())
        pt.set_pending(work)
        pt.set_timeout(work)
        pt.Promise.resolve().then(work)
        pt.queue_microtask(work)
        pt.next_tick(work)

    left, right = socket.socketpair()
    with left, right:
        trace = traced(main, clock=clock)
    ran = [event for event in trace.events if not event.cleared]
    assert [(e.kind, e.phase.value, e.iteration, e.cause and e.cause.kind) for e in ran] == [
        ("main", "main", 0, None),
        ("tick", "main", 0, "main"),
        ("then", "main", 0, "main"),
        ("microtask", "main", 0, "main"),
        ("timeout", "timers", 1, "main"),
        ("pending", "pending", 1, "main"),
        ("idle", "idle", 1, "main"),
        ("prepare", "prepare", 1, "main"),
        ("watcher", "poll", 1, "main"),
        ("immediate", "check", 1, "main"),
        ("close", "close", 1, "watcher"),
    ]
    cleared = [(e.kind, e.cause.kind, e.cleared_by.kind) for e in trace.events if e.cleared]
    assert cleared == [(kind, "main", kind) for kind in ("idle", "prepare", "watcher")]
    assert [event.index for event in trace.events] == list(range(len(trace.events)))


def test_an_event_has_its_line_and_its_times():
    def main():
        pt.set_immediate(time.sleep, 0.01)

    script, event = traced(main).events
    assert (event.filename, event.lineno) == (__file__, main.__code__.co_firstlineno + 1)
    assert event.start >= script.start + script.duration
    assert event.duration >= 0.01
    assert repr(event) == "<Event #1 immediate sleep in check, iteration 1>"


def test_timers_show_how_late_they_were(clock):
    def main():
        pt.set_timeout(work, 0.01)
        pt.set_timeout(other, 1)
        clock.jump(0.25)

    trace = traced(main, clock=clock)
    assert [(e.delay, e.late) for e in trace.events] == [(None, None), (0.01, 0.24), (1, 0)]
    assert "240 ms late" in trace.format()


def test_cleared_timers_show_with_what_cleared_them(clock):
    def main():
        pt.set_immediate(pt.clear_timeout, pt.set_timeout(work, math.inf))

    trace = traced(main, clock=clock)
    script, immediate, timer = trace.events
    assert timer.cleared
    assert (timer.name, timer.cause, timer.cleared_by) == ("work", script, immediate)
    assert trace.format().endswith("cleared by #1")


async def test_a_deadline_clears_timers(clock):
    with record() as trace, trio.move_on_after(1):
        async with pt.open_loop():
            pt.set_timeout(work, 5)
    assert [(e.name, e.cleared, e.cleared_by) for e in trace.events[1:]] == [("work", True, None)]


def test_an_interval_keeps_its_cause_and_a_refresh_changes_it(clock):
    def main():
        pt.set_timeout(pt.set_interval(work, 1).cancel, 2.5)
        pt.set_timeout(pt.set_timeout(other, 4).refresh, 3)

    events = traced(main, clock=clock).events
    assert [(e.time, e.cause.index) for e in events if e.name == "work"] == [
        (1, 0),
        (2, 0),
        (2.5, 0),
    ]
    assert (events[-1].time, events[-1].cause.name) == (7, "Timeout.refresh")


def test_the_turns_of_tasks_and_async_functions(clock, shuffled):
    @pt.async_function
    async def ported():
        await pt.Promise.resolve()

    async def task():
        await ported()

    trace = traced(lambda: pt.spawn(task), clock=clock)
    assert summary(trace) == [
        ("main", "script"),
        ("task", "task"),
        ("await", "ported"),
        ("await", "task"),
    ]
    assert [event.cause for event in trace.events[1:]] == trace.events[:-1]
    assert "scheduled it" in trace.why(task, ported)


async def test_recordings_nest_inside_a_running_loop(clock):
    async with pt.open_loop():
        pt.set_timeout(other, 1)
        with record() as outer:
            await trio.sleep(2)
            with record() as inner:
                pt.set_immediate(work)
                await trio.sleep(1)
            pt.next_tick(work)
            await trio.sleep(1)
        pt.set_immediate(other)
    assert summary(outer) == [("timeout", "other"), ("immediate", "work"), ("tick", "work")]
    assert summary(inner) == [("immediate", "work")]


async def test_a_recording_leaves_the_loop_on_its_fast_path():
    async with pt.open_loop():
        with record():
            assert pt.set_immediate(work).origin is not None
        assert pt.set_immediate(work).origin is None


def test_a_recording_that_ends_inside_a_callback(clock):
    def main():
        block, context = record(), contextvars.copy_context()
        trace = context.run(block.__enter__)
        pt.set_immediate(context.run, block.__exit__, None, None, None)
        pt.set_immediate(work)
        return trace

    trace = pt.run(main, clock=clock)
    assert summary(trace) == [("immediate", "Context.run")]
    assert trace.events[0].duration > 0


def test_a_copied_context_records_nothing_afterwards():
    with record() as trace:
        context = contextvars.copy_context()
    assert context.run(pt.run, lambda: pt.set_immediate(work).origin) is None
    assert trace.events == []
    assert trace.format() == "No events were recorded."


def test_loops_on_several_threads():
    with record() as trace:
        runs = [(contextvars.copy_context().run, (pt.run, chain, 200)) for _ in range(3)]
        threads = [threading.Thread(target=run, args=args) for run, args in runs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert [event.index for event in trace.events] == list(range(603))
    assert all(e.cause.loop == e.loop for e in trace.events if e.kind != "main")
    assert trace.format().split()[:2] == ["loop", "iter"]


def test_a_collection_may_strike_while_a_thread_is_first_seen():
    recording = Recording(limit=10)

    def numbers():
        yield 0
        recording.note_collection("start", {})
        recording.note_collection("stop", {})
        yield 1

    recording.here = ThreadState(numbers())
    with ThreadPoolExecutor() as pool:
        assert pool.submit(lambda: recording.here.thread).result() == 1


def test_past_the_limit_the_oldest_are_dropped_and_freed(tmp_path):
    def live_events():
        gc.collect()
        return sum(type(each) is Event for each in gc.get_objects())

    before = live_events()
    trace = traced(lambda: chain(1000), limit=10)
    assert live_events() - before <= 11
    assert (trace.dropped, trace.events[0].index, len(trace.events)) == (991, 991, 10)
    notice = "The 991 oldest events were dropped, to keep to the limit of 10."
    assert trace.format().startswith(notice)
    trace.write_chrome(tmp_path / "t.json")
    assert notice in (tmp_path / "t.json").read_text()


def test_a_trace_keeps_no_callback_argument_or_loop_alive(clock):
    class Callback:
        def __call__(self, *_):
            pass

    def main():
        for schedule in (pt.next_tick, pt.set_immediate, pt.set_timeout, pt.Promise.resolve().then):
            refs.append(weakref.ref(callback := Callback()))
            schedule(callback)
        refs.append(weakref.ref(pt.current_loop()))

    refs = []
    trace = traced(main, clock=clock)
    gc.collect()
    assert len(trace.events) == 5
    assert [ref() for ref in refs] == [None] * 5


async def test_a_cut_chain_shows_as_cleared():
    def again():
        pt.next_tick(again)

    with record(5) as trace, trio.CancelScope() as cancel_scope:
        async with pt.open_loop():
            again()
            cancel_scope.cancel()
    assert [event.cleared for event in trace.events] == [False] * 4 + [True]


def test_a_callback_that_raises_is_recorded():
    with record() as trace, pytest.raises(ExceptionGroup):
        pt.run(lambda: pt.set_immediate(int, "x"))
    assert summary(trace)[-1] == ("immediate", "int")


def test_a_callback_with_an_odd_getattr_runs():
    class Settings(dict):
        __getattr__ = dict.__getitem__

        def __call__(self):
            self["ran"] = True

    settings = Settings()
    assert traced(lambda: pt.set_immediate(settings)).events[1].name == "Settings"
    assert settings.ran


@pytest.mark.parametrize(("limit", "error"), [(0, ValueError), (1.5, TypeError), (None, TypeError)])
def test_a_bad_limit_is_refused_at_the_call(limit, error):
    with pytest.raises(error, match="limit must be"):
        record(limit)


def test_streams_are_left_as_they_were_whichever_recording_ends_first(monkeypatch):
    monkeypatch.setattr(sys, "stdout", stream := io.StringIO())
    monkeypatch.setattr(sys, "stderr", None)
    blocks = [(contextvars.Context(), record()) for _ in range(2)]
    for context, block in blocks:
        context.run(block.__enter__)
    for context, block in blocks:
        print("seen")
        context.run(block.__exit__, None, None, None)
    assert sys.stdout is stream
    assert (stream.getvalue(), vars(stream)) == ("seen\nseen\n", {})


def test_the_table_has_one_plain_line_for_each_event(clock):
    async def task():
        pass

    def main():
        pt.set_immediate(lambda: pt.spawn(task, name="two\nlines \x1b[31m{0}"))

    heading, *rows = traced(main, clock=clock).format().split("\n")
    assert heading.split()[:3] == ["iter", "phase", "#"]
    assert [row.split()[:3] for row in rows[:2]] == [["0", "main", "0"], ["1", "check", "1"]]
    assert rows[2].split()[3:7] == ["task", r"two\nlines", r"\x1b[31m{0}", "#1"]
    assert f"test_trace.py:{main.__code__.co_firstlineno + 1}" in rows[2]


def test_chrome_has_a_track_per_phase_and_arrows_inside_slices(clock, tmp_path):
    def main():
        chain(3)
        pt.set_timeout(pt.set_interval(pt.next_tick, 1, work).cancel, 2.5)

    trace = traced(main, clock=clock)
    trace.write_chrome(tmp_path / "t.json")
    document = json.loads((tmp_path / "t.json").read_text())
    assert document["otherData"] == {"format": "phasetrio-trace", "version": 1, "dropped": 0}
    entries = document["traceEvents"]
    assert all({"ph", "name", "ts", "pid", "tid"} <= entry.keys() for entry in entries)
    tracks = {
        each["tid"]: each["args"]["name"] for each in entries if each["name"] == "thread_name"
    }
    assert list(tracks.values()) == [phase.value for phase in Phase]

    ran = [event for event in trace.events if not event.cleared]
    slices = [entry for entry in entries if entry["ph"] == "X"]
    assert [(s["name"], tracks[s["tid"]]) for s in slices] == [(e.name, e.phase.value) for e in ran]
    assert [entry["name"] for entry in entries if entry["ph"] == "i"] == ["cleared next_tick"]

    def enclosing(end):
        on_track = (s for s in slices if s["tid"] == end["tid"])
        [around] = (s for s in on_track if s["ts"] <= end["ts"] <= s["ts"] + s["dur"])
        return around["args"]["index"]

    tails = {entry["id"]: enclosing(entry) for entry in entries if entry["ph"] == "s"}
    arrows = [(tails[e["id"]], enclosing(e)) for e in entries if e.get("bp") == "e"]
    assert arrows == [(event.cause.index, event.index) for event in ran[1:]]


@pytest.mark.parametrize("part", range(4))
def test_the_oracle_corpus_passes_with_recording_on(part):
    for case in load_corpus()[part::4]:
        with record() as trace:
            assert replay(case["program"]) == case["trace"], case["name"]
        assert trace.events[0].kind == "main"
        for before, event in zip(trace.events, trace.events[1:], strict=False):
            assert f"#{event.index if event.cleared else before.index} " in trace.why(before, event)


def test_every_kind_of_work_has_a_queue_and_is_documented():
    kinds = {*WorkKind, "step"} - {WorkKind.RESOURCE}  # A resource is never run.
    manual = (Path(__file__).parents[2] / "docs/reference/tracing.md").read_text(encoding="utf-8")
    assert set(QUEUES) == kinds
    assert [kind for kind in kinds if f'``"{kind}"``' not in Event.__doc__] == []
    assert [kind for kind in kinds if f"`{kind}`" not in manual] == []
