"""Traces of trio's tasks, and of errors."""

import contextvars
import gc
import json
import random
import threading
import time
import weakref
from functools import partial
from pathlib import Path

import pytest
import trio
import trio.lowlevel
import trio.testing
from random_programs import Run, random_program

import phasetrio as pt
from phasetrio import events, net, timers
from phasetrio.trace import record


def traced(main, run=lambda *args, **options: trio.run(*args, **options), **options):
    with record(tasks=True, **options) as trace:
        run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    return trace


def named(trace, name):
    return [event for event in trace.events if event.name == name]


def source(origin):
    return Path(origin.filename).read_text().splitlines()[origin.lineno - 1].strip()


def work(*_):
    pass


@pytest.mark.parametrize("_", range(8))
def test_a_plain_trio_program(_):
    async def waiter(event):
        await event.wait()

    async def main():
        event = trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(waiter, event, name="waiter")
            await trio.sleep(1)
            event.set()

    trace = traced(main)
    opening, waiting, setting, woken, closing = trace.events
    assert {(event.kind, event.loop) for event in trace.events} == {("step", 0)}
    assert [event.task for event in trace.events] == [1, 2, 1, 2, 1]
    assert (opening.name, waiting.name) == (f"{__name__}.{main.__qualname__}", "waiter")
    assert [event.cause for event in trace.events] == [None, opening, None, setting, woken]
    assert source(opening.origin) == "await trio.sleep(1)"
    assert source(waiting.waits_at) == "await event.wait()"
    assert (woken.origin, closing.origin) == (None, None)
    assert (setting.time, setting.late, woken.late) == (1, 0, None)
    assert repr(waiting) == "<Event #1 step waiter>"
    heading, *rows = trace.format().splitlines()
    assert heading.split()[:2] == ["task", "#"]
    assert f"waits at {Path(__file__).name}:{waiting.lineno}" in rows[1]
    assert trace.why(main, "waiter").endswith("because #0 started it.")


def test_tasks_are_left_out_by_default_and_trio_is_left_as_it_was():
    run, callbacks = trio.run, list(gc.callbacks)
    with record() as plain, record(tasks=True) as outer:
        with record(tasks=True) as inner:
            trio.run(trio.sleep, 0)
        kept = trio.run
        trio.run(trio.sleep, 0)
    kept(trio.sleep, 0)
    assert (trio.run, gc.callbacks) == (run, callbacks)
    assert [len(trace.events) for trace in (plain, outer, inner)] == [0, 4, 2]


def test_another_threads_run_is_not_ours():
    with record(tasks=True) as trace:
        thread = threading.Thread(target=contextvars.Context().run, args=[trio.run, trio.sleep, 0])
        thread.start()
        thread.join()
    assert trace.events == []


def test_a_run_that_outlives_the_recording_is_let_go():
    started, stopped = threading.Event(), threading.Event()

    async def main():
        started.set()
        await trio.to_thread.run_sync(stopped.wait)
        await trio.lowlevel.checkpoint()

    with record(tasks=True) as trace:
        thread = threading.Thread(target=contextvars.copy_context().run, args=[trio.run, main])
        thread.start()
        started.wait()
    count = len(trace.events)
    stopped.set()
    thread.join()
    assert len(trace.events) == count


async def test_a_recording_inside_a_run_has_its_first_and_last_step(autojump_clock):
    async def older():
        await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(older, name="older")
        await trio.testing.wait_all_tasks_blocked()
        with record(tasks=True) as trace:
            await trio.sleep(2)
        await trio.sleep(1)
    first, other, last = trace.events
    assert (source(first.origin), other.name) == ("await trio.sleep(2)", "older")
    assert first.task == last.task != other.task


async def test_a_recording_covers_a_shared_loop_that_is_already_running(autojump_clock):
    async with pt.open_nursery():
        pt.set_timeout(work, 1)
        with record(tasks=True) as trace:
            await trio.sleep(2)
    assert [event.kind for event in trace.events] == ["step", "timeout", "step"]


def test_the_librarys_tasks_are_left_out_and_a_turn_is_not_counted_twice():
    async def job():
        await trio.sleep(1)
        await pt.Promise.resolve()
        await trio.sleep(1)

    def main():
        pt.set_timeout(work, 5)
        pt.spawn(job, name="job")

    trace = traced(main, pt.run)
    assert [(event.kind, event.name) for event in trace.events] == [
        ("main", "script"),
        ("task", "job"),
        ("step", "job"),
        ("await", "job"),
        ("step", "job"),
        ("timeout", "work"),
    ]
    assert len({event.task for event in trace.events[1:5]}) == 1
    assert source(trace.events[3].waits_at) == "await trio.sleep(1)"


