"""Decides which runs to make, and stores their choices. It imports neither trio nor the loop."""
