"""All that exists only for hermes-agent's sake: its import names, its files, and migrating from it."""
