"""Let a `hermes` command find out which extensions caused it to be run."""

import os

from hermes_gateway.hooks import CAUSE_VARIABLE


def announce_keeper() -> None:
    """Add the variable before the settings are loaded, so that a reload sees no change."""
    os.environ.setdefault(CAUSE_VARIABLE, "")


def inherited_causes() -> str:
    """Return the chain of extensions that led to this process, or ""."""
    return os.environ.get(CAUSE_VARIABLE, "")
