"""Promises and async functions, job for job as in ECMAScript."""

import contextlib
import gc

import outcome
import pytest
import trio
from core_support import Log, is_freed, nothing, raises_flat, throw, watched_payload

import phasetrio as pt
from phasetrio import Promise

pytestmark = pytest.mark.usefixtures("both_paths")


def done():
    return Promise.resolve(1)


def failed():
    return Promise.reject(KeyError("failed"))


def never():
    return Promise(nothing)


def resolved_with_itself():
    promise, resolve, _ = Promise.with_resolvers()
    resolve(promise)
    return promise


@pt.async_function
async def returning(value):
    return value


@pt.async_function
async def awaiting(promise):
    return await promise


# The round of microtasks in which Node runs a handler that is attached at once.
JOB_COUNTS = {
    "resolve": (1, lambda: Promise.resolve(done())),
    "then": (2, lambda: done().then(nothing)),
    "catch": (2, lambda: done().catch(nothing)),
    "then returns a promise": (4, lambda: done().then(lambda _: done())),
    "resolved with a promise": (3, lambda: Promise(lambda resolve, _: resolve(done()))),
    "finally": (4, lambda: done().finally_(nothing)),
    "finally, rejected": (4, lambda: failed().finally_(nothing)),
    "finally returns a promise": (4, lambda: done().finally_(done)),
    "finally raises": (2, lambda: done().finally_(lambda: throw(KeyError()))),
    "async returns": (1, lambda: returning(1)),
    "async awaits": (2, lambda: awaiting(done())),
    "async returns a promise": (3, lambda: returning(done())),
    "all": (2, lambda: Promise.all([done(), 2])),
    "all, rejected": (2, lambda: Promise.all([failed()])),
    "all_settled": (2, lambda: Promise.all_settled([failed()])),
    "race": (2, lambda: Promise.race([done()])),
    "any": (2, lambda: Promise.any([failed()])),
    "all of none": (1, lambda: Promise.all([])),
    "all_settled of none": (1, lambda: Promise.all_settled([])),
    "any of none": (1, lambda: Promise.any([])),
    "race of none": (None, lambda: Promise.race([])),
    "all of a non-iterable": (1, lambda: Promise.all(1)),
    "resolved with itself": (1, resolved_with_itself),
    "try_": (1, lambda: Promise.try_(nothing)),
    "try_ raises": (1, lambda: Promise.try_(throw, KeyError())),
    "try_ returns a promise": (3, lambda: Promise.try_(done)),
}


@pytest.mark.parametrize("case", JOB_COUNTS)
async def test_job_counts(case):
    def count():
        rounds.append(None)
        if len(rounds) < 10:
            pt.queue_microtask(count)

    def note(_):
        log(len(rounds))

    expected, make = JOB_COUNTS[case]
    log, rounds = Log(), []
    async with pt.open_loop():
        pt.queue_microtask(count)
        make().then(note, note)
    assert log == ([] if expected is None else [expected])


async def test_values_and_reasons():
    error = KeyError()
    async with pt.open_loop():
        slow = Promise(lambda resolve, _: pt.set_immediate(resolve, "slow"))
        assert await Promise.race([slow, "fast"]) == "fast"
        assert await Promise.any([failed(), slow]) == "slow"
        assert await Promise.all(iter([slow, 2])) == ["slow", 2]
        settled = await Promise.all_settled([1, Promise.reject(error)])
        assert settled == [outcome.Value(1), outcome.Error(error)]
        with pytest.raises(pt.AggregateError) as caught:
            await Promise.any([Promise.reject(error)])
        assert caught.value.errors == [error]
        assert await done().finally_(lambda: 2) == 1
        assert await Promise(lambda *_: throw(error)).catch(lambda reason: [reason]) == [error]


async def test_only_the_first_settling_counts():
    async with pt.open_loop():
        promise, resolve, reject = Promise.with_resolvers()
        resolve(done())
        resolve(2)
        reject(KeyError())
        assert await promise == 1


async def test_only_promises_and_coroutines_are_adopted():
    class Thenable:
        def then(self, *_):
            raise AssertionError

    async def double(value):
        await trio.lowlevel.checkpoint()
        return value * 2

    async with pt.open_loop():
        thenable = Thenable()
        assert await done().then(lambda _: thenable) is thenable
        assert await Promise.resolve(double(1)).then(double) == 4
        assert await Promise.all([double(1), double(2)]) == [2, 4]


async def test_many_waiters_share_one_rejection(shuffled):
    async def wait():
        with pytest.raises(KeyError) as caught:
            await promise
        log(caught.value)

    log, error = Log(), KeyError()
    async with pt.open_loop():
        promise = Promise(lambda _, reject: pt.set_immediate(reject, error))
        await Promise.all([pt.spawn(wait) for _ in range(3)])
        await wait()
    assert log == [error] * 4


@pytest.mark.parametrize(
    "link",
    [
        lambda promise: promise.then(lambda value: value),
        lambda promise: Promise(lambda resolve, _: resolve(promise)),
        lambda promise: Promise.race([promise]),
        awaiting,
    ],
)
async def test_deep_chains_use_no_recursion(link):
    async with pt.open_loop():
        promise, resolve, _ = Promise.with_resolvers()
        for _ in range(30_000):
            promise = link(promise)
        resolve("end")
        assert await promise == "end"


