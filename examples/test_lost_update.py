"""The explorer finds a lost update in a web app, with Hypercorn and httpx unchanged.

Two clients each read a counter and write it back, one a little after the other. On loopback
the first is always done in time. Through a relay, which may delay bytes as a network does,
it is not. Run this with ``pytest examples/test_lost_update.py --runxfail`` to see the report.
"""

import ssl
from functools import partial

import httpx
import hypercorn.trio
import pytest
import trio

from phasetrio.testing import open_tcp_relay

NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # httpx would load certificates for each run.


class Counter:
    """An ASGI app. GET gives the count, and PUT /N sets it, unless If-Match is out of date."""

    count = 0

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            while (message := await receive())["type"] != "lifespan.shutdown":
                await send({"type": f"{message['type']}.complete"})
            return
        status, expected = 200, dict(scope["headers"]).get(b"if-match")
        if expected is not None and int(expected) != self.count:
            status = 412
        elif scope["method"] == "PUT":
            self.count = int(scope["path"][1:])
        await send({"type": "http.response.start", "status": status})
        await send({"type": "http.response.body", "body": b"%d" % self.count})


async def increment(client):
    count = (await client.get("/")).json()
    await client.put(f"/{count + 1}")


async def increment_with_care(client):
    while True:
        count = (await client.get("/")).json()
        if (await client.put(f"/{count + 1}", headers={"If-Match": str(count)})).is_success:
            return


async def count_after_two(increment, nursery):
    counter, config = Counter(), hypercorn.Config.from_mapping(bind="127.0.0.1:0", errorlog=None)
    [url] = await nursery.start(partial(hypercorn.trio.serve, counter, config))
    async with (
        open_tcp_relay(httpx.URL(url).port, split=False) as relay,
        httpx.AsyncClient(
            base_url=f"http://127.0.0.1:{relay.port}", verify=NO_TLS, trust_env=False
        ) as client,
        trio.open_nursery() as users,
    ):
        users.start_soon(increment, client)
        await trio.sleep(0.02)
        users.start_soon(increment, client)
    return counter.count


@pytest.mark.phasetrio
async def test_an_ordinary_test_sees_nothing_wrong(nursery):
    assert await count_after_two(increment, nursery) == 2


@pytest.mark.xfail(raises=AssertionError, strict=True, reason="an update is lost")
@pytest.mark.phasetrio(explore=200)
async def test_the_explorer_finds_the_lost_update(nursery):
    assert await count_after_two(increment, nursery) == 2


@pytest.mark.phasetrio(explore=30)
async def test_the_explorer_finds_nothing_once_it_is_mended(nursery):
    assert await count_after_two(increment_with_care, nursery) == 2
