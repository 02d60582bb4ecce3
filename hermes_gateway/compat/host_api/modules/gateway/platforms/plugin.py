from hermes_gateway.plugins.bridge import PluginAdapter

__all__ = ["PluginAdapter"]
