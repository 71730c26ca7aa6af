"""`phasetrio.timers`, on virtual time. Times here are in milliseconds."""

import math
from contextlib import aclosing, nullcontext
from datetime import timedelta

import pytest
import trio

import phasetrio as pt
from phasetrio import timers
from phasetrio._core import Observer, live_loop


def now():
    return round(trio.current_time() * 1000)


async def test_sleep_and_immediate_settle_in_their_phases(clock):
    async with pt.open_loop():
        assert await timers.sleep(timedelta(seconds=1), "a") == "a"
        assert (now(), pt.current_phase()) == (1000, pt.Phase.TIMERS)
        assert await timers.immediate("b") == "b"
        assert (now(), pt.current_phase()) == (1000, pt.Phase.CHECK)


async def test_an_unrefd_or_abandoned_sleep_does_not_delay_exit(clock):
    async with pt.open_loop():
        unrefd = timers.sleep(60, ref=False)
        with trio.move_on_after(1):
            await timers.sleep(60)
    assert now() == 1000
    with pytest.raises(pt.AbortError):
        await unrefd


async def ticks(period, bodies):
    seen = []
    async for n in timers.every(period):
        seen.append((n, now()))
        if len(seen) > len(bodies):
            return seen
        await timers.sleep(bodies[len(seen) - 1] / 1000)
    return seen


@pytest.mark.parametrize("start", [pt.spawn, lambda fn, *args: pt.async_function(fn)(*args)])
async def test_every_keeps_to_its_grid_and_skips_what_it_missed(clock, start):
    async with pt.open_loop(debug=True):
        seen = await start(ticks, 0.1, [30, 250, 100, 99])
    assert seen == [(1, 100), (2, 200), (5, 500), (6, 600), (7, 700)]
    assert now() == 700


async def test_every_does_not_drift_on_a_fraction_of_a_millisecond(clock):
    async with pt.open_loop():
        n, time = (await ticks(1 / 60, [1] * 119))[-1]
    assert n == 120
    assert 2000 <= time <= 2001


async def test_every_does_not_catch_up_after_a_blocked_loop(clock):
    async with pt.open_loop():
        pt.set_timeout(clock.jump, 0.05, 0.3)
        assert await ticks(0.1, [1]) == [(3, 350), (4, 400)]


@pytest.mark.parametrize("period", [60, math.inf])
async def test_a_cancelled_every_leaves_no_timer(clock, period):
    async with pt.open_loop() as loop:
        with trio.move_on_after(1):
            await ticks(period, [])
        assert loop.handles() == []


async def test_every_may_be_closed(clock):
    async with pt.open_loop(), aclosing(timers.every(1)) as seconds:
        assert await anext(seconds) == 1
    assert [n async for n in seconds] == []


STEADY = range(0, 601, 30)
LEADING_ONLY = {"leading": True, "trailing": False}


@pytest.mark.parametrize(
    ("limit", "options", "asked", "expected"),
    [
        (timers.debounce, {}, [0, 50, 120, 400], [(220, 120), (500, 400)]),
        (timers.debounce, {"leading": True}, [0, 50, 400], [(0, 0), (150, 50), (400, 400)]),
        (timers.debounce, {"max_wait": 0.25}, STEADY, [(250, 240), (500, 480), (700, 600)]),
        (timers.debounce, {"max_wait": 0.04}, [0, 90], [(40, 0), (130, 90)]),
        (timers.debounce, {"max_wait": 0.15}, [0, 120], [(100, 0), (220, 120)]),
        (timers.debounce, LEADING_ONLY, [0, 50, 120, 400], [(0, 0), (400, 400)]),
        (
            timers.debounce,
            LEADING_ONLY | {"max_wait": 0.25},
            STEADY,
            [(0, 0), (270, 270), (540, 540)],
        ),
        (timers.throttle, {}, [0, 10, 20, 150, 500], [(0, 0), (100, 20), (200, 150), (500, 500)]),
        (timers.throttle, {"leading": False}, [0, 10, 500], [(100, 10), (600, 500)]),
        (timers.throttle, {"trailing": False}, [0, 10, 110, 120], [(0, 0), (110, 110)]),
    ],
)
async def test_when_calls_are_made(clock, limit, options, asked, expected):
    made = []
    async with pt.open_loop():
        limited = limit(lambda *, at: made.append((now(), at)), 0.1, **options)
        for time in asked:
            await trio.sleep_until(time / 1000)
            limited(at=time)
    assert made == expected
    assert now() == max(expected[-1][0], asked[-1]), "cooling off held the scope open"


