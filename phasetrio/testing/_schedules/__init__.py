"""The choices of one run: how they are made, and how they are stored."""
