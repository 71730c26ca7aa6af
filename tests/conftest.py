import socket

import pytest
import sizes
import systems
import trio.testing

from phasetrio._core import Observer

pytest_plugins = ["pytester"]


def pytest_addoption(parser):
    parser.addoption("--stress", action="store_true", help="run the random tests at full length")


def pytest_configure(config):
    sizes.is_stress = config.getoption("stress")


def pytest_collection_modifyitems(items):
    for item in items:
        for name, applies in [("posix", systems.WINDOWS), ("not_on_wine", systems.WINE)]:
            if applies and (mark := item.get_closest_marker(name)):
                item.add_marker(pytest.mark.skip(reason=f"{name}: {mark.args[0]}"))


@pytest.fixture(params=range(10))
def shuffled():
    """Repeat a test, since trio runs each batch of tasks in a random order."""


@pytest.fixture
def clock():
    """Virtual time that jumps whenever every task is asleep. `jump` stands for blocking."""
    return trio.testing.MockClock(autojump_threshold=0)


@pytest.fixture(params=["fast", "general"])
def both_paths(request):
    """Run a test on the fast paths, then on the general ones, which any observer forces."""
    observers = [Observer()] if request.param == "general" else []
    Observer.everywhere += observers
    yield
    for observer in observers:
        Observer.everywhere.remove(observer)


@pytest.fixture
def names(monkeypatch):
    """A resolver that knows only what the test tells it."""
    table, real = {}, socket.getaddrinfo

    def getaddrinfo(host, port, **options):
        if options["flags"] & socket.AI_NUMERICHOST:
            return real(host, port, **options)
        if host not in table:
            raise socket.gaierror(socket.EAI_NONAME, "Name not known")
        return [(socket.AF_INET, 0, 0, "", address) for address in table[host]]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    return table
