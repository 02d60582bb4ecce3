"""Inbound webhooks: an authenticated POST becomes a turn or a message."""
