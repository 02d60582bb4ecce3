"""The former home of `hooks.missing_imports`, until its users import that."""

from hermes_gateway.hooks.missing_imports import cure_for, cure_for_script

__all__ = ["cure_for", "cure_for_script"]
