"""examples/dataloader.py, on a real Hypercorn."""

import runpy
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import httpx
import hypercorn.trio
import pytest
import trio

import phasetrio as pt

example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "dataloader.py"))
App, DataLoader = example["App"], example["DataLoader"]


class Database:
    """Answers when the test lets it."""

    def __init__(self):
        self.batches = []
        self.may_answer = trio.Event()
        self.error = None

    async def fetch(self, keys):
        self.batches.append(sorted(keys))
        await self.may_answer.wait()
        if self.error:
            raise self.error
        return {key: f"user{key}" for key in keys}


async def until(condition):
    with trio.fail_after(60):
        while not condition():  # noqa: ASYNC110
            await trio.sleep(0.005)


@asynccontextmanager
async def serving(app):
    config, stop = hypercorn.Config(), trio.Event()
    config.bind = ["127.0.0.1:0"]
    async with trio.open_nursery() as nursery:
        serve = partial(hypercorn.trio.serve, app, config, shutdown_trigger=stop.wait)
        (url,) = await nursery.start(serve)
        async with httpx.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
            yield client
        stop.set()


async def test_tasks_that_run_together_share_a_batch(shuffled):
    database, results = Database(), {}
    database.may_answer.set()

    async def load(key):
        results[key] = await loader.load(key)

    async with pt.open_loop():
        loader = DataLoader(database.fetch)
        async with trio.open_nursery() as nursery:
            for key in (1, 2, 2, 3):
                nursery.start_soon(load, key)
    assert database.batches == [[1, 2, 3]]
    assert results == {1: "user1", 2: "user2", 3: "user3"}


async def test_the_app_as_shipped():
    async with serving(example["app"]) as client:
        assert (await client.get("/users?id=7&id=0")).json() == [{"id": 7, "name": "user7"}, None]
        for path, status in [("/users", 400), ("/users?id=x", 400), ("/", 404)]:
            assert (await client.get(path)).status_code == status


async def test_cancelling_the_request_that_began_a_batch_does_not_harm_another():
    database, doomed, answers, ended = Database(), trio.CancelScope(), [], []
    app = App(database.fetch, window=3600, timeout=60)

    async def give_up():
        with doomed:
            await client.get("/users?id=1&id=2")

    async def stay():
        answers.append((await client.get("/users?id=2&id=3")).json())

    async def counting(request, receive, send):
        await app(request, receive, send)
        ended.append(request["type"])

    async with serving(counting) as client, trio.open_nursery() as nursery:
        nursery.start_soon(give_up)
        await until(app.loop.handles)
        nursery.start_soon(stay)
        await until(lambda: 3 in app.users._keys)
        (window,) = app.loop.handles()
        window.refresh(0)  # Close the batch, now that both are in it.
        await until(lambda: database.batches)
        doomed.cancel()
        await until(lambda: ended == ["http"])
        database.may_answer.set()
    assert (database.batches, answers) == ([[1, 2, 3]], [["user2", "user3"]])
    assert repr(app.loop) == "<Loop ended>"


@pytest.mark.parametrize(("timeout", "status"), [(60, 502), (0.05, 504)])
async def test_a_failed_batch_leaves_the_loop_running(timeout, status, caplog):
    database = Database()
    database.error = ConnectionError("down")
    if status == 502:
        database.may_answer.set()
    app = App(database.fetch, timeout=timeout)
    async with serving(app) as client:
        assert (await client.get("/users?id=1")).status_code == status
        database.may_answer.set()
        await until(lambda: "a batch failed" in caplog.text)
        database.error, app._timeout = None, 60
        assert (await client.get("/users?id=1")).json() == ["user1"]
