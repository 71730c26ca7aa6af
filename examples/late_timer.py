"""A delay is a minimum: a callback that blocks holds up every timer."""

import time

import trio

import phasetrio as pt


def main(block=time.sleep):
    start = trio.current_time()

    def on_timeout():
        print(f"The 100 ms timer fired after {(trio.current_time() - start) * 1000:.0f} ms")

    pt.set_timeout(on_timeout, 0.1)
    pt.fs.read_file(__file__, callback=lambda _result: block(0.2))


if __name__ == "__main__":
    pt.run(main)
