"""An ASGI app with a cache that its requests share.

Run it with ``hypercorn -k trio cached_app:app``, and ask for ``http://localhost:8000/anything``.
"""

import trio

import phasetrio as pt


class Cache:
    def __init__(self, scope, seconds):
        self._scope, self._seconds, self._values = scope, seconds, {}
        self._save = pt.timers.debounce(self._write, 0.1)  # It belongs to the current scope.

    async def get(self, key):
        if key not in self._values:
            # Requests share one task, which goes on if the first of them is cancelled.
            self._values[key] = self._scope.spawn(look_up, key)
            self._scope.set_timeout(self._values.pop, self._seconds, key).unref()
            self._save()
        return await self._values[key]

    def _write(self):
        print("saved", len(self._values), "keys", flush=True)


async def look_up(key):
    await trio.sleep(0.05)  # Stands for a database.
    print("looked up", key, flush=True)
    return key.upper()


async def app(request, receive, send):
    if request["type"] == "lifespan":
        await receive()
        async with pt.open_nursery() as nursery:
            request["state"]["cache"] = Cache(pt.scope_of(nursery), seconds=60)
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})
        return

    async with pt.open_nursery():
        pt.set_timeout(print, 10, "slow request:", request["path"]).unref()
        text = await request["state"]["cache"].get(request["path"])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": text.encode()})
