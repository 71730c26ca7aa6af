"""The order of callbacks: the drain, the phases, and plain trio tasks beside them."""

import contextlib

import pytest
import trio
from core_support import Log, nothing, sockets, when_readable

import phasetrio as pt

pytestmark = pytest.mark.usefixtures("both_paths")


def test_main_script_on_the_real_clock():
    def main(log):
        pt.set_timeout(log, 0, 1)
        pt.set_immediate(log, 2)
        pt.next_tick(log, 3)
        pt.Promise.resolve(4).then(log)
        log(5)

    for _ in range(100):
        pt.run(main, log := Log())
        assert log == [5, 3, 4, 1, 2]


def test_timers_of_one_delay_keep_their_order():
    def main(log):
        for label in "abcd":
            pt.set_timeout(log, 0.001, label)

    for _ in range(200):
        pt.run(main, log := Log())
        assert log == list("abcd")


async def test_a_drain_follows_each_timer(clock, shuffled):
    def timer(name):
        log(name)
        pt.queue_microtask(log, f"{name} microtask")
        pt.next_tick(log, f"{name} tick")

    log = Log()
    async with pt.open_loop():
        pt.set_timeout(timer, 0.005, "a")
        pt.set_timeout(timer, 0.005, "b")
    assert log == ["a", "a tick", "a microtask", "b", "b tick", "b microtask"]


@pytest.mark.parametrize(
    ("place", "first"), [("main", "tick"), ("callback", "tick"), ("await", "microtask")]
)
async def test_tick_or_microtask_first(place, first, shuffled):
    def queue_both():
        pt.queue_microtask(log, "microtask")
        pt.next_tick(log, "tick")

    log = Log()
    async with pt.open_loop():
        if place == "await":
            await pt.Promise.resolve()
        if place == "callback":
            pt.set_immediate(queue_both)
        else:
            queue_both()
    assert len(log) == 2
    assert log[0] == first


async def test_each_queue_empties_before_the_other_begins():
    log = Log()
    async with pt.open_loop():
        pt.queue_microtask(lambda: (log("m1"), pt.next_tick(log, "t3")))
        pt.queue_microtask(lambda: (log("m2"), pt.queue_microtask(log, "m4")))
        pt.next_tick(lambda: (log("t1"), pt.queue_microtask(log, "m3"), pt.next_tick(log, "t2")))
    assert log == ["t1", "t2", "m1", "m2", "m3", "m4", "t3"]


async def test_a_list_runs_all_its_due_timers_first(clock):
    def at_70():
        pt.set_timeout(log, 0.05, "B")
        pt.set_timeout(log, 0.1, "C")
        clock.jump(0.15)

    log = Log()
    async with pt.open_loop():
        pt.set_timeout(log, 0.1, "A")
        pt.set_timeout(at_70, 0.07)
    assert log == ["A", "C", "B"]


@pytest.mark.parametrize(
    ("place", "first"), [("main", "timer"), ("io", "immediate"), ("immediate", "timer")]
)
async def test_overdue_timer_or_immediate_first(place, first, clock, shuffled):
    def script():
        pt.set_immediate(log, "immediate")
        pt.set_timeout(log, 0.001, "timer")
        clock.jump(0.005)

    log = Log()
    with sockets(ready=True) as (reader, _):
        async with pt.open_loop():
            if place == "main":
                script()
            elif place == "io":
                when_readable(reader, script)
            else:
                pt.set_immediate(script)
    assert len(log) == 2
    assert log[0] == first


@pytest.mark.parametrize("kind", ["timer", "immediate"])
async def test_only_unrefd_work_never_runs(kind, clock, shuffled):
    log = Log()
    async with pt.open_loop():
        handle = pt.set_timeout(log, 0, kind) if kind == "timer" else pt.set_immediate(log, kind)
        handle.unref()
        clock.jump(1)
    assert log == []
    assert not handle.active


