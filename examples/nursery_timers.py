"""Timers that a nursery owns. Cancelling it ends them, and nobody has to clear anything."""

import trio

import phasetrio as pt


async def download():
    for part in range(1, 10):
        await trio.sleep(0.1)
        print(f"part {part}")


async def main():
    async with trio.open_nursery() as nursery:
        scope = pt.scope_of(nursery)
        nursery.start_soon(download)
        scope.set_interval(print, 0.13, "still going")
        scope.set_timeout(print, 60, "never printed")
        scope.set_timeout(nursery.cancel_scope.cancel, 0.35)
    print("left behind:", scope.loop.handles())


if __name__ == "__main__":
    trio.run(main)