@pytest.mark.parametrize("_", range(8))
def test_a_step_causes_what_it_schedules_and_is_not_charged_for_the_drain(_):
    async def main():
        await trio.sleep(1)
        pt.next_tick(time.sleep, 0.002)
        pt.set_timeout(work, 5).cancel()
        print("from the step")
        await trio.lowlevel.checkpoint()

    trace = traced(main, pt.run)
    _, step, cleared, tick, following = trace.events
    assert (step.kind, following.kind) == ("step", "step")
    assert tick.cause is cleared.cleared_by is following.cause is step
    assert step.start + step.duration <= tick.start
    assert tick.start + tick.duration <= following.start
    assert {write[:2] for write in trace._output.writes} == {(step.index, True)}


def test_recording_tasks_changes_no_order(monkeypatch):
    for seed in range(15):
        orders = []
        for tasks in False, True:
            monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
            monkeypatch.setattr(trio._core._run, "_r", random.Random(seed))
            orders.append(
                Run(random_program(seed, tasks=True), random.Random(1), tasks=tasks).order
            )
        assert orders[0] == orders[1]


def test_a_task_spawned_on_the_shared_loop_knows_where_it_waits():
    async def child():
        await trio.lowlevel.checkpoint()

    async def main():
        async with pt.open_nursery():
            pt.spawn(child)

    with record(tasks=True) as trace:
        trio.run(main)
    (first,) = (event for event in trace.events if event.kind == "task")
    assert source(first.waits_at) == "await trio.lowlevel.checkpoint()"


def test_finished_tasks_are_freed_while_recording():
    async def child():
        refs.append(weakref.ref(trio.lowlevel.current_task()))

    async def main():
        for _ in range(50):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(child)
        gc.collect()
        assert sum(ref() is not None for ref in refs) <= 1

    refs = []
    traced(main)


