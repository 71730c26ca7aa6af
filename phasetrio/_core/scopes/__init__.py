"""Ownership: the life of a scope, its handles, and its errors."""
