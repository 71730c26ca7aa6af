"""The explorer finds three bugs in a replicated store, on a simulated network.

One needs a late message, one a partition, and one a crash and a restart.
Run this with ``pytest examples/test_replicated_store.py --runxfail`` to see the reports.
"""

import pytest
import replicated_store as store
import trio

from phasetrio.testing import any_moment, choose, open_network


async def no_fault(network, start_replica):
    pass


async def partition(network, start_replica):
    await any_moment(0.1)
    network.partition(["main", "a"], ["reader", "b", "c"])
    await trio.sleep(2)
    network.heal()


async def crash(network, start_replica):
    names = choose([["a"], ["a", "b"], ["a", "b", "c"]], label="the replicas that crash")
    await any_moment(0.1)
    for name in names:
        network.host(name).crash()
    await trio.sleep(0.01)
    for name in names:
        start_replica(name)


async def read_after_writes(
    fault, *, client=store.Client, replica=store.Replica, latency=(0.001, 0.05)
):
    disks = {name: {} for name in store.REPLICAS}

    def start_replica(name):
        network.host(name).start_soon(replica(disks[name]).serve)

    async def read(task_status):
        with store.udp_socket() as sock:
            task_status.started(await client(sock).get())

    async with open_network(latency) as network:
        reader = network.host("reader")
        for name in store.REPLICAS:
            start_replica(name)
        network.host("main").start_soon(fault, network, start_replica)
        with store.udp_socket() as sock:
            writer = client(sock)
            for value in "red", "green", "blue":
                await writer.put(value)
                found = await reader.start(read)
                assert found == value, f"read {found} after writing {value}"


@pytest.mark.phasetrio
async def test_an_ordinary_test_sees_nothing_wrong():
    await read_after_writes(crash, client=store.TakesAnyReply, replica=store.RepliesBeforeSaving)


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="a stale read")
@pytest.mark.phasetrio(explore=100)
async def test_the_explorer_finds_the_late_message():
    await read_after_writes(no_fault, client=store.TakesAnyReply)


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="a stale read")
@pytest.mark.phasetrio(explore=100)
async def test_the_explorer_finds_the_partition():
    await read_after_writes(partition, client=store.SettlesForOne)


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="a stale read")
@pytest.mark.phasetrio(explore=100)
async def test_the_explorer_finds_the_crash():
    await read_after_writes(crash, replica=store.RepliesBeforeSaving)


@pytest.mark.parametrize("fault", [no_fault, partition, crash])
@pytest.mark.phasetrio(explore=50)
async def test_the_explorer_finds_nothing_in_the_mended_store(fault):
    await read_after_writes(fault)
