"""Noticing that an extension's files have changed, and replacing its running version."""
