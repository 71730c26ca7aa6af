"""The classic puzzle. Prints 5 3 4 1 2, every time."""

import phasetrio as pt


def main():
    pt.set_timeout(lambda: print(1))
    pt.set_immediate(print, 2)
    pt.next_tick(print, 3)
    pt.Promise.resolve(4).then(print)
    print(5)


if __name__ == "__main__":
    pt.run(main)
