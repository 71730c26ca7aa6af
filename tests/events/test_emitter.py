"""`EventEmitter`, which needs no loop."""

import dataclasses
import random

import pytest
import trio
from call_counting import calls_made

import phasetrio as pt
from phasetrio import events
from phasetrio._core import Observer, live_loop
from phasetrio.events import EventEmitter


def test_listeners_are_called_in_order_with_duplicates():
    emitter, calls = EventEmitter(), []
    assert emitter.emit("x") is False
    emitter.on("x", calls.append).add_listener("x", calls.append)
    emitter.prepend_listener("x", lambda _: calls.append("first"))
    emitter.prepend_once_listener("x", lambda _: calls.append("once"))
    assert emitter.emit("x", 1) is True
    emitter.emit("x", 2)
    assert calls == ["once", "first", 1, 1, "first", 2, 2]
    assert (emitter.listener_count("x"), emitter.listener_count("x", calls.append)) == (3, 2)


def test_emit_works_on_a_snapshot():
    emitter, calls = EventEmitter(), []
    emitter.once("x", lambda _: emitter.off("x", calls.append).on("x", pytest.fail))
    emitter.on("x", calls.append).emit("x", 1)
    assert (calls, emitter.listeners("x")) == ([1], [pytest.fail])


def test_a_once_listener_runs_once_under_a_nested_emit():
    emitter, calls = EventEmitter(), []
    emitter.on("x", lambda depth: depth and emitter.emit("x", 0)).once("x", calls.append)
    emitter.emit("x", 1)
    assert calls == [0]


def test_the_last_match_is_removed():
    emitter = EventEmitter().on("x", print).on("x", repr).once("x", print)
    assert emitter.raw_listeners("x")[-1].listener is print
    assert emitter.listeners("x") == [print, repr, print]
    assert emitter.off("x", print).off("x", len).raw_listeners("x") == [print, repr]
    assert emitter.off("x", print).off("x", repr).event_names() == []


def test_a_listeners_error_skips_the_rest():
    emitter = EventEmitter().on("x", lambda: 1 / 0).on("x", pytest.fail)
    with pytest.raises(ZeroDivisionError):
        emitter.emit("x")


def test_an_unheard_error_is_raised_even_if_monitored():
    seen, error = [], KeyError()
    assert repr(events.ERROR_MONITOR) == "ERROR_MONITOR"
    emitter = EventEmitter().on(events.ERROR_MONITOR, seen.append)
    with pytest.raises(KeyError):
        emitter.emit("error", error)
    with pytest.raises(events.UnhandledErrorEvent, match="'text'") as caught:
        emitter.emit("error", "text")
    assert emitter.on("error", lambda _: seen.append("handled")).emit("error", 5)
    assert (seen, caught.value.context) == ([error, "text", 5, "handled"], "text")


@pytest.mark.parametrize(
    ("adding", "removed"), [("new_listener", "remove_listener"), ("newListener", "removeListener")]
)
def test_changes_are_announced(adding, removed):
    emitter, seen = EventEmitter(), []

    def note(name, listener):
        if name == "x":
            seen.append((listener, emitter.listener_count("x")))

    emitter.on(removed, note).on(adding, note).once("x", print).on("x", repr)
    emitter.off("x", len).remove_all_listeners()
    assert seen == [(print, 0), (repr, 1), (repr, 1), (print, 0)]
    assert emitter.event_names() == []


def test_too_many_listeners_warn_once_at_the_callers_line():
    emitter = EventEmitter()
    for _ in range(10):
        emitter.on("x", print)
    with pytest.warns(events.MaxListenersExceededWarning, match="11 listeners for 'x'") as caught:
        emitter.once("x", print)
    assert caught[0].filename == __file__
    assert emitter.on("x", print).listener_count("x") == 12
    assert emitter.set_max_listeners(0).get_max_listeners() == 0
    for _ in range(20):
        emitter.on("y", print)
    with pytest.raises(ValueError, match="0 or more"):
        emitter.set_max_listeners(-1)
    emitter.remove_all_listeners("x").set_max_listeners(1).on("x", print)
    with pytest.warns(events.MaxListenersExceededWarning, match="2 listeners"):
        emitter.on("x", print)


@pytest.mark.parametrize("method", ["on", "once", "prepend_once_listener", "off"])
def test_a_listener_must_be_callable(method):
    with pytest.raises(TypeError, match="expected a function"):
        getattr(EventEmitter(), method)("x", None)


def test_a_dataclass_can_be_an_emitter():
    @dataclasses.dataclass
    class Job(EventEmitter):
        name: str

    first, second = Job("a").on("x", lambda: None), Job("b")
    assert (first.emit("x"), second.emit("x")) == (True, False)


@dataclasses.dataclass
class Unhashable:
    """A listener that equals any other with its number."""

    number: int
    calls: list

    def __call__(self):
        self.calls.append(self.number)


