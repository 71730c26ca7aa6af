"""Takes control of a trio run: the order of its tasks, its clock, and ending it if it is stuck."""