BUSY = range(0, 351, 10)


@pytest.mark.parametrize(
    ("limit", "options", "asked", "expected"),
    [
        (timers.throttle, {}, BUSY, [(0, 0), (100, 100), (200, 200), (300, 300), (400, 350)]),
        (
            timers.throttle,
            {"leading": False},
            BUSY,
            [(100, 100), (200, 200), (300, 300), (400, 350)],
        ),
        (timers.throttle, {"trailing": False}, BUSY, [(0, 0), (100, 100), (200, 200), (300, 300)]),
        (timers.throttle, {}, [0, 10, 500], [(0, 0), (500, 500)]),
        (timers.debounce, {}, BUSY, [(450, 350)]),
        (timers.debounce, {}, [0, 100], [(200, 100)]),
        (timers.debounce, {}, [0, 10, 500], [(500, 10), (600, 500)]),
        (timers.debounce, {"leading": True}, [0, 10, 500], [(0, 0), (500, 10), (500, 500)]),
        (timers.debounce, LEADING_ONLY, [0, 10, 500], [(0, 0), (500, 500)]),
        (timers.debounce, {"max_wait": 0.15}, BUSY, [(150, 150), (300, 300), (450, 350)]),
        (timers.debounce, {"leading": True, "max_wait": 0.04}, [0, 90], [(0, 0), (130, 90)]),
        (timers.debounce, LEADING_ONLY | {"max_wait": 0.2}, BUSY, [(0, 0), (200, 200)]),
    ],
)
async def test_a_caller_that_never_yields_is_served_too(clock, limit, options, asked, expected):
    made = []
    async with pt.open_loop():
        limited = limit(lambda at: made.append((now(), at)), 0.1, **options)
        for time in asked:
            clock.jump((time - now()) / 1000)
            limited(time)
    assert made == expected


@pytest.fixture(params=[timers.debounce, lambda *args: timers.throttle(*args, leading=False)])
def limit(request):
    return request.param


async def test_pending_cancel_and_flush(clock, limit):
    made = []
    async with pt.open_loop():
        limited = limit(lambda n: made.append(n) or n, 1)
        assert (limited.pending, limited.flush()) == (False, None)
        limited(1)
        assert limited.pending
        limited.cancel()
        assert not limited.pending
        limited(2)
        assert (limited.flush(), limited.flush(), limited.pending) == (2, 2, False)
    assert (made, now()) == ([2], 0)


async def test_a_limited_function_belongs_to_its_maker_not_its_caller(clock, limit):
    scopes = []

    async def save():
        await trio.sleep(1)
        scopes.append(pt.current_scope())

    async with pt.open_loop() as loop:
        limited = limit(save, 1)
        await limited.flush()
        async with pt.open_scope() as caller:
            limited()
            caller.cancel_scope.cancel()
        assert now() == 0
    assert (scopes, now()) == ([loop.root_scope], 2000)


@pytest.mark.parametrize("limit", [timers.debounce, timers.throttle])
async def test_a_limited_function_ends_with_its_scope(clock, limit):
    made = []
    async with pt.open_loop():
        async with pt.open_scope() as scope:
            limited = limit(made.append, 1)
            limited("first")
            limited("second")
            made.clear()
            scope.cancel_scope.cancel()
            assert not limited.pending
            limited("third")
        with pytest.raises(pt.ScopeClosedError):
            limited("fourth")
    assert made == []


async def test_a_limited_function_may_call_itself_and_fail(clock, limit):
    made, errors = [], []

    def retry(n):
        made.append(now())
        if n:
            limited(n - 1)
        raise KeyError

    async with pt.open_loop(on_error=errors.append):
        limited = limit(retry, 1)
        limited(2)
    assert made == [1000, 2000, 3000]
    assert errors[0].__notes__ == ["Raised by retry (timeout) in the timers phase"]


