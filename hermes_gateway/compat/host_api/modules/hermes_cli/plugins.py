"""Plugins' events: listing, firing and subscribing to them."""

from hermes_gateway.compat.host_api.registries import PluginHookRegistry, has_hook, invoke_hook
from hermes_gateway.hooks import catalog
from hermes_gateway.plugins.context import PluginContext

__all__ = [
    "VALID_HOOKS",
    "PluginContext",
    "PluginHookRegistry",
    "get_plugin_manager",
    "has_hook",
    "invoke_hook",
]

VALID_HOOKS = {*catalog.EVENTS, *catalog.ALIASES}
get_plugin_manager = PluginHookRegistry
