"""The shortcuts that make common cases fast give the same results as the long way."""

import time

import pytest
import trio

import phasetrio as pt


@pytest.mark.usefixtures("both_paths")
def test_immediates_are_listed_in_order_whenever_somebody_asks():
    seen = []

    def look():
        handles.append(pt.set_immediate(int))
        seen.append(pt.current_loop().handles() == handles[1:])

    def main():
        handles.extend([pt.set_immediate(look), pt.set_immediate(int), pt.set_immediate(int)])

    handles = []
    pt.run(main)
    assert seen == [True]
    assert not any(handle.active or handle.callback for handle in handles)


@pytest.mark.usefixtures("both_paths")
@pytest.mark.parametrize("action", ["unref", "ref", "cancel"])
def test_an_immediate_that_acts_on_itself_leaves_the_count_right(action, clock):
    fired = []

    def main():
        handle = pt.set_immediate(lambda: getattr(handle, action)())
        pt.set_timeout(fired.append, 1, "ref'd")
        pt.set_timeout(fired.append, 2, "unref'd").unref()

    pt.run(main, clock=clock)
    assert fired == ["ref'd"]


@pytest.mark.usefixtures("both_paths")
def test_a_long_chain_of_immediates_counts_iterations_and_lets_each_phase_in(clock):
    log = []
    visitors = {
        100: lambda: (pt.set_timeout(note), clock.jump(0.001)),
        200: lambda: pt.set_pending(note),
    }

    def note():
        log.append((pt.current_phase(), pt.current_loop().iteration))

    def link(number):
        assert pt.current_loop().iteration == number
        visitors.get(number, int)()
        if number < 300:
            pt.set_immediate(link, number + 1)

    def main():
        pt.set_immediate(link, 1)
        return pt.current_loop()

    loop = pt.run(main, clock=clock)
    assert log == [(pt.Phase.TIMERS, 101), (pt.Phase.PENDING, 201)]
    assert loop.statistics().callbacks[pt.Phase.CHECK] == 300


def test_a_deadline_on_the_real_clock_is_in_trios_terms():
    def main():
        before = trio.current_time()
        timer = pt.set_timeout(lambda: times.append(trio.current_time()), 0.002)
        times.extend([before + 0.001, timer.deadline])

    times = []
    pt.run(main)
    assert times == sorted(times)


def test_a_clock_of_the_users_own_is_obeyed():
    class Fast(trio.abc.Clock):
        def start_clock(self):
            pass

        def current_time(self):
            return time.monotonic() * 1e5

        def deadline_to_sleep_time(self, deadline):
            return (deadline - self.current_time()) / 1e5

    async def main():
        start = trio.current_time()
        await pt.timers.sleep(1000)
        return trio.current_time() - start

    assert pt.run(main, clock=Fast()) >= 1000
