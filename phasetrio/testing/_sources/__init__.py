"""One module for each source of choices."""
