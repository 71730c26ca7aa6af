"""The workloads on asyncio's interface, for both its own loop and uvloop."""

import asyncio
import socket
import time

from common import CONNECTIONS, IN_FLIGHT, MESSAGE, Tally, delays, nothing


def run(workload, *args, loop_factory=None):
    with asyncio.Runner(loop_factory=loop_factory) as runner:
        return runner.run(workload(*args))


async def _relay(count, in_flight):
    loop = asyncio.get_running_loop()
    schedule, finished, tally = loop.call_soon, loop.create_future(), Tally()
    last = count - in_flight

    def step():
        tally.done += 1
        if tally.done <= last:
            schedule(step)
        elif tally.done == count:
            finished.set_result(count)

    for _ in range(in_flight):
        schedule(step)
    return await finished


async def tick_chain(count):
    return await _relay(count, 1)


async def ticks_in_flight(count):
    return await _relay(count, IN_FLIGHT)


immediate_chain = tick_chain
immediates_in_flight = ticks_in_flight


async def timers_fired(count):
    loop, tally = asyncio.get_running_loop(), Tally()
    add = tally.add
    for delay in delays(count):
        loop.call_later(delay, add)
    while tally.done < count:  # noqa: ASYNC110
        await asyncio.sleep(0.025)
    return tally.done


async def timers_cleared(count):
    loop = asyncio.get_running_loop()
    timers = [loop.call_later(delay, nothing) for delay in delays(count)]
    for timer in timers:
        timer.cancel()
    return count * timers[-1].cancelled()


async def refresh(count):
    loop = asyncio.get_running_loop()
    timer = loop.call_later(60, nothing)
    for _ in range(count):
        timer.cancel()
        timer = loop.call_later(60, nothing)
    timer.cancel()
    return count


async def promise_chain(count):
    loop = asyncio.get_running_loop()
    finished, tally = loop.create_future(), Tally()

    def step(_):
        tally.done += 1
        if tally.done < count:
            future = loop.create_future()
            future.set_result(None)
            future.add_done_callback(step)
        else:
            finished.set_result(count)

    step(None)
    return await finished


async def await_promise(count):
    loop, done = asyncio.get_running_loop(), 0
    for _ in range(count):
        future = loop.create_future()
        loop.call_soon(future.set_result, 1)
        done += await future
    return done


async def ping_pong(count):
    loop = asyncio.get_running_loop()
    finished, tally = loop.create_future(), Tally()
    last = count - CONNECTIONS

    def bounce(end):
        data = end.recv(64)
        tally.done += 1
        if tally.done <= last:
            end.send(data)
        elif tally.done == count:
            finished.set_result(count)

    pairs = [socket.socketpair() for _ in range(CONNECTIONS)]
    ends = [end for pair in pairs for end in pair]
    for end in ends:
        loop.add_reader(end, bounce, end)
    for first, _ in pairs:
        first.send(MESSAGE)
    await finished
    for end in ends:
        loop.remove_reader(end)
        end.close()
    return tally.done


async def echo(count):
    loop = asyncio.get_running_loop()
    finished, tally = loop.create_future(), Tally()

    class Server(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            self.transport.write(data)

    class Client(asyncio.Protocol):
        left = count // CONNECTIONS

        def connection_made(self, transport):
            self.transport = transport

        def data_received(self, data):
            tally.done += data == MESSAGE
            self.left -= 1
            if self.left:
                self.transport.write(data)
            else:
                self.transport.close()
                if tally.done == count:
                    finished.set_result(count)

    async with await loop.create_server(Server, "127.0.0.1", 0) as server:
        address = server.sockets[0].getsockname()
        clients = [await loop.create_connection(Client, *address) for _ in range(CONNECTIONS)]
        for transport, _ in clients:
            transport.write(MESSAGE)
        await finished
        await asyncio.sleep(0.01)  # For the server's side of each connection to close.
    return tally.done


async def pending_timers(count, measure):
    loop = asyncio.get_running_loop()
    for _ in range(count):
        loop.call_later(60, nothing)
    return measure()


async def lateness(periods, load):
    loop = asyncio.get_running_loop()
    finished, late = loop.create_future(), []

    def arm():
        delay = next(periods, None)
        if delay is None:
            finished.set_result(late)
        else:
            loop.call_later(delay, fire, time.perf_counter() + delay)

    def fire(due):
        late.append(time.perf_counter() - due)
        arm()

    def churn():
        if not finished.done():
            loop.call_soon(churn)

    arm()
    for _ in range(load):
        churn()
    return await finished
