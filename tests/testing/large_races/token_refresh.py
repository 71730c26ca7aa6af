"""A client lets go of its refresh lock a step before it has stored the new pair of tokens.

A caller whose 401 comes in that step spends the old refresh token again, and is signed out.
It needs one ordering: the slow upload's 401, well behind by default, must land in that step.
https://github.com/monterail/rails_sso/issues/24
"""

import trio

from .busy import busy_app, io

UPLOAD = 26


class Provider:
    def __init__(self):
        self.serial = 1
        self.valid = {"access-1"}

    async def call(self, token, path, size):
        allowed = token in self.valid
        await io(size)
        return f"200 {path}" if allowed else "401"

    async def exchange(self, refresh_token):
        await io(2)
        if refresh_token != f"refresh-{self.serial}":
            raise PermissionError(f"invalid grant: {refresh_token}")
        self.serial += 1
        self.valid.add(f"access-{self.serial}")
        return {"access": f"access-{self.serial}", "refresh": f"refresh-{self.serial}"}


class Keyring:
    def __init__(self):
        self.tokens = {"access": "access-1", "refresh": "refresh-1"}

    async def save(self, tokens):
        await io(1)
        self.tokens = tokens


class Client:
    def __init__(self, provider, metrics):
        self.provider = provider
        self.metrics = metrics
        self.keyring = Keyring()
        self.lock = trio.Lock()

    async def renew(self, rejected):
        if self.lock.locked():
            while self.keyring.tokens["access"] == rejected:
                self.metrics.bump("backoffs")
                await trio.sleep(0.1)
            return
        self.lock.acquire_nowait()
        try:
            if self.keyring.tokens["access"] != rejected:
                return
            tokens = await self.provider.exchange(self.keyring.tokens["refresh"])
        finally:
            self.lock.release()
        self.metrics.bump("renewals")
        await self.keyring.save(tokens)

    async def request(self, path, size):
        token = self.keyring.tokens["access"]
        while (reply := await self.provider.call(token, path, size)) == "401":
            await self.renew(token)
            token = self.keyring.tokens["access"]
        self.metrics.bump("requests")
        assert reply == f"200 {path}"


async def main(cls=Client):
    async with busy_app(17) as app:
        provider = Provider()
        client = cls(provider, app.metrics)
        await client.request("/profile", 3)
        provider.valid.clear()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.request, "/inbox", 5)
            nursery.start_soon(client.request, "/upload", UPLOAD)
            nursery.start_soon(client.request, "/export", 60)
        await client.request("/profile", 3)
        assert provider.serial == 2


async def broken():
    await main()


class MendedClient(Client):
    async def renew(self, rejected):
        async with self.lock:
            if self.keyring.tokens["access"] == rejected:
                tokens = await self.provider.exchange(self.keyring.tokens["refresh"])
                self.metrics.bump("renewals")
                await self.keyring.save(tokens)


async def mended():
    await main(MendedClient)
