"""The web console. It runs in its own process, so a viewer costs the gateway next to nothing."""
