"""A little of everything, to look at in a trace:

python -m phasetrio trace examples/traced.py --html trace.html
"""

import phasetrio as pt


def main():
    pt.set_timeout(start, 0)
    pt.set_immediate(greet)
    pt.Promise.resolve("a promise").then(announce)
    pt.next_tick(announce, "a tick")
    print("the main script is done")


def announce(what):
    print(what, "runs in the drain")


def greet():
    print("an immediate runs in the check phase")


def start():
    print("a timer starts to read a file")
    watchdog = pt.set_timeout(give_up, 5)

    def loaded(data):
        print("poll delivers the file")
        pt.set_timeout(report, 0, watchdog)
        pt.set_immediate(parse, data)
        pt.next_tick(announce, "a second tick")
        pt.queue_microtask(validate)

    pt.fs.read_file(__file__).then(loaded)


def validate():
    print("microtasks come before the next tick")


def parse(data):
    print("after poll, an immediate beats a timer")


def report(watchdog):
    print("the timer comes round in the next iteration")
    watchdog.cancel()


def give_up():
    raise TimeoutError("the file took too long")


if __name__ == "__main__":
    pt.run(main)
