"""The registry of gateway hooks, and their folder."""

from hermes_gateway.compat.host_api.registries import HookRegistry
from hermes_gateway.config.paths import Home

__all__ = ["HOOKS_DIR", "HookRegistry"]

HOOKS_DIR = Home.current().hooks
