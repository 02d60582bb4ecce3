"""The adapter that stands in for every plugin's platform, for hooks that patch `send`."""

from hermes_gateway.plugins.bridge import PluginAdapter

__all__ = ["PluginAdapter"]
