import pytest
import trio.testing

pytest_plugins = ["pytester"]


@pytest.fixture(params=range(10))
def shuffled():
    """Repeat a test, since trio runs each batch of tasks in a random order."""


@pytest.fixture
def clock():
    """Virtual time that jumps whenever every task is asleep. `jump` stands for blocking."""
    return trio.testing.MockClock(autojump_threshold=0)