async def test_a_race_drops_its_losers():
    references = []
    async with pt.open_loop():
        loser = never()
        for _ in range(200):
            payload, reference = watched_payload()
            references.append(reference)
            await Promise.race([loser, payload])
        del payload
        await pt.flush()
        gc.collect()
        assert [reference() for reference in references] == [None] * 200


async def test_a_losers_rejection_is_dropped(clock):
    async with pt.open_loop():
        loser = Promise(lambda _, reject: pt.set_timeout(reject, 1, KeyError()))
        assert await Promise.race([loser, 1]) == 1


async def test_which_rejections_are_unhandled():
    log = Log()
    async with pt.open_loop(on_unhandled_rejection=lambda error, _: log(error.args[0])):
        a, b, c, _ = (Promise.reject(KeyError(name)) for name in "abcd")
        a.catch(nothing)
        pt.next_tick(b.catch, nothing)
        pt.set_immediate(lambda: (log("immediate"), c.catch(nothing)))
    assert log == ["c", "d", "immediate"]


async def test_a_cancelled_await_is_no_handler(clock):
    with raises_flat(KeyError):
        async with pt.open_loop():
            promise = Promise(lambda _, reject: pt.set_timeout(reject, 2, KeyError()))
            with trio.move_on_after(1):
                await promise


async def test_finally_keeps_an_error_and_its_notes(clock):
    def fail(_):
        raise KeyError

    with raises_flat(KeyError) as errors, trio.move_on_after(1):
        async with pt.open_loop():
            done().then(fail).finally_(trio.sleep_forever)
    assert errors[0].__notes__[0] == "Raised by fail (then) in the main phase"


@pytest.mark.parametrize(
    "wrap", [lambda p: p, lambda p: Promise.all([p]), lambda p: done().then(lambda _: p)]
)
async def test_a_handler_whose_scope_has_exited_is_aborted(wrap, clock):
    """Whether or not the garbage collector has been."""
    log = Log()
    async with pt.open_loop() as loop:
        async with pt.open_scope():
            promise = loop.root_scope.run(wrap, never().then(log))
            await pt.flush()
            gc.collect()
        with pytest.raises(pt.AbortError), trio.fail_after(1):
            await promise
    assert log == []


async def test_a_scope_does_not_keep_dead_handlers():
    async with pt.open_loop(), pt.open_scope():
        payload, reference = watched_payload()
        never().then(lambda _, kept=payload: None)
        del payload
        assert is_freed(reference)


async def test_awaiting_after_the_loop_has_ended():
    async with pt.open_loop():
        fulfilled, pending = done(), never()
    assert await fulfilled == 1
    with pytest.raises(pt.AbortError):
        await pending


async def test_an_async_function_starts_in_its_caller():
    @pt.async_function
    async def port():
        log("start")
        await done()
        log("resumed")

    log = Log()
    async with pt.open_loop():
        port()
        log("caller")
        pt.queue_microtask(log, "microtask")
        pt.next_tick(log, "tick")
    assert log == ["start", "caller", "tick", "resumed", "microtask"]


@pytest.mark.parametrize("cancel", [False, True])
async def test_a_suspended_async_function_is_aborted(cancel, shuffled):
    @pt.async_function
    async def port():
        for _ in range(2):
            with pytest.raises(pt.AbortError):
                await never()
            log("aborted")
        await never()

    log = Log()
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            port()
            if cancel:
                scope.cancel_scope.cancel()
        assert log == ["aborted"] * 2


async def test_an_async_function_that_ignores_aborts_is_cut_off():
    @pt.async_function
    async def stubborn():
        while True:
            with contextlib.suppress(pt.AbortError):
                await never()

    async with pt.open_loop():
        promise = stubborn()
    with pytest.raises(pt.AbortError, match="endless chain"):
        await promise


@pytest.mark.parametrize("debug", [False, True])
async def test_an_async_function_cannot_await_trio(debug):
    with raises_flat(TypeError) as errors:
        async with pt.open_loop(debug=debug):
            awaiting(trio.lowlevel.cancel_shielded_checkpoint())
    assert "spawn" in str(errors[0])


@pytest.mark.parametrize("what", ["lock", "event", "channel", "cancel scope", "nursery"])
async def test_debug_stops_an_async_function_before_it_touches_trio(what):
    @pt.async_function
    async def port():
        await done()
        match what:
            case "lock":
                await lock.acquire()
            case "event":
                await event.wait()
            case "channel":
                await receiver.receive()
            case "cancel scope":
                with trio.move_on_after(1):
                    await done()
            case "nursery":
                async with trio.open_nursery():
                    pass

    lock, event, (_, receiver) = trio.Lock(), trio.Event(), trio.open_memory_channel(0)
    with raises_flat(TypeError):
        async with pt.open_loop(debug=True):
            port()
    assert not lock.locked()
    assert event.statistics().tasks_waiting == receiver.statistics().tasks_waiting_receive == 0


async def test_debug_lets_an_async_function_spawn_in_a_cancelled_scope():
    @pt.async_function
    async def port():
        await pt.spawn(trio.sleep, 1)

    async with pt.open_loop(debug=True) as loop:
        loop.root_scope.cancel_scope.cancel()
        promise = port()
    with pytest.raises(pt.AbortError):
        await promise