@pytest.mark.parametrize("seed", range(10))
def test_any_number_of_listeners_behaves_as_a_list(seed):
    rng, calls = random.Random(seed), []
    emitter, model = EventEmitter().set_max_listeners(0), []
    functions = [lambda n=n: calls.append(n) for n in range(8)]

    def listener_for(n):
        return functions[n] if n < 8 else Unhashable(n, calls)

    for step in range(600):
        n, once, growing = rng.randrange(12), rng.random() < 0.3, step % 300 < 130
        if rng.random() < 0.03:
            calls.clear()
            emitter.emit("x")
            assert calls == [each for each, _ in model]
            model = [entry for entry in model if not entry[1]]
        elif (rng.random() < 0.15) == growing:
            emitter.off("x", listener_for(n))
            if places := [index for index, (each, _) in enumerate(model) if each == n]:
                del model[places[-1]]
        elif rng.random() < 0.5:
            (emitter.once if once else emitter.on)("x", listener_for(n))
            model.append((n, once))
        else:
            add = emitter.prepend_once_listener if once else emitter.prepend_listener
            add("x", listener_for(n))
            model.insert(0, (n, once))
        assert emitter.listeners("x") == [listener_for(each) for each, _ in model]
        assert emitter.listener_count("x", listener_for(n)) == sum(m == n for m, _ in model)
        assert emitter.event_names() == (["x"] if model else [])


def test_many_listeners_are_a_snapshot_too():
    emitter, calls = EventEmitter().set_max_listeners(0), []
    emitter.on("x", lambda _: emitter.remove_all_listeners("x").on("x", pytest.fail))
    for _ in range(100):
        emitter.on("x", calls.append)
    emitter.emit("x", 1)
    assert (calls, emitter.listeners("x")) == ([1] * 100, [pytest.fail])


@pytest.mark.parametrize("same", [False, True])
@pytest.mark.parametrize("add", ["once", "prepend_once_listener"])
@pytest.mark.parametrize("how", ["emit", "off", "remove_all"])
def test_the_work_for_each_listener_does_not_grow(how, add, same):
    def work(count):
        emitter = EventEmitter().set_max_listeners(0)
        listeners = [int if same else lambda: None for _ in range(count)]
        for listener in listeners:
            getattr(emitter, add)("x", listener)
        random.Random(0).shuffle(listeners)
        if how == "off":
            for listener in listeners:
                emitter.off("x", listener)
        else:
            emitter.emit("x") if how == "emit" else emitter.remove_all_listeners()
        assert emitter.event_names() == []

    assert calls_made(work, 2000) < 12 * calls_made(work, 200)


def test_a_subclass_sees_every_change():
    class Watched(EventEmitter):
        def on(self, name, listener):
            seen.append("on")
            return super().on(name, listener)

        def prepend_listener(self, name, listener):
            seen.append("prepend")
            return super().prepend_listener(name, listener)

        def remove_listener(self, name, listener):
            seen.append("remove")
            return super().remove_listener(name, listener)

    seen = []
    emitter = Watched().add_listener("x", int).once("x", int).prepend_once_listener("y", int)
    emitter.off("y", int).emit("x")
    emitter.remove_all_listeners()
    assert seen == ["on", "on", "prepend", "remove", "remove", "remove"]


async def test_an_observer_is_told_of_each_listener_just_before_its_call():
    seen, observer = [], Observer()
    observer.calling = lambda *told: seen.append(told)
    emitter = EventEmitter().once("x", seen.append).on("x", seen.extend)
    async with pt.open_loop():
        live_loop().observe(observer)
        emitter.emit("x", "a")
    assert seen == [(seen.append, "x"), "a", (seen.extend, "x"), "a"]


async def test_a_cancelled_listener_is_no_error_to_capture():
    emitter = EventEmitter(capture_rejections=True).on("x", trio.sleep_forever)
    errors = []
    async with pt.open_scope() as scope:
        emitter.on("error", errors.append).emit("x")
        scope.cancel_scope.cancel()
    assert errors == []


async def fail_later(*_):
    await trio.lowlevel.checkpoint()
    raise KeyError


async def test_an_async_listener_belongs_to_the_scope_of_the_emit():
    emitter = EventEmitter().on("x", fail_later)
    async with pt.open_loop():
        with pytest.raises(ExceptionGroup) as caught:
            async with pt.open_scope():
                emitter.emit("x")
    assert caught.group_contains(KeyError, match="fail_later")


def test_an_async_listener_without_a_loop_is_an_error():
    with pytest.raises(pt.NoLoopError, match="fail_later for 'x' is async"):
        EventEmitter().on("x", fail_later).emit("x")


@pytest.mark.parametrize("listener", [fail_later, lambda: pt.Promise.reject(KeyError())])
async def test_captured_rejections_become_errors_but_do_not_loop(listener):
    errors, unhandled = [], []
    emitter = EventEmitter(capture_rejections=True).on("x", listener)
    emitter.on("error", errors.append).on("error", fail_later)
    async with pt.open_loop(on_unhandled_rejection=lambda error, _: unhandled.append(error)):
        emitter.emit("x")
    assert [type(error) for error in errors + unhandled] == [KeyError, KeyError]
