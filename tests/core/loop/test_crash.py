"""No error in the loop's own code, and no finalizer, can make it hang.

With --stress, a fault is injected at every call. By default it is every fifth call.
"""

import contextlib
import gc
import logging
import signal
import subprocess
import sys
import weakref

import pytest
import trio
from core_support import Log, Payload, nothing, sockets
from injection import EVERYTHING, Injected, Injector, Program
from sizes import size

import phasetrio as pt

EVERY = size(5, stress=1)

# A program with an injected error drops coroutines that it never got to run.
pytestmark = pytest.mark.filterwarnings(
    "ignore:coroutine .* was never awaited", "ignore::pytest.PytestUnraisableExceptionWarning"
)


@pytest.fixture(autouse=True)
def _collect_garbage():
    yield
    gc.collect()


def targets(debug):
    program = Program(Injector(None, None), debug)
    program.run()
    assert sorted(program.log) == EVERYTHING
    assert program.injector.calls > 1000
    return range(1 + debug, program.injector.calls, EVERY)


def leaves(error):
    members = getattr(error, "exceptions", None)
    return [error] if members is None else [leaf for each in members for leaf in leaves(each)]


@pytest.mark.parametrize("debug", [False, True])
def test_an_error_at_any_call_leaves_the_block_and_runs_close_callbacks(debug):
    def fault():
        raise Injected

    for target in targets(debug):
        program = Program(Injector(target, fault), debug)
        errors = []
        try:
            program.run()
        except BaseException as error:
            errors = leaves(error)
        place = program.injector.place
        if place is None or "<locals>.remove" in place:  # Python drops a weak callback's error.
            assert sorted(program.log) == EVERYTHING, place
        else:
            assert any(isinstance(error, Injected) for error in errors), (place, errors)
            assert program.log.count("closed") == 1, place


@pytest.mark.parametrize("debug", [False, True])
def test_a_finalizer_can_schedule_at_any_call(debug):
    def fault():
        scope = program.scope
        scope.set_timeout(extra, 0.002, "timeout")
        scope.set_timeout(extra, 0.003, "never").cancel()
        scope.set_immediate(extra, "immediate")
        scope.set_immediate(extra, "never").cancel()
        scope.next_tick(extra, "tick")
        scope.queue_microtask(extra, "microtask")

    for target in targets(debug):
        extra, program = Log(), Program(Injector(target, fault), debug)
        program.run()
        place = program.injector.place
        assert sorted(program.log) == EVERYTHING, place
        assert place is None or sorted(extra) == ["immediate", "microtask", "tick", "timeout"]


def test_dropping_a_callbacks_argument_may_cancel_and_schedule(clock):
    class Noisy:
        def __del__(self):
            other.cancel()
            pt.set_timeout(log, 1, "timeout")
            pt.set_immediate(log, "immediate")

    def main(schedule):
        nonlocal other
        other = schedule(None)
        schedule(Noisy()).cancel()

    other = None
    for schedule in (
        lambda argument: pt.set_timeout(nothing, 1, argument),
        lambda argument: pt.set_immediate(nothing, argument),
    ):
        log = Log()
        pt.run(main, schedule, clock=trio.testing.MockClock(autojump_threshold=0))
        assert log == ["immediate", "timeout"]


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize(
    "schedule",
    [pt.set_timeout, pt.set_immediate, pt.next_tick, pt.Promise.try_],
)
def test_a_callback_may_return_a_dead_proxy(schedule, debug):
    proxy = weakref.proxy(Payload())
    log = Log()
    pt.run(lambda: schedule(lambda: log("ran") or proxy) and None, debug=debug)
    assert log == ["ran"]


@pytest.mark.parametrize("schedule", [pt.set_timeout, pt.next_tick, pt.queue_microtask])
def test_a_log_filter_that_raises_ends_the_run(schedule):
    def broken(_):
        raise Injected

    def main():
        pt.watch_readable(reader, nothing, on_close=lambda: log("closed"))
        schedule(nothing)

    log, logger = Log(), logging.getLogger("phasetrio")
    logger.addFilter(broken)
    try:
        with sockets() as (reader, _), pytest.raises(ExceptionGroup) as caught:
            pt.run(main, slow_callback=0)
    finally:
        logger.removeFilter(broken)
    assert caught.group_contains(Injected)
    assert log == ["closed"]


async def nest_scopes():
    async with pt.open_scope():
        await nest_scopes()


@pytest.mark.parametrize("offset", range(4))
@pytest.mark.parametrize(
    "action",
    [
        lambda: pt.spawn(trio.sleep, 60),
        lambda: pt.fs.stat("."),
        lambda: pt.run_in_thread(int),
        lambda: pt.set_timeout(nothing, 60).cancel(),
        lambda: pt.set_timeout(nothing, 60),
        lambda: pt.set_immediate(nothing).unref(),
        lambda: pt.Promise(lambda resolve, _: resolve()).then(nothing),
        lambda: pt.current_scope().call_threadsafe(nothing),
        nest_scopes,
    ],
)
def test_endless_recursion_leaves_the_block(action, offset):
    def recurse():
        action()
        recurse()

    def at_depth(depth):
        if depth:
            return at_depth(depth - 1)
        return action() if action is nest_scopes else recurse()

    with pytest.raises(ExceptionGroup) as caught:
        pt.run(at_depth, offset)
    assert caught.group_contains(RecursionError)