def test_chrome_has_a_track_for_each_task(tmp_path):
    async def main():
        pt.set_immediate(work)
        async with trio.open_nursery() as nursery:
            for _ in range(2):
                nursery.start_soon(trio.sleep, 1, name="twin")

    traced(main, pt.run).write_chrome(tmp_path / "t.json")
    document = json.loads((tmp_path / "t.json").read_text())
    entries = document["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in entries if e["name"] == "thread_name"}
    twins = [(e["pid"], e["tid"]) for e in entries if e["ph"] == "X" and e["name"] == "twin"]
    assert document["otherData"]["version"] == 2
    assert (len(twins), len(set(twins)), {names[track] for track in twins}) == (4, 2, {"twin"})
    assert all((e["pid"], e["tid"]) in names for e in entries)


# Errors


def fail(*_):
    raise ValueError("no\nway")


async def fail_later():
    await trio.sleep(1)
    fail()


@pytest.mark.parametrize("tasks", [False, True])
def test_an_event_has_its_error_whether_or_not_it_is_handled(tasks, clock):
    async def at_once():
        fail()

    def main():
        pt.next_tick(fail)
        pt.Promise.resolve().then(fail).catch(work)
        pt.spawn(at_once).catch(work)
        pt.spawn(fail_later).catch(work)
        pt.set_timeout(fail)

    with record(tasks=tasks) as trace:
        pt.run(main, on_error=work, clock=clock)
    failed = [event for event in trace.events if event.error]
    assert [e.kind for e in failed] == ["tick", "then", "task", "timeout", *["step"] * tasks]
    assert all(isinstance(event.error, ValueError) for event in failed)
    assert trace.format().count(r"raised ValueError: no\nway") == len(failed)


def test_a_task_that_fails_has_the_error_and_those_it_cancels_have_none():
    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(fail_later, name="culprit")
            nursery.start_soon(trio.sleep_forever, name="victim")
            nursery.start_soon(survive, name="survivor")

    async def survive():
        with trio.CancelScope(shield=True):
            await trio.sleep(2)

    with record(tasks=True) as trace, pytest.raises(ExceptionGroup) as caught:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    culprit, last = (event for event in trace.events if event.error)
    assert (culprit.name, culprit.error) == ("culprit", caught.value.exceptions[0])
    assert (last, last.error) == (trace.events[-1], caught.value)
    assert named(trace, "victim")[-1].cause is culprit
    assert "wrapper" not in [entry.name for entry in caught.traceback]


def test_a_main_script_that_raises_has_the_error():
    with record() as trace, pytest.raises(ExceptionGroup):
        pt.run(fail)
    assert isinstance(trace.events[0].error, ValueError)


def test_unhandled_rejections_are_marked(clock):
    def main():
        pt.Promise.resolve().then(fail)
        pt.set_immediate(pt.Promise.reject, KeyError(1))

    with record() as trace:
        pt.run(main, on_unhandled_rejection=work, clock=clock)
    *_, handler, immediate = trace.format().splitlines()
    assert handler.endswith(r"rejected, unhandled, with ValueError: no\nway")
    assert immediate.endswith("followed by an unhandled rejection: KeyError: 1")


def test_an_error_that_cannot_be_printed(tmp_path):
    class Mute(Exception):
        def __str__(self):
            raise RuntimeError

    def raise_(error):
        raise error

    def main():
        pt.next_tick(raise_, Mute())
        pt.next_tick(raise_, ExceptionGroup("", [OSError("x" * 10_000), KeyError()]))

    with record() as trace:
        pt.run(main, on_error=work)
    trace.write_html(tmp_path / "t.html")
    assert "Mute: (its str() failed)" in trace.format()
    assert trace.format().endswith("x..., and 1 more in a group")


# The user's names


def test_a_sockets_event_is_named_after_its_listener():
    def on_connection(socket):
        socket.once("data", on_data)
        socket.end(b"bye", on_sent)

    def on_data(_): ...
    def on_sent(): ...
    def on_close(_): ...

    async def main():
        server = net.create_server(on_connection).listen(0)
        await events.once(server, "listening")
        client = net.connect(server.address()[1]).on("close", on_close).resume()
        client.end(b"hi")
        await events.once(client, "close")
        server.close()

    with record() as trace:
        pt.run(main)
    kinds = {event.name: event.kind for event in trace.events}
    assert [kinds[name] for name in ("on_connection", "on_data", "on_close")] == [
        "io",
        "io",
        "close",
    ]
    assert "on_sent" in kinds
    assert not [name for name in kinds if "._" in name or name.startswith(("_", "Dispatcher"))]
    assert "'data' of <Socket" in trace.format()
    assert "because" in trace.why(on_connection, on_data)


def test_a_debounced_function_has_its_own_name(clock):
    with record() as trace:
        pt.run(lambda: timers.debounce(work, 1)(), clock=clock)
    assert [event.kind for event in named(trace, "work")] == ["timeout"]


def test_a_pause_for_garbage_collection_is_shown_as_that(tmp_path):
    async def main():
        pt.set_immediate(gc.collect)
        await trio.sleep(1)
        gc.collect()

    ballast = [[] for _ in range(300_000)]
    trace = traced(main, pt.run)
    del ballast
    for event in trace.events[1:]:
        assert 0.001 < event.gc_time <= event.duration
    assert trace.format().endswith("ms of garbage collection")
    trace.write_chrome(tmp_path / "t.json")
    assert "gc_ms" in (tmp_path / "t.json").read_text()


def test_a_connections_steps_are_named_after_its_handler():
    async def greet(word, stream):
        await stream.send_all(word)

    async def main():
        async with trio.open_nursery() as nursery:
            serve = partial(trio.serve_tcp, partial(greet, b"hi"), 0, host="127.0.0.1")
            [listener] = await nursery.start(serve)
            async with await trio.testing.open_stream_to_socket_listener(listener) as stream:
                while await stream.receive_some():
                    pass
            nursery.cancel_scope.cancel()

    with record(tasks=True) as trace:
        trio.run(main)
    assert len(named(trace, f"{__name__}.{greet.__qualname__}")) >= 2
    assert "_run_handler" not in trace.format()


def test_the_table_has_virtual_time_for_a_run_that_was_on_it():
    heading, _, woken = traced(partial(trio.sleep, 3600)).format().splitlines()
    assert "virtual s  took ms" in heading
    assert "at ms" not in heading
    assert woken.split()[2] == "3600.000"

    with record(tasks=True) as both:
        trio.run(trio.sleep, 0)
        trio.run(trio.sleep, 0.0005, clock=trio.testing.MockClock(autojump_threshold=0))
    assert "at ms  virtual s" in both.format()
    assert both.format().splitlines()[-1].split()[3] == "0.000500"


def test_an_arrow_starts_where_its_cause_does(tmp_path):
    def swap(timer):
        timer.cancel()
        pt.set_timeout(int, 1)

    trace = traced(lambda: pt.set_immediate(swap, pt.set_timeout(str, 5)), pt.run)
    trace.write_chrome(tmp_path / "trace.json")
    entries = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    [callback], [timer] = ([e for e in entries if e["name"] == name] for name in ("swap", "int"))
    [arrow] = (e for e in entries if e["ph"] == "s" and e["id"] == timer["args"]["index"])
    assert (arrow["ts"], arrow["tid"]) == (callback["ts"], callback["tid"])
