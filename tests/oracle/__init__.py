"""Real Node as the judge of order. README.md explains."""
