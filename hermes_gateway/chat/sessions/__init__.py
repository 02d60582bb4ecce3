"""Each chat's conversation, and the worker that runs its turns in order."""
