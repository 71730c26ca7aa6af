"""A pytest plugin that runs trio's own tests with `phasetrio.open_nursery` in place of trio's.

`nox -s published` uses it. Only calls from test modules are redirected, since trio itself opens
nurseries before there is a run to join.
"""

import sys

import pytest
import trio

import phasetrio

# The tests that can tell the two apart, and how. docs/reference/scopes.md lists the same.
DIFFERENCES = {
    "test_current_statistics": "it counts all tasks, and the shared loop has some",
    "test_lock_handover": "it counts the entries of a private table, which we also use",
}

_calls = []


def open_nursery(strict_exception_groups=None, *, trios=trio.open_nursery):
    if "._tests." not in sys._getframe(1).f_globals["__name__"]:
        return trios(strict_exception_groups)
    _calls.append(None)
    return phasetrio.open_nursery(strict_exception_groups=strict_exception_groups)


def pytest_configure():
    trio.open_nursery = trio._core.open_nursery = open_nursery


def pytest_collection_modifyitems(items):
    for item in items:
        if reason := DIFFERENCES.get(item.originalname):
            item.add_marker(pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(autouse=True)
def _count_calls(request):
    _calls.clear()
    yield
    if _calls:
        request.node.user_properties.append(("stand_in", len(_calls)))
