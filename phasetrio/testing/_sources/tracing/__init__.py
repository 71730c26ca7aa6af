"""Records what each step of a traced run reads and changes."""
