"""`AbortSignal`, against the DOM standard."""

import gc
import threading
import traceback
import weakref

import pytest
import trio
from core_support import is_freed, nothing, raises_flat

import phasetrio as pt
from phasetrio import node
from phasetrio.node import AbortController, AbortSignal


@pytest.fixture
def controller():
    return AbortController()


@pytest.fixture
def signal(controller):
    return controller.signal


class Heard(list):
    def __call__(self, label):
        """A listener that notes `label`."""
        return lambda _: self.append(label)


@pytest.fixture
def heard():
    return Heard()


def test_abort_calls_each_listener_once_even_if_one_fails(controller, signal):
    calls = []
    signal.throwIfAborted()
    assert repr(signal) == "<AbortSignal>"
    signal.addEventListener("abort", lambda _: 1 / 0)
    for listener in (calls.append, calls.append, pytest.fail):
        signal.addEventListener("abort", listener, {"once": True})
    signal.removeEventListener("abort", pytest.fail, False)
    with pytest.raises(ZeroDivisionError):
        controller.abort()
    controller.abort("again")
    assert calls == [node.AbortEvent(signal)]
    assert (signal.aborted, type(signal.reason), signal.event_names()) == (True, pt.AbortError, [])


@pytest.mark.parametrize("reason", ["why", 0, False, ""])
def test_any_reason_but_none_is_kept(reason):
    signal = AbortSignal.abort(reason)
    assert (signal.reason, repr(signal)) == (reason, f"<AbortSignal aborted: {reason!r}>")
    with pytest.raises(pt.AbortError) as caught:
        signal.throwIfAborted()
    assert caught.value.args == (reason,)


def test_throwing_the_reason_does_not_lengthen_its_traceback():
    signal, lengths = AbortSignal.abort(KeyError()), set()
    for _ in range(3):
        with pytest.raises(KeyError) as caught:
            signal.throwIfAborted()
        lengths.add(len(traceback.extract_tb(caught.tb)))
    assert len(lengths) == 1


@pytest.mark.parametrize("add", ["addEventListener", "on", "prepend_listener", "once"])
def test_listeners_that_are_removed_or_added_during_the_abort_do_not_run(controller, signal, add):
    def meddle(_):
        signal.removeEventListener("abort", pytest.fail)
        getattr(signal, add)("abort", pytest.fail)
        signal.onabort = None

    getattr(signal, add)("abort", pytest.fail)
    signal.onabort = pytest.fail
    signal.prepend_listener("abort", meddle)
    controller.abort()
    assert signal.event_names() == []


@pytest.mark.parametrize(
    ("values", "expected"), [(["new"], ["a", "new", "b"]), ([None, "new"], ["a", "b", "new"])]
)
def test_onabort_keeps_its_place_until_it_is_cleared(controller, signal, heard, values, expected):
    signal.addEventListener("abort", heard("a"))
    signal.onabort = heard("old")
    signal.addEventListener("abort", heard("b"))
    for value in values:
        signal.onabort = listener = value and heard(value)
        assert signal.onabort is listener
    controller.abort()
    assert heard == expected


def test_the_signal_option_removes_only_the_listener_that_it_came_with(controller, signal, heard):
    remover, again, duplicate = AbortController(), heard("again"), heard("duplicate")
    signal.addEventListener("abort", pytest.fail, {"signal": remover.signal})
    signal.addEventListener("abort", heard("keyword"), signal=remover.signal)
    signal.addEventListener("abort", heard("too late"), {"signal": AbortSignal.abort()})
    signal.addEventListener("abort", heard("itself"), {"signal": signal})
    signal.addEventListener("abort", again, {"signal": remover.signal})
    signal.removeEventListener("abort", again)
    signal.addEventListener("abort", again, True)
    signal.addEventListener("abort", duplicate)
    signal.addEventListener("abort", duplicate, {"signal": remover.signal})
    # The removals come before any of the remover's own listeners.
    remover.signal.prepend_listener("abort", lambda _: controller.abort())
    remover.abort()
    assert heard == ["again", "duplicate"]


def test_dependents_are_aborted_first_and_told_last(controller, signal, heard):
    child = AbortSignal.any([signal, signal])
    grandchild = AbortSignal.any(iter([child]))
    sibling = AbortSignal.any([signal])
    for name, each in [("sibling", sibling), ("grandchild", grandchild), ("child", child)]:
        each.addEventListener("abort", heard(name))
    signal.addEventListener("abort", lambda _: heard.append((child.reason, grandchild.reason)))
    signal.addEventListener("abort", lambda _: child.addEventListener("abort", heard("in time")))
    controller.abort("why")
    assert heard == [("why", "why"), "child", "in time", "grandchild", "sibling"]


def test_the_first_source_gives_the_reason_even_if_its_listener_aborts_another(heard):
    first, second = AbortController(), AbortController()
    both = AbortSignal.any([second.signal, first.signal])
    both.addEventListener("abort", heard("both"))
    first.signal.addEventListener("abort", lambda _: second.abort("second"))
    first.abort("first")
    assert (both.reason, heard) == ("first", ["both"])
    assert AbortSignal.any([AbortSignal.any([]), second.signal, first.signal]).reason == "second"


