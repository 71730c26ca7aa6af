"""Races of different kinds among plain trio tasks. Each program takes a flag that mends it.

Each passes in the default order. benchmarks/explorer.py measures the search on them.
"""

from contextlib import asynccontextmanager, nullcontext, suppress
from functools import partial

import trio
from trio.lowlevel import checkpoint

from phasetrio.testing import cancel_anywhere, choose, open_tcp_relay

# Each program, with the max_lag that it needs.
RACES = {}


def race(max_lag=0):
    def register(program):
        RACES[program] = max_lag
        return program

    return register


async def work(checkpoints):
    for _ in range(checkpoints):
        await checkpoint()


async def concurrently(*async_fns):
    async with trio.open_nursery() as nursery:
        for async_fn in async_fns:
            nursery.start_soon(async_fn)


async def in_a_busy_app(program):
    """The same race after some preamble, and among tasks that have nothing to do with it."""

    async def late():
        await work(10)
        await program()

    await concurrently(*[partial(work, 40)] * 4, late)


@asynccontextmanager
async def relayed(handler, **options):
    """The port of a relay in front of a server."""

    async def serve(stream):
        with suppress(trio.BrokenResourceError):
            await handler(stream)

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        async with open_tcp_relay(listener.socket.getsockname()[1], **options) as relay:
            yield relay.port
        nursery.cancel_scope.cancel()


async def read_line(stream):
    line = b""
    while not line.endswith(b"\n"):
        if not (data := await stream.receive_some(1)):
            raise trio.BrokenResourceError
        line += data
    return line


@race()
async def check_then_act(mended):
    """The second caller comes just as the first one's connection is made."""
    connections, lock = [], trio.Lock()

    async def connect(after):
        await work(after)
        async with lock if mended else nullcontext():
            if not connections:
                await work(2)
                connections.append("connection")

    await concurrently(partial(connect, 0), partial(connect, 2))
    assert len(connections) == 1


@race()
async def lost_wake_up(mended):
    """The consumer arms its event a checkpoint after it has looked at the queue."""
    queue, wake = [], trio.Event()

    async def consume():
        nonlocal wake
        if not queue:
            await checkpoint()
            wake = trio.Event()
            if not (mended and queue):
                await wake.wait()

    async def produce():
        await checkpoint()
        queue.append("job")
        wake.set()

    await concurrently(consume, produce)


@race()
async def lock_order(mended):
    first, second = trio.Lock(), trio.Lock()

    async def transfer(outer, inner, after):
        await work(after)
        async with outer, inner:
            pass

    back = (first, second) if mended else (second, first)
    await concurrently(partial(transfer, first, second, 0), partial(transfer, *back, 1))


@race()
async def cancellation_in_clean_up(mended):
    leased = []
    with cancel_anywhere():
        await work(5)
        leased.append("connection")
        try:
            await work(5)
        finally:
            with trio.CancelScope(shield=mended):
                await checkpoint()
                leased.pop()
    assert not leased


@race()
async def handed_to_a_cancelled_waiter(mended):
    """A pool gives its connection to a waiter that has just been cancelled."""
    free, waiters = [], []

    async def holder():
        await work(6)
        if waiters:
            event, box = waiters.pop()
            box.append("connection")
            event.set()
        else:
            free.append("connection")

    async def waiter():
        waiters.append(entry := (trio.Event(), []))
        with cancel_anywhere():
            try:
                await entry[0].wait()
            except trio.Cancelled:
                if entry in waiters:
                    waiters.remove(entry)
                if not mended:
                    return
        free.extend(entry[1])

    await concurrently(holder, waiter)
    assert free == ["connection"]


@race()
async def used_before_it_is_ready(mended):
    ready = []

    async def service(task_status=trio.TASK_STATUS_IGNORED):
        await work(2)
        ready.append(True)
        task_status.started()

    async def client():
        await work(2)
        assert ready

    async with trio.open_nursery() as nursery:
        if mended:
            await nursery.start(service)
        else:
            nursery.start_soon(service)
        nursery.start_soon(client)


@race()
async def condition_not_checked_again(mended):
    """A third task takes the item between the notification and the waiter's turn."""
    items, condition = [], trio.Condition()

    async def consume():
        async with condition:
            while not items:
                await condition.wait()
                if not mended:
                    break
            items.pop()

    async def produce():
        await work(3)
        for _ in range(2):
            async with condition:
                items.append("item")
                condition.notify()
            await work(8)

    async def steal():
        await work(4)
        async with condition:
            if items and not stolen:
                stolen.append(items.pop())

    stolen = []
    await concurrently(consume, produce, steal)


