"""What we use of pytest's and pytest-trio's private names is still there.

If one of these fails, that project has changed. The tests of the plugin check the effects.
"""

import unittest

import pytest
import pytest_trio
import trio

from phasetrio.testing._plugin import pytest_internals as internals


def test_a_marked_test_is_known_by_its_fixture_definitions(request):
    assert "request" in request.node._fixtureinfo.argnames
    assert not internals.is_marked(request.node)


async def test_our_own_fixture_counts_as_the_mark(request, order):
    assert internals.is_marked(request.node)


def test_an_items_hooks_can_be_overridden(request):
    with internals.overriding_hooks(request.node, pytest_runtest_logreport=print):
        assert request.node.ihook.pytest_runtest_logreport is print
    assert request.node.ihook.pytest_runtest_logreport is not print


class TestAMethod:
    def test_what_it_takes_to_run_it_again_is_there(self, request):
        item = request.node
        assert internals.report_sections(item) is vars(item)["_report_sections"]
        assert item._obj.__self__ is self is vars(item).get("_instance", self)
        assert callable(item._initrequest)
        assert callable(item.session._setupstate.teardown_exact)


class TestAUnittestMethod(unittest.TestCase):
    @pytest.fixture(autouse=True)
    def _remember_item(self, request):
        self.item = request.node

    def test_its_errors_are_kept_on_the_item(self):
        with pytest.raises(KeyError) as caught:
            raise KeyError
        self.item.addError(self, (caught.type, caught.value, caught.tb))
        assert internals.take_unittest_errors(self.item) == [caught.value]


@pytest_trio.trio_fixture
def trio_resource():
    return None


async def test_a_trio_fixture_is_recognised_and_keeps_a_set_of_its_users(request, trio_resource):
    fixture = request.getfixturevalue("trio_resource")
    assert internals.count_trio_fixtures(request.node) == 1
    assert isinstance(fixture.user_done_events, set)


def test_pytest_trio_can_wrap_a_tests_function(request):
    async def test():
        ran.append(trio.lowlevel.in_trio_run())

    ran = []
    request.node.add_marker(pytest.mark.trio)
    internals.trio_runner(request.node, test)()
    assert ran == [True]
