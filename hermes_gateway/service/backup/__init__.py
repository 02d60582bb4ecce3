"""Backing up a home folder to one archive, and restoring it."""
