"""All ticks run before any promise handler. Prints 1 3 2 4."""

import phasetrio as pt


def main():
    pt.next_tick(print, 1)
    pt.Promise.resolve(2).then(print)
    pt.next_tick(print, 3)
    pt.Promise.resolve(4).then(print)


if __name__ == "__main__":
    pt.run(main)