async def test_unrefd_immediate_lets_poll_sleep(clock, shuffled):
    def check():
        pt.set_immediate(log.timed, "immediate").unref()
        pt.set_timeout(log.timed, 0.1, "timer")

    log = Log()
    async with pt.open_loop():
        pt.set_immediate(check)
    assert log == [("immediate", 100), ("timer", 100)]


async def test_clearing_immediates_of_the_running_phase(shuffled):
    def first():
        log("a")
        pt.clear_immediate(a)
        pt.clear_immediate(b)
        pt.next_tick(pt.clear_immediate, c)

    log = Log()
    async with pt.open_loop():
        a = pt.set_immediate(first)
        b, c, _ = (pt.set_immediate(log, label) for label in "bcd")
    assert log == ["a", "d"]


async def test_one_iteration_visits_every_phase_in_order(clock, shuffled):
    def note(*handles):
        log((pt.current_phase().value, loop.iteration))
        for handle in handles:
            handle.cancel()

    log = Log()
    with sockets(ready=True) as (reader, _):
        async with pt.open_loop() as loop:
            pt.set_immediate(note)
            watcher = pt.watch_readable(reader, lambda: note(watcher), on_close=note)
            prepare = pt.on_prepare(lambda: note(prepare))
            idle = pt.on_idle(lambda: note(idle))
            pt.set_pending(note)
            pt.set_timeout(note)
            pt.next_tick(note)
    phases = ["timers", "pending", "idle", "prepare", "poll", "check", "close"]
    assert log == [("main", 0)] + [(phase, 1) for phase in phases]


@pytest.mark.parametrize("schedule", [pt.set_immediate, pt.set_pending, pt.set_timeout])
async def test_work_for_the_running_phase_waits_an_iteration(schedule, clock):
    def again():
        log(loop.iteration)
        if len(log) < 3:
            schedule(again)
            clock.jump(0.002)

    log = Log()
    async with pt.open_loop() as loop:
        schedule(again)
    assert log == [1, 2, 3]


@pytest.mark.parametrize("hook", [pt.on_idle, pt.on_prepare])
async def test_hooks_run_first_in_first_out(hook):
    def last():
        if len(log) == 4:
            for handle in handles:
                handle.cancel()
        else:
            pt.set_immediate(nothing)

    log = Log()
    async with pt.open_loop():
        handles = [hook(log, "a"), hook(log, "b"), hook(last)]
    assert log == list("abab")


async def test_closes_run_first_in_first_out_and_a_late_one_waits():
    def closed(label):
        log((label, loop.iteration))
        watchers["c"].close()

    log = Log()
    with contextlib.ExitStack() as stack:
        async with pt.open_loop() as loop:
            watchers = {
                label: pt.watch_readable(
                    stack.enter_context(sockets())[0], nothing, on_close=lambda x=label: closed(x)
                )
                for label in "abc"
            }
            watchers["b"].close()
            watchers["a"].close()
    assert log == [("b", 1), ("a", 1), ("c", 2)]


@pytest.mark.parametrize(("startup", "first"), [(0.001, "timer"), (0, "immediate")])
async def test_startup(startup, first, clock):
    log = Log()
    async with pt.open_loop(startup=startup):
        pt.set_immediate(log, "immediate")
        pt.set_timeout(log, 0, "timer")
    assert log[0] == first


async def test_opening_a_scope_does_not_end_the_main_script(shuffled):
    log = Log()
    async with pt.open_loop():
        pt.next_tick(log, "tick")
        async with pt.open_scope():
            log(pt.current_phase())
    assert log == [pt.Phase.MAIN, "tick"]


async def test_a_task_finds_its_ticks_done_after_a_checkpoint(shuffled):
    async def worker():
        for _ in range(30):
            log = Log()
            pt.queue_microtask(log, "microtask")
            pt.next_tick(log, "tick")
            await trio.lowlevel.checkpoint()
            assert log == ["tick", "microtask"]

    async with pt.open_loop(), trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(worker)


