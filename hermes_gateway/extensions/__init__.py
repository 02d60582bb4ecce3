"""Loading, running and reloading the hooks, shell hooks and outbound webhooks that users add."""
