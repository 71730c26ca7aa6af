"""Helpers that know nothing of a loop: errors, time, names and parking."""
