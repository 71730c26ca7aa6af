"""`explore` and `replay`, and what they report."""
