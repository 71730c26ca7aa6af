"""A queue for each phase, the kinds of handle that wait in it, and the code that runs them."""
