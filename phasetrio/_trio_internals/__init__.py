"""What the tracer and the test tools use of trio's private names, and of the shape of its stacks.

Each module says what it uses and why. ``tests/test_trio_internals.py`` fails if trio changes.
"""
