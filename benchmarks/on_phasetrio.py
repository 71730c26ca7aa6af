"""The workloads on phasetrio, with default options. Each returns how much it got done."""

import socket

import trio
from common import CONNECTIONS, IN_FLIGHT, MESSAGE, Tally, delays, nothing, serve_requests

import phasetrio as pt
from phasetrio import net


def run(workload, count):
    runner = trio.run if workload.__name__.endswith("_no_loop") else pt.run
    result = runner(workload, count)
    return result.done if isinstance(result, Tally) else result


def _relay(schedule, count, in_flight):
    tally = Tally()
    last = count - in_flight

    def step():
        tally.done += 1
        if tally.done <= last:
            schedule(step)

    for _ in range(in_flight):
        schedule(step)
    return tally


def tick_chain(count):
    return _relay(pt.next_tick, count, 1)


def ticks_in_flight(count):
    return _relay(pt.next_tick, count, IN_FLIGHT)


def immediate_chain(count):
    return _relay(pt.set_immediate, count, 1)


def immediates_in_flight(count):
    return _relay(pt.set_immediate, count, IN_FLIGHT)


def timers_fired(count):
    tally = Tally()
    add = tally.add
    for delay in delays(count):
        pt.set_timeout(add, delay)
    return tally


def timers_cleared(count):
    timers = [pt.set_timeout(nothing, delay) for delay in delays(count)]
    for timer in timers:
        timer.cancel()
    return len(timers) - len(pt.current_loop().handles())


def refresh(count):
    timer = pt.set_timeout(nothing, 60)
    first = timer.deadline
    for _ in range(count):
        timer.refresh()
    moved = timer.deadline > first
    timer.cancel()
    return count * moved


def promise_chain(count):
    tally = Tally()

    def step(_):
        tally.done += 1
        if tally.done < count:
            pt.Promise.resolve().then(step)

    pt.Promise.resolve().then(step)
    return tally


async def await_promise(count):
    done = 0
    for _ in range(count):
        promise, resolve, _ = pt.Promise.with_resolvers()
        pt.next_tick(resolve, 1)
        done += await promise
    return done


async def await_settled(count):
    done, promise = 0, pt.Promise.resolve(1)
    for _ in range(count):
        done += await promise
    return done


async def await_spawn(count):
    async def one():
        return 1

    done = 0
    for _ in range(count):
        done += await pt.spawn(one)
    return done


async def _request_by_open_scope():
    async with pt.open_scope() as scope:
        pt.set_timeout(nothing, 30)
        await trio.lowlevel.checkpoint()
        scope.cancel_scope.cancel()


async def _request_by_scope_of():
    async with trio.open_nursery() as nursery:
        pt.scope_of(nursery).set_timeout(nothing, 30)
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()


async def _request_by_open_nursery():
    async with pt.open_nursery() as nursery:
        pt.set_timeout(nothing, 30)
        await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()


async def request_open_scope(count):
    return await serve_requests(_request_by_open_scope, count)


async def request_scope_of(count):
    return await serve_requests(_request_by_scope_of, count)


async def request_open_nursery_no_loop(count):
    return await serve_requests(_request_by_open_nursery, count)


async def request_scope_of_no_loop(count):
    return await serve_requests(_request_by_scope_of, count)


async def request_open_scope_no_loop(count):
    return await serve_requests(_request_by_open_scope, count)


async def open_scope(count):
    done = 0
    for _ in range(count):
        async with pt.open_scope():
            done += 1
    return done


def ping_pong(count):
    tally = Tally()
    last = count - CONNECTIONS

    def bounce(end):
        data = end.recv(64)
        tally.done += 1
        if tally.done <= last:
            end.send(data)
        elif tally.done == count:
            for watcher in watchers:
                watcher.close()

    pairs = [socket.socketpair() for _ in range(CONNECTIONS)]
    ends = [end for pair in pairs for end in pair]
    watchers = [pt.watch_readable(end, bounce, end, on_close=end.close) for end in ends]
    for first, _ in pairs:
        first.send(MESSAGE)
    return tally


def echo(count, create_server=net.create_server, connect=net.connect):
    tally = Tally()

    def client():
        left = count // CONNECTIONS

        def on_data(data):
            nonlocal left
            tally.done += data == MESSAGE
            left -= 1
            if left:
                connection.write(data)
            else:
                connection.end()
                if tally.done == count:
                    server.close()

        connection = connect(server.address()[1]).on("data", on_data)
        connection.write(MESSAGE)

    server = create_server(lambda peer: peer.on("data", peer.write))
    server.listen(0).on("listening", lambda: [client() for _ in range(CONNECTIONS)])
    return tally


async def bystander(count):
    """An unrelated task's checkpoints, beside a loop that is open but quiet."""
    pt.set_timeout(nothing, 3600).unref()
    for _ in range(count):
        await trio.lowlevel.checkpoint()
    return count


def pending_timers(count, measure):
    for _ in range(count):
        pt.set_timeout(nothing, 60)
    size = measure()
    pt.current_scope().cancel_scope.cancel()
    return size


def lateness(periods, load):
    """How late each timer is, beside `load` chains of immediates."""
    late = []

    def arm():
        delay = next(periods, None)
        if delay is None:
            pt.current_scope().cancel_scope.cancel()
        else:
            pt.set_timeout(fire, delay, trio.current_time() + delay)

    def fire(due):
        late.append(trio.current_time() - due)
        arm()

    def churn():
        pt.set_immediate(churn)

    arm()
    for _ in range(load):
        churn()
    return late
