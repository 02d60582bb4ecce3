"""The webhook adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.webhook.adapter import WebhookAdapter

__all__ = ["WebhookAdapter"]
