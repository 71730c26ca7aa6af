"""Each bug of the replicated store is found, replays, and needs the fault that it says."""

import importlib
from functools import partial
from pathlib import Path

import pytest
from sizes import size

from phasetrio.testing import explore, replay

# The fault that each needs, and the class that has it.
BUGS = {
    "no_fault": ("client", "TakesAnyReply"),
    "partition": ("client", "SettlesForOne"),
    "crash": ("replica", "RepliesBeforeSaving"),
}


@pytest.fixture
def program(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    example = importlib.import_module("test_replicated_store")

    def make(fault, bug=None, **options):
        classes = {bug[0]: getattr(example.store, bug[1])} if bug else {}
        return partial(example.read_after_writes, getattr(example, fault), **classes, **options)

    return make


@pytest.mark.parametrize("seed", range(size(1, stress=10)))
@pytest.mark.parametrize("fault", BUGS)
def test_it_is_found_and_replays(program, fault, seed):
    main = program(fault, BUGS[fault])
    [failure] = explore(main, max_runs=1000, seed=seed, max_failures=1).failures
    words = {"no_fault": "delayed", "partition": "by the partition", "crash": "restarted"}
    assert words[fault] in failure.details
    for _ in range(3):
        with pytest.raises(AssertionError, match=str(failure.error).splitlines()[0]):
            replay(main, failure.schedule)


@pytest.mark.parametrize("fault", BUGS)
def test_it_is_not_found_without_its_fault(program, fault):
    options = {"latency": 0.001} if fault == "no_fault" else {}
    main = program("no_fault", BUGS[fault], **options)
    assert not explore(main, max_runs=size(30, stress=1000)).failures


@pytest.mark.parametrize("fault", BUGS)
def test_the_mended_store_passes(program, fault):
    assert not explore(program(fault), max_runs=size(30, stress=1000), seed=1).failures
