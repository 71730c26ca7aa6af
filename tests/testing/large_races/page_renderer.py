"""A shared call that was forgotten still removes its key at its end, and with it its successor.

A third caller then starts the same work beside the second. It needs three orderings: the first
call outlasts the edit, the second starts before it ends, and the third before the second ends.
https://github.com/janos/singleflight/pull/14
"""

import trio

from .busy import busy_app, io

EDIT = 9
VISITS = [("home", 2), ("home", 11), ("home", 19), ("about", 4), ("about", 6)]


class Renderer:
    def __init__(self):
        self.versions = {"home": 1, "about": 1}
        self.scratch = set()

    async def render(self, page):
        path = f"{page}-{self.versions[page]}.tmp"
        if path in self.scratch:
            raise FileExistsError(path)
        self.scratch.add(path)
        await io(4)
        self.scratch.remove(path)
        return f"<{page}>"


class Call:
    def __init__(self):
        self.done = trio.Event()
        self.result = None


class Site:
    def __init__(self, renderer, metrics):
        self.renderer = renderer
        self.metrics = metrics
        self.calls = {}

    async def get(self, page):
        if call := self.calls.get(page):
            self.metrics.bump("shared")
            await call.done.wait()
            return call.result
        call = self.calls[page] = Call()
        self.metrics.bump("renders")
        call.result = await self.renderer.render(page)
        self.finish(page, call)
        return call.result

    def finish(self, page, call):
        self.calls.pop(page, None)
        call.done.set()

    def publish(self, page):
        self.renderer.versions[page] += 1
        self.calls.pop(page, None)


async def visitor(site, page, handshake):
    await io(handshake)
    assert await site.get(page) == f"<{page}>"
    await io(3)


async def editor(site, page):
    await io(EDIT)
    site.publish(page)
    await io(3)


async def main(cls=Site):
    async with busy_app(15) as app:
        site = cls(Renderer(), app.metrics)
        await visitor(site, "home", 0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(editor, site, "home")
            for page, handshake in VISITS:
                nursery.start_soon(visitor, site, page, handshake)
        await visitor(site, "about", 0)
        assert not site.calls


async def broken():
    await main()


class MendedSite(Site):
    def finish(self, page, call):
        if self.calls.get(page) is call:
            del self.calls[page]
        call.done.set()


async def mended():
    await main(MendedSite)
