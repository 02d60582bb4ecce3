"""A gateway between chat platforms and an LLM agent, extended by hooks and plugins."""

__version__ = "0.4.0"
