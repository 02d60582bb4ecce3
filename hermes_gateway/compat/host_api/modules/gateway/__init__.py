"""A package of hermes-agent that extensions import from."""
