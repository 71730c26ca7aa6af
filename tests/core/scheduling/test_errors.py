"""How errors leave a scope, and what each misuse is told."""

import dataclasses
import sys
import traceback

import pytest
import trio
from core_support import Log, nothing, now_ms, raises_flat, sockets, throw

import phasetrio as pt


def fail(*_):
    raise KeyError


async def fail_later():
    await trio.lowlevel.checkpoint()
    fail()


SOURCES = {
    "timer": (lambda: pt.set_timeout(fail), "fail (timeout) in the timers phase"),
    "immediate": (lambda: pt.set_immediate(fail), "fail (immediate) in the check phase"),
    "tick": (lambda: pt.next_tick(fail), "fail (tick) in the main phase"),
    "microtask": (lambda: pt.queue_microtask(fail), "fail (microtask) in the main phase"),
    "then": (lambda: pt.Promise.resolve().then(fail), "fail (then) in the main phase"),
    "async": (lambda: pt.set_timeout(fail_later), "fail_later (timeout) started in the timers"),
    "spawn": (lambda: pt.spawn(fail_later), "fail_later (task) started in the main phase"),
    "thread": (lambda: pt.run_in_thread(fail), "fail"),
}


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("source", SOURCES)
async def test_one_group_one_error_with_notes_and_the_users_frames(source, debug):
    start, note = SOURCES[source]
    with raises_flat(KeyError) as errors:
        async with pt.open_loop(debug=debug), pt.open_scope():
            start()
    notes = errors[0].__notes__
    assert notes[0].startswith(f"Raised by {note}")
    assert any("phase" in note for note in notes)
    assert any(note.startswith(f"Scheduled at {__file__}") for note in notes) == debug
    frames = [frame for frame, _ in traceback.walk_tb(errors[0].__traceback__)]
    assert frames[-1].f_code is fail.__code__
    assert not any(frame.f_globals["__name__"].startswith("phasetrio") for frame in frames)


async def test_errors_of_the_body_and_callbacks_share_one_flat_group():
    with sockets() as (reader, _), raises_flat(OSError, KeyError, ValueError):
        async with pt.open_loop():
            pt.watch_readable(reader, nothing, on_close=fail)
            pt.next_tick(throw, ExceptionGroup("nested", [OSError()]))
            raise ValueError


async def test_an_error_cancels_a_body_that_waits_for_the_loop(clock, shuffled):
    with raises_flat(KeyError):
        async with pt.open_loop():
            pt.set_timeout(fail, 1)
            await pt.Promise(lambda resolve, _: pt.set_timeout(resolve, 2))
    assert now_ms() == 1000


async def test_siblings_carry_on(clock, shuffled):
    log = Log()
    async with pt.open_loop():
        with raises_flat(KeyError):
            async with pt.open_scope() as scope:
                pt.set_timeout(fail, 1)
                scope.loop.root_scope.set_timeout(log, 1, "sibling")
                pt.set_timeout(log, 1, "own")
    assert log == ["sibling"]


async def test_on_error_changes_no_order(clock):
    def first():
        pt.next_tick(log, "tick")
        fail()

    def beat():
        log("beat")
        fail() if log.count("beat") == 1 else interval.cancel()

    log = Log()
    async with pt.open_loop(on_error=lambda _: log("handler")):
        pt.set_timeout(first, 1)
        pt.set_timeout(log, 1, "next")
        interval = pt.set_interval(beat, 2)
    assert log == ["handler", "tick", "next", "beat", "handler", "beat"]


async def test_on_error_may_be_async_and_takes_unhandled_rejections(clock):
    async def handler(error):
        await trio.sleep(1)
        log(type(error))

    log = Log()
    async with pt.open_loop(on_error=handler):
        pt.Promise.reject(OSError())
        pt.set_timeout(fail_later, 0.5)
    assert log == [OSError, KeyError]


async def test_a_handler_that_fails_ends_the_scope():
    with raises_flat(OSError) as errors:
        async with pt.open_loop(on_error=lambda _: throw(OSError())):
            pt.set_immediate(fail)
    assert isinstance(errors[0].__context__, KeyError)


async def test_an_error_whose_scope_has_gone_goes_to_the_nearest_open_one():
    log = Log()
    async with pt.open_loop(), pt.open_scope(on_error=log):
        async with pt.open_scope(), pt.open_scope():
            _, _, reject = pt.Promise.with_resolvers()
        reject(error := KeyError())
    assert log == [error]


async def test_an_error_in_a_cancelled_tasks_clean_up_is_raised(clock):
    async def worker():
        try:
            await trio.sleep_forever()
        finally:
            fail()

    with raises_flat(KeyError), trio.move_on_after(1):
        async with pt.open_loop():
            await pt.spawn(worker)


async def test_an_exception_that_refuses_attributes():
    @dataclasses.dataclass(frozen=True)
    class Frozen(Exception):
        pass

    with pytest.raises(ExceptionGroup) as caught:
        async with pt.open_loop():
            pt.next_tick(throw, Frozen())
    (error,) = caught.value.exceptions
    assert error.__notes__ == ["Raised by throw (tick) in the main phase"]