async def test_a_recursion_error_that_is_caught_leaves_the_shared_loop_whole():
    def recurse():
        pt.set_timeout(nothing, 60).unref().cancel()
        pt.spawn(trio.sleep, 0)
        recurse()

    async with pt.open_nursery() as nursery:
        with pytest.raises(RecursionError):
            recurse()
        assert await pt.timers.sleep(0, "alive") == "alive"
        nursery.cancel_scope.cancel()


async def test_a_crash_of_the_shared_loop_is_raised_in_its_scopes_and_the_next_is_new(caplog):
    class Broken(pt._core.Observer):
        def started(self, work):
            raise Injected

    with pytest.RaisesGroup(Injected):
        async with pt.open_nursery(), pt.open_nursery():
            crashed = pt.current_loop()
            pt._core.live_loop().observe(Broken())
            pt.set_immediate(nothing)
            await pt.timers.sleep(60)
    async with pt.open_nursery():
        assert pt.current_loop() is not crashed
        await pt.timers.sleep(0)
    assert "crashed" in caplog.text


async def test_a_crashed_loop_keeps_no_nursery_and_reports_no_late_rejection(caplog):
    async def crash():
        async with pt.open_nursery() as nursery:
            kept.extend([weakref.ref(nursery), *pt.Promise.with_resolvers()])
            kept[1].then(nothing)
            with contextlib.suppress(Injected), pt._core.live_loop().crash_on_error:
                raise Injected
            await trio.sleep_forever()

    kept = []
    with pytest.RaisesGroup(Injected):
        await crash()
    await trio.testing.wait_all_tasks_blocked()
    for record in caplog.records:
        record.exc_info = None  # Its traceback refers to the nursery.
    caplog.clear()
    kept[-1](KeyError())
    gc.collect()
    assert (kept[0](), caplog.records) == (None, [])


@pytest.mark.parametrize("opener", [pt.open_scope, pt.open_loop])
def test_a_runtime_error_on_starting_a_cancel_watcher_leaves_the_block(opener, monkeypatch):
    def start_soon(nursery, *args, name, start_soon=trio.Nursery.start_soon):
        if name == "phasetrio scope":
            raise RuntimeError("as a signal handler might")
        start_soon(nursery, *args, name=name)

    async def main():
        monkeypatch.setattr(trio.Nursery, "start_soon", start_soon)
        async with opener():
            pass

    with pytest.raises((RuntimeError, ExceptionGroup)) as caught:
        pt.run(main)
    assert "as a signal handler might" in map(str, leaves(caught.value))


def test_a_recursion_error_on_settling_after_the_loops_end_can_be_retried():
    def main():
        promise, resolve, _ = pt.Promise.with_resolvers()
        return promise.then().then(), resolve

    def resolve_as_deep_as_possible(resolve):
        try:
            resolve_as_deep_as_possible(resolve)
        except RecursionError:
            resolve("value")

    derived, resolve = pt.run(main)
    resolve_as_deep_as_possible(resolve)
    assert repr(derived) == "<Promise fulfilled: 'value'>"


EXITING = """
import gc, signal, sys
import phasetrio as pt

def again():
    pt.set_immediate(again)

def on_alarm(signum, frame):
    # Trio does not always survive an error in its own code, even with no phasetrio.
    if frame.f_globals["__name__"].partition(".")[0] in ("phasetrio", "__main__"):
        sys.exit(7)
    signal.setitimer(signal.ITIMER_REAL, 0.0002, 2)

def main():
    for _ in range(500):
        again()
    signal.signal(signal.SIGALRM, on_alarm)
    # Wait for the loop to start: no `async with` is safe from an error as its body ends.
    # The alarm repeats, since Python drops a finalizer's error.
    pt.set_immediate(signal.setitimer, signal.ITIMER_REAL, 0.002, 2)

for _ in range(100):
    gc.collect()
    try:
        pt.run(main)
    except SystemExit as exit:
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(exit.code)
"""


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs SIGALRM")
def test_an_exit_from_a_signal_handler_leaves_run():
    done = subprocess.run(
        [sys.executable, "-c", EXITING], capture_output=True, text=True, timeout=100
    )
    assert done.stdout.split() == ["7"] * 100, done.stderr


def test_an_exit_in_trios_scheduler_leaves_run_as_it_is():
    class ExitingClock(trio.abc.Clock):
        def start_clock(self):
            pass

        def current_time(self):
            return 0.0

        def deadline_to_sleep_time(self, deadline):
            sys.exit(7)

    with pytest.raises(SystemExit, match="7"):
        pt.run(trio.sleep_forever, clock=ExitingClock())
