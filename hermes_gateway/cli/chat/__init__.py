"""`hermes chat`."""