def test_errors_wait_for_the_dependents(controller, signal):
    signal.onabort = lambda _: 1 / 0
    AbortSignal.any([signal]).onabort = lambda _: {}["key"]
    with raises_flat(ZeroDivisionError, KeyError):
        controller.abort()


def test_bad_arguments(controller, signal):
    with pytest.raises(TypeError, match="expected an AbortSignal"):
        AbortSignal.any([AbortSignal.abort(), controller])
    with pytest.raises(TypeError, match="expected an AbortSignal"):
        signal.addEventListener("abort", nothing, {"signal": controller})
    with pytest.raises(TypeError, match="expected a function"):
        signal.onabort = 5


def test_a_long_chain_needs_no_recursion(controller, signal):
    chain = [signal]
    for _ in range(3000):
        chain.append(AbortSignal.any([chain[-1], AbortController().signal]))
    controller.abort()
    assert all(each.aborted for each in chain)


async def test_an_async_listener_is_spawned(controller, signal, heard):
    async def listener(event):
        await trio.lowlevel.checkpoint()
        heard.append(event.type)

    async with pt.open_loop():
        signal.onabort = listener
        controller.abort()
    assert heard == ["abort"]


@pytest.mark.parametrize("ending", ["never listened", "removed", "other source", "signal option"])
def test_a_source_does_not_keep_a_dependent_that_nobody_can_observe(signal, ending):
    other = AbortController()
    dependent = AbortSignal.any([signal, other.signal] if ending == "other source" else [signal])
    if ending != "never listened":
        dependent.addEventListener("abort", nothing, {"signal": other.signal})
        dependent.removeEventListener("abort", nothing) if ending == "removed" else other.abort()
    reference = weakref.ref(dependent)
    del dependent
    assert is_freed(reference)


def test_dependents_leave_nothing_in_their_source(signal):
    def count_objects():
        for _ in range(1000):
            other = AbortController()
            AbortSignal.any([signal])
            AbortSignal.any([signal, other.signal]).onabort = nothing
            other.signal.addEventListener("abort", nothing, {"signal": signal})
            other.abort()
        gc.collect()
        return len(gc.get_objects())

    before = count_objects()
    assert count_objects() < before + 200


def test_a_dependent_with_a_listener_lives_as_long_as_a_source(heard):
    controllers = [AbortController(), AbortController()]
    references = []
    for n in range(2):
        dependent = AbortSignal.any([AbortSignal.any([controllers[n].signal])])
        dependent.addEventListener("abort", heard(n))
        references.append(weakref.ref(dependent))
    del dependent, controllers[1]
    assert [is_freed(reference) for reference in references] == [False, True]
    controllers[0].abort()
    assert (heard, is_freed(references[0])) == ([0], True)


def test_the_signal_option_does_not_keep_its_target():
    remover, target = AbortController(), AbortSignal()
    target.addEventListener("abort", nothing, {"signal": remover.signal})
    reference, (entry,) = weakref.ref(target), target.raw_listeners("abort")
    del target
    assert is_freed(reference)
    remover.abort()
    assert entry.listener is nothing


async def test_a_timeout_lives_while_anything_can_observe_it(clock, controller, signal, heard):
    async with pt.open_loop():
        AbortSignal.timeout(1).addEventListener("abort", heard("listener"))
        AbortSignal.any([AbortSignal.any([AbortSignal.timeout(2)])]).onabort = heard("dependent")
        polled = AbortSignal.any([AbortSignal.timeout(3)])
        signal.addEventListener("abort", pytest.fail, {"signal": AbortSignal.timeout(4)})
        gc.collect()
        await trio.sleep(1)
        controller.abort()
    assert (heard, type(polled.reason)) == (["listener", "dependent"], TimeoutError)


async def test_a_dropped_timeout_clears_its_timer(controller, signal):
    async with pt.open_loop() as loop:
        AbortSignal.timeout(60_000)
        AbortSignal.timeout(60_000).on("abort", nothing).off("abort", nothing)
        either = AbortSignal.any([signal, AbortSignal.timeout(60_000)]).on("abort", nothing)
        assert len(loop.handles()) == 1
        controller.abort()
        assert (either.aborted, loop.handles()) == (True, [])


@pytest.mark.parametrize("by", ["collector", "thread"])
async def test_a_timeout_that_is_dropped_at_an_uncertain_moment_runs_out(clock, by):
    async with pt.open_loop() as loop:
        holder = [AbortSignal.timeout(5)]
        reference = weakref.ref(holder[0])
        if by == "thread":
            thread = threading.Thread(target=holder.clear)
            thread.start()
            thread.join()
        holder.append(holder)
        del holder
        assert (is_freed(reference), len(loop.handles())) == (True, 1)
        await trio.sleep(1)
        assert loop.handles() == []


async def test_a_timeout_ends_with_its_scope(clock):
    async with pt.open_loop():
        async with pt.open_scope():
            reference = weakref.ref(AbortSignal.timeout(5).on("abort", pytest.fail))
        assert is_freed(reference)
