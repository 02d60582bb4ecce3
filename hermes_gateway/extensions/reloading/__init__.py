"""Noticing that an extension's files have changed, and freeing its old versions."""