@race()
async def timeout_loses_a_message(mended):
    """The message has been taken when a deadline just behind it cancels the acknowledgement."""
    sender, receiver = trio.open_memory_channel(1)
    handled = []

    async def send():
        await trio.sleep(0.999)
        await sender.send("message")

    async def poll():
        for _ in range(2):
            with trio.move_on_after(1):
                message = await receiver.receive()
                with trio.CancelScope(shield=mended):
                    await checkpoint()
                handled.append(message)

    await concurrently(send, poll)
    assert handled


@race()
async def lateness_adds_up(mended):
    """Four polls a second apart are trusted to fit in a hair over four seconds."""
    with trio.fail_after(5 if mended else 4.007):
        for _ in range(4):
            await trio.sleep(1)


@race(max_lag=8)
async def lost_update(mended):
    """On mocks, the first writer always has time to finish."""
    store, lock = {"count": 0}, trio.Lock()

    async def increment(after):
        await work(after)
        async with lock if mended else nullcontext():
            count = store["count"]
            await checkpoint()
            store["count"] = count + 1

    await concurrently(partial(increment, 0), partial(increment, 12))
    assert store["count"] == 2


@race(max_lag=8)
async def closed_under_a_sender(mended):
    sender, _receiver = trio.open_memory_channel(10)

    async def report(channel):
        for _ in range(3):
            await work(2)
            await channel.send("progress")

    async def shut_down():
        await work(20)
        await sender.aclose()

    await concurrently(partial(report, sender.clone() if mended else sender), shut_down)


@race(max_lag=8)
async def stale_fill_after_invalidation(mended):
    """Three tasks: a read of the old value must straddle a write and its invalidation."""
    database, cache, version = ["old"], [], [0]

    async def fill():
        await work(2)
        value, seen = database[0], version[0]
        await checkpoint()
        if not mended or seen == version[0]:
            cache[:] = [value]

    async def write():
        await work(4)
        database[0] = "new"
        written.set()

    async def invalidate():
        await written.wait()
        await work(2)
        version[0] += 1
        cache.clear()

    written = trio.Event()
    await concurrently(fill, write, invalidate)
    assert cache != ["old"]


@race()
async def error_path_keeps_the_permit(mended):
    permits = trio.Semaphore(2)

    async def request():
        await permits.acquire()
        failed = choose([None, None, None, "refused"]) and choose([False, True])
        await checkpoint()
        if mended or not failed:
            permits.release()

    await concurrently(request, request, request)
    assert permits.value == 2


@race()
async def threads_finish_out_of_order(mended):
    saved = []

    async def save(version):
        await trio.to_thread.run_sync(int)
        if not (mended and saved and saved[-1] > version):
            saved.append(version)

    await concurrently(partial(save, 1), partial(save, 2))
    assert saved[-1] == 2


@race()
async def partial_read(mended):
    """The body is read with care, but its two-byte length is trusted to come whole."""

    async def serve(stream):
        await stream.send_all((300).to_bytes(2) + bytes(300))

    async with relayed(serve) as port, await trio.open_tcp_stream("127.0.0.1", port) as stream:
        header = await stream.receive_some(2)
        if mended and len(header) < 2:
            header += await stream.receive_some(1)
        body = b"".join([data async for data in stream])
        assert len(body) == int.from_bytes(header)


@race()
async def reply_to_the_request_before(mended):
    """After a timeout the connection is used again, with the old reply still to come."""

    async def echo(stream):
        while True:
            await stream.send_all(await read_line(stream))

    async with relayed(echo, split=False) as port:
        stream = await trio.open_tcp_stream("127.0.0.1", port)
        try:
            for request in (b"1\n", b"2\n"):
                with trio.move_on_after(0.06) as timeout:
                    await stream.send_all(request)
                    assert await read_line(stream) == request
                if timeout.cancelled_caught and mended:
                    await stream.aclose()
                    stream = await trio.open_tcp_stream("127.0.0.1", port)
        finally:
            stream.socket.close()


@race()
async def retry_charges_twice(mended):
    charges = []

    async def charge(stream):
        key = await read_line(stream)
        if not (mended and key in charges):
            charges.append(key)
        await stream.send_all(b"ok\n")

    async with relayed(charge, reset=True) as port:
        for _ in range(2):
            with suppress(trio.BrokenResourceError, OSError):
                async with await trio.open_tcp_stream("127.0.0.1", port) as stream:
                    await stream.send_all(b"order 7\n")
                    await read_line(stream)
                break
    assert len(charges) <= 1
