"""A queue for each phase, and the kinds of handle that wait in it."""
