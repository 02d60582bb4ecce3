"""Slash commands: recognising them, checking who may run them, and running them."""
