import pytest
import trio.testing

from phasetrio._core import Observer

pytest_plugins = ["pytester"]


@pytest.fixture(params=range(10))
def shuffled():
    """Repeat a test, since trio runs each batch of tasks in a random order."""


@pytest.fixture
def clock():
    """Virtual time that jumps whenever every task is asleep. `jump` stands for blocking."""
    return trio.testing.MockClock(autojump_threshold=0)


@pytest.fixture(params=["fast", "general"])
def both_paths(request):
    """Run a test on the fast paths, then on their twins, which any observer forces."""
    observers = [Observer()] if request.param == "general" else []
    Observer.everywhere += observers
    yield
    for observer in observers:
        Observer.everywhere.remove(observer)
