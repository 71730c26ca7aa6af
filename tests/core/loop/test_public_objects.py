"""What loops, scopes, handles and promises say of themselves, and the rarer ways to use them."""

import math

import pytest
import trio
from core_support import Log, nothing, now_ms, raises_flat, sockets

import phasetrio as pt


async def test_reprs(clock):
    async with pt.open_loop() as loop:
        assert repr(loop) == "<Loop in main, iteration 0>"
        async with pt.open_scope() as scope:
            assert repr(scope) == "<Scope open>"
            timer = pt.set_timeout(nothing, 1).unref()
            assert repr(timer) == "<timeout nothing, deadline 1.000, unref'd>"
            task = pt.spawn(trio.sleep_forever, name="sleeper")
            assert repr(task) == "<Task sleeper pending>"
            assert repr(pt.Promise.resolve(1)) == "<Promise fulfilled: 1>"
            scope.cancel_scope.cancel()
            assert (repr(scope), repr(timer)) == (
                "<Scope cancelled>",
                "<timeout, inactive, unref'd>",
            )
        assert repr(scope) == "<Scope closed>"
        assert repr(task).startswith("<Task sleeper rejected: AbortError(")
    assert str(pt.AggregateError([KeyError()])) == "all promises were rejected: [KeyError()]"


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"startup": -1}, ValueError),
        ({"startup": math.inf}, ValueError),
        ({"poll_limit": 1.5}, TypeError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        pt.open_loop(**options)


async def test_a_block_is_entered_only_once():
    block = pt.open_scope()
    async with block:
        with pytest.raises(RuntimeError, match="entered before"):
            await block.__aenter__()


async def test_a_task_can_be_refd_again(clock):
    async with pt.open_loop():
        task = pt.spawn(trio.sleep, 1).unref()
        assert not task.has_ref()
        assert task.ref().has_ref()
    assert now_ms() == 1000


async def test_a_sleep_that_is_awaited_again_holds_its_scope_again(clock):
    log = Log()
    async with pt.open_loop():
        sleep = pt.timers.sleep(2, "woke")
        with trio.move_on_after(1):
            await sleep
        sleep.then(log)
    assert log == ["woke"]


async def test_spawn_takes_a_function_that_returns_any_awaitable():
    async with pt.open_loop():
        assert await pt.spawn(pt.Promise.resolve, 5) == 5


async def test_a_close_callback_that_turns_out_async_is_an_error():
    with sockets() as (reader, _), raises_flat(TypeError) as errors:
        async with pt.open_loop():
            pt.watch_readable(reader, nothing, on_close=lambda: trio.sleep(1)).close()
    assert "has to run even under cancellation" in str(errors[0])


async def test_a_fired_timeout_is_not_refreshed_in_a_cancelled_scope(clock):
    async with pt.open_scope() as scope:
        timer = pt.set_timeout(nothing, 1)
        await trio.sleep(2)
        scope.cancel_scope.cancel()
        assert not timer.refresh().active


async def test_a_nursery_has_one_scope_in_each_loop():
    async with pt.open_loop() as outer, pt.open_loop() as inner, trio.open_nursery() as nursery:
        scopes = [pt.scope_of(nursery, loop) for loop in (outer, inner, outer, inner)]
        assert [scope.loop for scope in scopes] == [outer, inner] * 2
        assert scopes[:2] == scopes[2:]


def test_an_exit_beside_other_errors_carries_them_as_its_cause():
    def main():
        pt.watch_readable(reader, nothing, on_close=lambda: {}["key"])
        raise SystemExit(3)

    with sockets() as (reader, _), pytest.raises(SystemExit) as caught:
        pt.run(main)
    assert [type(error) for error in caught.value.__cause__.exceptions] == [KeyError]
