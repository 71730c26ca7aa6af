"""Which comes first, a zero timer or an immediate? It depends on where you set them."""

import time

import phasetrio as pt


def race(where, work=0):
    results = []

    def finish(name):
        results.append(name)
        if len(results) == 2:
            print(f"{where}: {results[0]} first")

    pt.set_timeout(finish, 0, "timer")
    pt.set_immediate(finish, "immediate")
    if work:
        time.sleep(work)


def in_a_file_callback():
    # The check phase comes straight after poll, however long the callback takes.
    pt.fs.read_file(__file__, callback=lambda _result: race("file callback", work=0.002))


if __name__ == "__main__":
    pt.run(in_a_file_callback)
    pt.run(race, "main script")
    # As in Node, the timer now wins only if a millisecond passes before the loop begins.
    pt.run(race, "quick main script, startup=0", startup=0)
    pt.run(race, "slow main script, startup=0", 0.002, startup=0)