@pytest.mark.parametrize("chain", [0, 1, 39, 40, 41, 42, 100])
@pytest.mark.parametrize("trial", range(4))
async def test_runnable_tasks_step_before_an_immediate(chain, trial):
    """Also at the end of a chain of immediates, where the check phase takes a short cut."""

    async def waiter():
        await event.wait()
        log("task")

    def link(left):
        if left:
            pt.set_immediate(link, left - 1)
        else:
            event.set()
            pt.set_immediate(log, "immediate")

    log, event = Log(), trio.Event()
    async with pt.open_loop(), trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(waiter)
        await trio.testing.wait_all_tasks_blocked()
        link(chain)
    assert log == ["task"] * 3 + ["immediate"]


async def test_a_busy_task_steps_between_any_two_immediates(shuffled):
    async def spin():
        while log.count("immediate") < 150:
            log("task")
            await trio.lowlevel.checkpoint()

    def link():
        log("immediate")
        if log.count("immediate") < 150:
            pt.set_immediate(link)

    log = Log()
    async with pt.open_loop(), trio.open_nursery() as nursery:
        pt.set_immediate(link)
        nursery.start_soon(spin)
    assert ("immediate", "immediate") not in zip(log, log[1:], strict=False)  # noqa: RUF007


async def test_an_immediate_batches_across_tasks(shuffled):
    async def load(key):
        if not batch:
            pt.set_immediate(lambda: log(sorted(batch)))
        batch.append(key)

    log, batch = Log(), []
    async with pt.open_loop(), trio.open_nursery() as nursery:
        for key in range(20):
            nursery.start_soon(load, key)
    assert log == [list(range(20))]


async def test_a_deadline_is_heard_within_a_long_phase(clock, shuffled):
    def block(number):
        log(number)
        clock.jump(0.002)

    log = Log()
    with trio.move_on_after(0.011):
        async with pt.open_loop():
            for number in range(100):
                pt.set_immediate(block, number)
    assert log == list(range(6))


async def test_each_phase_is_a_task_with_a_nursery(clock):
    def path(task):
        return [*path(task.parent_nursery.parent_task), task.name] if task is not host else []

    async def child():
        log(path(trio.lowlevel.current_task()))

    def note():
        log(path(trio.lowlevel.current_task()))

    def phases():
        return {task.name: task for task in engine.child_nurseries[0].child_tasks}

    log, host = Log(), trio.lowlevel.current_task()
    with sockets() as (reader, _):
        async with pt.open_loop():
            root = host.child_nurseries[-1]
            (engine,) = (task for task in root.child_tasks if task.name == "phasetrio loop")
            pt.watch_readable(reader, nothing).unref()
            await pt.spawn(child)
            await trio.testing.wait_all_tasks_blocked()
            assert phases().keys() == {"main", "poll"}  # The rest start at their first work.
            (watcher,) = phases()["poll"].child_nurseries[0].child_tasks
            assert watcher.name == "watcher nothing"
            hooks = [pt.on_idle(nothing), pt.on_prepare(nothing), pt.set_pending(nothing)]
            pt.watch_writable(reader, nothing, on_close=nothing).close()
            pt.set_immediate(note)
            pt.set_immediate(child)
            await pt.timers.immediate()
            await pt.timers.immediate()
            for hook in hooks:
                hook.cancel()
            pt.set_timeout(note)
            pt.set_timeout(child)
            await pt.timers.sleep(1)
            assert phases().keys() == {phase.value for phase in pt.Phase}
    assert log == [
        ["phasetrio loop", "main", "child"],
        ["phasetrio loop", "check"],
        ["phasetrio loop", "check", "child"],
        ["phasetrio loop", "timers"],
        ["phasetrio loop", "timers", "child"],
    ]
    assert root not in host.child_nurseries
