"""A batching DataLoader behind an ASGI app, on Hypercorn's trio worker.

    cd examples && hypercorn --worker-class trio dataloader:app
    curl 'localhost:8000/users?id=1&id=2'

There is one loop, opened in the lifespan. Each request joins it with a scope of its own.
The loader belongs to the loop's root scope, so a request that is cancelled never takes a
batch down with it.
"""

import json
import logging
from urllib.parse import parse_qs

import trio

import phasetrio as pt
from phasetrio import timers

LOGGER = logging.getLogger("dataloader")


class DataLoader:
    """Merges calls of `load` into one ``await fetch(keys)``, which returns a dict.

    With no `window`, a batch has the keys asked for by all tasks that are ready to run
    together. With one, it stays open for that many seconds.
    """

    def __init__(self, fetch, window=0):
        self._fetch = fetch
        self._window = window
        self._scope = pt.current_scope()
        self._keys = None  # Of the batch that is still open.
        self._batch = None

    def load(self, key):
        """A promise of the key's value, or of None if there is none."""
        if self._keys is None:
            self._scope.run(self._open_batch)  # In our scope, and not the caller's.
        self._keys[key] = None
        return self._batch.then(lambda values: values.get(key))

    def _open_batch(self):
        closed = timers.sleep(self._window) if self._window else timers.immediate()
        self._keys = {}
        self._batch = closed.then(self._dispatch)
        # If all its callers have gone, a failure would be unhandled, and stop the loop.
        self._batch.catch(lambda error: LOGGER.warning("a batch failed: %r", error))

    def _dispatch(self, _):
        keys, self._keys = self._keys, None
        return self._fetch(list(keys))


class App:
    """Serves ``GET /users?id=...``. A request is cancelled on a timeout or a disconnect."""

    def __init__(self, fetch, *, window=0.005, timeout=5):
        self._fetch = fetch
        self._window = window
        self._timeout = timeout
        self.loop = self.users = None

    async def __call__(self, request, receive, send):
        if request["type"] == "lifespan":
            await self._live(receive, send)
        elif request["type"] == "http":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(cancel_on_disconnect, receive, nursery.cancel_scope)
                await respond(send, *await self._answer(request))
                nursery.cancel_scope.cancel()

    async def _live(self, receive, send):
        await receive()
        async with pt.open_loop() as self.loop:
            self.users = DataLoader(self._fetch, self._window)
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    async def _answer(self, request):
        if (request["method"], request["path"]) != ("GET", "/users"):
            return 404, {"error": "only GET /users is served"}
        try:
            ids = [int(each) for each in parse_qs(request["query_string"])[b"id"]]
        except (KeyError, ValueError):
            return 400, {"error": "give one or more whole numbers, as in ?id=1&id=2"}
        with trio.move_on_after(self._timeout):
            async with pt.open_scope(loop=self.loop):
                try:
                    return 200, await pt.Promise.all([self.users.load(each) for each in ids])
                except OSError:
                    return 502, {"error": "the database failed"}
        return 504, {"error": "the database took too long"}


async def cancel_on_disconnect(receive, cancel_scope):
    while (await receive())["type"] != "http.disconnect":
        pass
    cancel_scope.cancel()


async def respond(send, status, body):
    headers = [(b"content-type", b"application/json")]
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": json.dumps(body).encode()})


async def fetch_users(ids):
    """Stands in for ``SELECT * FROM users WHERE id IN (...)``."""
    await trio.sleep(0.01)
    return {each: {"id": each, "name": f"user{each}"} for each in ids if each > 0}


app = App(fetch_users)
