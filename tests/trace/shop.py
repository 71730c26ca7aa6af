"""A Hypercorn app and its clients, with one slow request and one that fails. It is there to be
traced: docs/images/trace.png is its page, at the error.
"""

import sys
import time

import httpx
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

import phasetrio as pt

PRICES = {"/tea": 3, "/cake": 4, "/report": 0}


def audit(path):
    print(f"sold {path} for {PRICES[path]}")


def render(path):
    if path == "/report":
        time.sleep(0.2)
    return path.encode()


def log(error):
    print(f"\x1b[31mfailed:\x1b[0m {error!r}", file=sys.stderr)


async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        for _ in "startup", "shutdown":
            await send({"type": (await receive())["type"] + ".complete"})
        return
    async with pt.open_scope(on_error=log):
        watchdog = pt.set_timeout(log, 60, TimeoutError())
        pt.set_immediate(audit, scope["path"])
        await trio.sleep(0.002)
        body = render(scope["path"])
        watchdog.cancel()
    await send({"type": "http.response.start", "status": 200, "headers": []})
    await send({"type": "http.response.body", "body": body})


async def customer(client, special):
    for path in [*["/tea", "/cake"] * 4, special, "/tea", "/cake"]:
        await client.get(path)


async def main():
    config, done = Config.from_mapping(bind=["127.0.0.1:0"]), trio.Event()

    async def server(task_status):
        await serve(app, config, shutdown_trigger=done.wait, task_status=task_status)

    async with pt.open_loop(), trio.open_nursery() as nursery:
        [url] = await nursery.start(server)
        client = httpx.AsyncClient(base_url=url, trust_env=False, timeout=60)
        async with client, trio.open_nursery() as customers:
            for special in "/report", "/coffee":
                customers.start_soon(customer, client, special)
        done.set()


if __name__ == "__main__":
    trio.run(main)