@pytest.mark.parametrize("kind", [KeyboardInterrupt, SystemExit])
@pytest.mark.parametrize("place", ["main", "timer", "then", "task", "executor"])
def test_exits_pass_the_handlers_by_and_leave_run_bare(kind, place):
    def leave(*_):
        raise kind

    async def leave_later():
        leave()

    def main():
        pt.set_interval(nothing, 60)
        {
            "main": leave,
            "timer": lambda: pt.set_timeout(leave),
            "then": lambda: pt.Promise.resolve().then(leave),
            "task": lambda: pt.spawn(leave_later),
            "executor": lambda: pt.Promise(leave),
        }[place]()

    log = Log()
    with pytest.raises(kind):
        pt.run(main, on_error=log, on_unhandled_rejection=lambda *args: log(args))
    assert log == []


SCHEDULERS = {
    "set_timeout": lambda on, fn: on.set_timeout(fn),
    "set_interval": lambda on, fn: on.set_interval(fn, 1),
    "watch_readable": lambda on, fn: on.watch_readable(0, fn),
} | {
    name: lambda on, fn, name=name: getattr(on, name)(fn)
    for name in (
        "set_immediate",
        "set_pending",
        "next_tick",
        "queue_microtask",
        "on_idle",
        "on_prepare",
        "spawn",
        "run_in_thread",
    )
}


@pytest.mark.parametrize("name", SCHEDULERS)
async def test_misuse_is_told_what_to_do(name):
    schedule = SCHEDULERS[name]
    with pytest.raises(pt.NoLoopError, match=r"inside phasetrio\.run"):
        schedule(pt, nothing)
    async with pt.open_loop() as loop:
        with pytest.raises(TypeError, match="Pass the function itself"):
            schedule(pt, None)
        with pytest.raises(TypeError, match="Pass fail_later itself"):
            schedule(pt, fail_later())
        with pytest.raises(pt.NoLoopError, match="call_threadsafe"):
            await trio.to_thread.run_sync(schedule, pt, nothing)
        async with pt.open_scope() as scope:
            pass
        with pytest.raises(pt.ScopeClosedError, match="root_scope"):
            schedule(scope, nothing)
        assert loop.handles() == []


async def test_other_misuses():
    with pytest.raises(TypeError, match="async with"), pt.open_loop():
        pass
    with pytest.raises(ValueError, match="poll_limit"):
        pt.open_loop(poll_limit=0)
    with pytest.raises(TypeError, match="async def"):
        pt.async_function(nothing)
    async with pt.open_loop() as loop:
        with pytest.raises(TypeError, match="needs an async function"):
            pt.spawn(nothing)
        with pytest.raises(TypeError, match="with an exception"):
            pt.Promise.reject("reason")
        with pytest.raises(TypeError, match=r"trio\.Nursery"):
            pt.scope_of(loop)
    with pytest.raises(pt.ScopeClosedError):
        async with pt.open_scope(loop=loop):
            pass


def shown(error):
    return "".join(traceback.format_exception(error))


def regroup(link):
    try:
        raise OSError("the earlier one")
    except OSError as error:
        if link == "cause":
            raise ExceptionGroup("mine", [KeyError(), ValueError()]) from error
        if link == "member":
            raise ExceptionGroup("mine", [error]) from error
        raise ExceptionGroup("mine", [KeyError()])  # noqa: B904


@pytest.mark.parametrize("link", ["cause", "context", "member"])
@pytest.mark.parametrize("schedule", [lambda fn, link: fn(link), pt.set_immediate, pt.Promise.try_])
def test_a_groups_earlier_error_is_in_the_traceback(schedule, link):
    async def main():
        async with pt.open_scope():
            schedule(regroup, link)

    with pytest.raises(ExceptionGroup) as caught:
        pt.run(main)
    assert shown(caught.value).count("OSError: the earlier one") == 1
    assert "Part of the group 'mine'" in shown(caught.value)
    assert "Part of the group 'Exceptions" not in shown(caught.value)


@pytest.mark.parametrize("clean_up", [fail, fail_later, lambda: pt.Promise.reject(KeyError())])
def test_a_finally_that_fails_shows_the_rejection_before_it(clean_up):
    with raises_flat(KeyError) as errors:
        pt.run(lambda: pt.Promise.reject(OSError("the earlier one")).finally_(clean_up) and None)
    assert "OSError: the earlier one" in shown(errors[0])


def count_calls(fn, *args):
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        fn(*args)
    finally:
        sys.setprofile(None)
    return calls


def raise_one_error(times):
    error = KeyError()
    for _ in range(times):
        pt.set_immediate(throw, error)


def pass_an_error_up(depth):
    @pt.async_function
    async def link(promise):
        await promise

    promise, _, reject = pt.Promise.with_resolvers()
    for _ in range(depth):
        promise = link(promise)
    reject(KeyError())


def fail_in_every_finally(length):
    promise = pt.Promise.reject(OSError())
    for _ in range(length):
        promise = promise.finally_(fail)


@pytest.mark.parametrize("main", [raise_one_error, pass_an_error_up, fail_in_every_finally])
def test_a_traceback_that_grows_costs_linear_work(main):
    def run(size):
        pt.run(main, size, on_error=nothing)

    assert count_calls(run, 2000) < 13 * count_calls(run, 200)
