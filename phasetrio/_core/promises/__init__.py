"""Promises, their combinators, tasks and async functions."""