async def test_the_error_of_an_overdue_call_goes_to_its_scope_and_not_the_caller(clock, limit):
    def save():
        raise KeyError

    errors = []
    async with pt.open_loop(on_error=errors.append):
        limited = limit(save, 1)
        async with pt.open_scope():
            limited()
            clock.jump(2)
            limited()
            limited.cancel()
    assert [type(error) for error in errors] == [KeyError]
    assert errors[0].__notes__[0].startswith("Raised by save")


async def test_a_slow_function_that_calls_itself_does_not_recurse(clock):
    def slow(n):
        clock.jump(2)
        if n:
            limited(n - 1)
        made.append(n)

    made = []
    async with pt.open_loop():
        limited = timers.throttle(slow, 1)
        limited(2)
    assert made == [2, 1, 0]


async def test_a_witness_hears_of_the_users_function(clock, limit):
    seen = []
    async with pt.open_loop():
        limited = limit(seen.append, 1)
        limited("called")
        assert repr(limited) == "<Limited list.append, pending>"
        observer = Observer()
        observer.calling = seen.append
        live_loop().observe(observer)
        limited.flush()
    assert seen == [seen.append, "called"]


def test_the_result_type_is_optional():
    assert timers.Limited[[int]].__origin__ is timers.Limited[[int], str].__origin__


async def test_bad_arguments():
    with pytest.raises(pt.NoLoopError):
        timers.debounce(print, 1)
    async with pt.open_loop():
        with pytest.raises(TypeError, match="expected a function"):
            timers.debounce(1, print)
        with pytest.raises(ValueError, match="never run"):
            timers.throttle(print, 1, leading=False, trailing=False)
        with pytest.raises(ValueError, match="never run"):
            timers.debounce(print, 1, trailing=False)
        for call in (timers.sleep, timers.every, lambda wait: timers.debounce(print, wait)):
            with pytest.raises(ValueError, match="NaN"):
                call(math.nan)


@pytest.mark.parametrize("limit", [timers.debounce, timers.throttle])
@pytest.mark.parametrize("then", ["nothing", "cancel", "call"])
@pytest.mark.parametrize("when", ["in the block", "after it"])
async def test_flush_makes_a_call_whose_scope_was_cancelled(clock, limit, then, when):
    made = []
    async with pt.open_nursery() as nursery:
        save = limit(made.append, 30)
        save("first")
        save("second")
        made.clear()
        nursery.cancel_scope.cancel()
        assert not save.pending
        {"nothing": int, "cancel": save.cancel, "call": lambda: save("third")}[then]()
        if when == "in the block":
            save.flush()
    save.flush()
    assert (made, now()) == ({"nothing": ["second"], "cancel": [], "call": ["third"]}[then], 0)


@pytest.mark.parametrize("inner", [nullcontext, pt.open_nursery, pt.open_scope])
@pytest.mark.parametrize("cancelled", ["the nursery", "further out"])
async def test_an_async_function_is_flushed_in_a_shield_after_cancellation(clock, inner, cancelled):
    async def write(text):
        await trio.sleep(1)
        return text

    with trio.CancelScope() as outer:
        async with pt.open_nursery() as nursery:
            save = timers.debounce(write, 30)
            save("state")
            (outer if cancelled == "further out" else nursery.cancel_scope).cancel()
            assert not save.pending
            with trio.CancelScope(shield=True):
                async with inner():
                    result = await save.flush()
    assert (result, now()) == ("state", 1000)


@pytest.mark.parametrize("calls", [[], ["state"]])
async def test_an_async_function_is_flushed_after_its_block_with_no_loop(clock, calls):
    async def write(text):
        written.append(text)

    written = []
    async with pt.open_nursery() as nursery:
        save = timers.debounce(write, 30)
        for text in calls:
            save(text)
        nursery.cancel_scope.cancel()
    for _ in range(2):
        await save.flush()
    assert written == calls
