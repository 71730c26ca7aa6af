"""Random trees of scopes, handles, tasks, errors and cancellations keep every promise we make.

machine.py holds the model and its checks. PHASETRIO_MACHINE_SEED sets another seed.
"""

import itertools
import os
import random

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from hypothesis.stateful import run_state_machine_as_test as run_as_test
from machine import HANDLES, JOBS, STYLES, World
from sizes import size
from systems import WINDOWS

from phasetrio._core.phases.callbacks import CloseCallback
from phasetrio._core.phases.poller import Poller
from phasetrio._core.promises.settling import Settleable
from phasetrio._core.scheduling.scope import ScopeState

RUNS = size(300, stress=100_000)
SEED = int(os.environ.get("PHASETRIO_MACHINE_SEED", "0"))

# Hypothesis remembers every run of a search, so a long one is made of many short ones.
RUNS_PER_SEARCH = 1000


def random_action(rng, depth):
    """What a callback does. One draw from Hypothesis for all of it keeps runs cheap."""
    number, flag = rng.randrange(4), rng.random() < 0.3
    simple = [
        ("nothing",),
        ("raise",),
        ("leave",),
        ("cancel", number, flag),
        ("touch", number, rng.choice(["cancel", "ref", "unref", "refresh"])),
        ("resolve", number),
        ("open", rng.choice(STYLES), flag, rng.random() < 0.5),
    ]
    if depth == 0 or rng.random() < 0.5:
        return rng.choice(simple)
    inner = random_action(rng, depth - 1)
    return rng.choice(
        [
            ("both", random_action(rng, depth - 1), inner),
            ("job", rng.choice(JOBS), number, inner),
            ("handle", rng.choice(HANDLES), number, rng.random() < 0.3, flag, inner),
        ]
    )


NUMBER = range(4)
FLAG = [False, True]
PASSES = [0, 1, 2, 3, 8]

actions = st.integers(0, 1 << 16).map(lambda seed: random_action(random.Random(seed), 3))


def one_of_each(*choices):
    """A tuple in a single draw, since draws are most of the cost of a run."""
    return st.sampled_from(list(itertools.product(*choices)))


class Machine(RuleBasedStateMachine):
    """Most rules give an order to some block's body, and then run trio for some passes."""

    world = None
    runs = 0

    @initialize(options=one_of_each(["plain", "debug", "shared"], FLAG))
    def start(self, options):
        loop, self.gently = options
        self.world = World(debug=loop == "debug", shared=loop == "shared")

    def order(self, block, passes, *action):
        self.world.tell(block, action)
        self.world.run(passes)

    @rule(order=one_of_each(NUMBER, [5], ["open"], STYLES, FLAG, FLAG))
    def open(self, order):
        self.order(*order)

    @rule(order=one_of_each(NUMBER, PASSES, ["handle"], HANDLES, NUMBER, FLAG, FLAG), then=actions)
    def schedule(self, order, then):
        self.order(*order, then)

    @rule(order=one_of_each(NUMBER, PASSES, ["job"], JOBS, NUMBER), then=actions)
    def queue(self, order, then):
        self.order(*order, then)

    @rule(order=one_of_each(NUMBER, PASSES), action=actions)
    def act(self, order, action):
        self.order(*order, *action)

    @rule(order=one_of_each(NUMBER, [1], ["deadline"], NUMBER, NUMBER))
    def set_deadline(self, order):
        self.order(*order)

    @rule(
        order=one_of_each(
            NUMBER, [1], ["both"], [("nothing",), ("promise",)], [("wait", n) for n in NUMBER]
        )
    )
    def wait(self, order):
        self.order(*order)

    @rule(time=one_of_each(NUMBER, [1, 2, 4, 8, 16]))
    def let_time_pass(self, time):
        ms, passes = time
        self.world.clock.jump(ms / 1000)
        self.world.run(passes)

    def teardown(self):
        if self.world is not None:
            Machine.runs += 1
            self.world.finish(self.gently)
            assert self.world.violations == [], "; ".join(self.world.violations)


def search(seed, runs, phases=(hypothesis.Phase.generate, hypothesis.Phase.shrink)):
    settings = hypothesis.settings(
        max_examples=runs,
        stateful_step_count=15,
        phases=phases,
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    run_as_test(hypothesis.seed(seed)(lambda: Machine()), settings=settings)


@pytest.mark.parametrize("done", range(0, RUNS, RUNS_PER_SEARCH))
def test_no_violation(done):
    runs, Machine.runs = min(RUNS_PER_SEARCH, RUNS - done), 0
    search(f"{SEED}/{done}", runs)
    assert Machine.runs >= runs


def ignore(*_):
    pass


def close_twice(self, origin, queue=CloseCallback.queue):
    queue(CloseCallback(self._scope, self._fn, self._args, self._context), origin)
    queue(self, origin)


def report_twice(self, error, notes=(), report=ScopeState.report):
    report(self, error, notes)
    report(self, error, notes)


def stop_but_spare_timers(self, stop=ScopeState._stop):
    spared = [handle for handle in self.handles if handle.kind == "timeout" and handle.has_ref()]
    for handle in spared:
        del self.handles[handle]
    stop(self)
    self.handles.update(dict.fromkeys(spared))


def keep_selector(self, kept=[]):  # noqa: B006
    kept[:] = [self._selector]


FAULTS = {
    "a cancel spares timers": (ScopeState, "_stop", stop_but_spare_timers, "after its scope's"),
    "no close callback": (CloseCallback, "queue", ignore, "close callback"),
    "two close callbacks": (CloseCallback, "queue", close_twice, "did not run once"),
    "an error is lost": (ScopeState, "report", ignore, "surface once"),
    "an error is doubled": (ScopeState, "report", report_twice, "surface once"),
    "a rejection is lost": (Settleable, "_report_if_unhandled", ignore, "surface once"),
    "a waiter is stranded": (Settleable, "_loop_ended", ignore, "hang"),
    "a descriptor leaks": (Poller, "close", keep_selector, "descriptor is left"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(fault, monkeypatch):
    if WINDOWS and fault == "a descriptor leaks":
        pytest.skip("posix: only there has the selector a descriptor")
    *patch, message = FAULTS[fault]
    monkeypatch.setattr(*patch)
    with pytest.raises((AssertionError, BaseExceptionGroup)) as caught:
        search(0, 2000, phases=[hypothesis.Phase.generate])
    errors = getattr(caught.value, "exceptions", [caught.value])
    assert any(message in str(error) for error in errors), errors
