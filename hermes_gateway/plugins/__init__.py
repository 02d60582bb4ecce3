"""The plugin API: finding and loading plugins, and the `ctx` through which they register what they add."""
