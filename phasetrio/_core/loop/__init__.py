"""The iteration, the tasks of the phases, and the ways to get a loop or a scope."""
