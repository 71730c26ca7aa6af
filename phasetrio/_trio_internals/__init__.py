"""All that we use of trio's private names, and of the shape of its objects and call stacks.

Each module says what it uses and why. ``tests/test_trio_internals.py`` fails if trio changes.
"""
