"""A measure of work that a loaded machine does not disturb."""

import cProfile


def calls_made(fn, *args):
    """How many calls, of Python and of built-in functions, ``fn(*args)`` makes."""
    with cProfile.Profile() as profile:
        fn(*args)
    return sum(entry.callcount for entry in profile.getstats())
