"""The plugin API: finding and loading plugins, and the `ctx` through which they register what they add."""

from hermes_gateway.plugins.presence import names_any_plugin

__all__ = ["names_any_plugin"]
