"""Ticks and microtasks: the two channels, the drain, and flushing at checkpoints."""
