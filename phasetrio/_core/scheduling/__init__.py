"""What a loop runs, the drain that runs its jobs, and the scopes that own all of it."""
