"""`Thenable` follows the resolution procedure of Promises/A+, section 2.3."""

import pytest
from core_support import Log, nothing, throw

import phasetrio as pt

pytestmark = pytest.mark.usefixtures("both_paths")


class Foreign(pt.Thenable):
    def __init__(self, then):
        self.then = then


def giving(value):
    return Foreign(lambda resolve, _: resolve(value))


ADOPTERS = {
    "resolve": pt.Promise.resolve,
    "executor": lambda value: pt.Promise(lambda resolve, _: resolve(value)),
    "then": lambda value: pt.Promise.resolve().then(lambda _: value),
    "try_": lambda value: pt.Promise.try_(lambda: value),
    "race": lambda value: pt.Promise.race([value]),
}


@pytest.mark.parametrize("adopt", ADOPTERS.values(), ids=ADOPTERS)
async def test_the_first_call_wins_and_a_late_throw_is_ignored(adopt, clock):
    def fulfils_late(resolve, reject):
        resolve(Foreign(lambda inner, _: pt.set_timeout(inner, 1, giving("first"))))
        resolve("second")
        reject(OSError())
        raise OSError

    def rejects(resolve, reject):
        reject(KeyError())
        resolve("second")

    async with pt.open_loop():
        assert await adopt(Foreign(fulfils_late)) == "first"
        for then in (rejects, lambda *_: throw(KeyError())):
            with pytest.raises(KeyError):
                await adopt(Foreign(then))


async def test_then_is_read_once_and_at_once_but_called_as_a_job():
    class Counting(pt.Thenable):
        @property
        def then(self):
            log("read")
            return lambda resolve, _: (log("called"), resolve())

    class Broken(pt.Thenable):
        then = property(lambda _: throw(KeyError()))

    log = Log()
    async with pt.open_loop():
        promise = pt.Promise.resolve(Counting())
        assert log == ["read"]
        await promise
        assert log == ["read", "called"]
        with pytest.raises(KeyError):
            await pt.Promise.resolve(Broken())


async def test_only_subclasses_and_registered_classes_are_adopted():
    class Duck:
        def then(self, resolve, _):
            resolve("adopted")

    async with pt.open_loop():
        for value in (Duck(), Foreign(5), pt.Thenable()):
            assert await pt.Promise.resolve(value) is value
        pt.Thenable.register(Duck)
        assert await pt.Promise.resolve(Duck()) == "adopted"
        assert isinstance(pt.Promise.resolve(), pt.Thenable)


def test_the_jobs_count_as_in_node():
    @pt.async_function
    async def awaits():
        await giving(None)

    def count(_=None):
        log(f"round {sum(each.startswith('round') for each in log) + 1}")

    def main():
        pt.Promise.resolve().then(count).then(count).then(count).then(count)
        pt.Promise.resolve(giving("resolved")).then(log)
        awaits().then(lambda _: log("awaited"))

    log = Log()
    pt.run(main)
    assert log == ["round 1", "round 2", "resolved", "round 3", "awaited", "round 4"]


async def test_an_endless_thenable_does_not_trap_a_cancelled_scope():
    endless = Foreign(lambda resolve, _: resolve(endless))
    async with pt.open_scope() as scope:
        promise = pt.Promise.resolve(endless)
        scope.cancel_scope.cancel()
    with pytest.raises(pt.AbortError):
        await promise


async def test_a_thenable_is_not_called_once_its_scope_has_exited():
    async with pt.open_loop():
        async with pt.open_scope():
            promise, resolve, _ = pt.Promise.with_resolvers()
        resolve(Foreign(nothing))
        with pytest.raises(pt.AbortError):
            await promise


async def test_a_class_that_cannot_be_hashed_is_a_plain_value():
    class Unhashable(type):
        def __eq__(cls, other):
            return cls is other

    value = Unhashable("Odd", (), {})()
    async with pt.open_loop():
        assert await pt.Promise.resolve(value).then(lambda same: same) is value
