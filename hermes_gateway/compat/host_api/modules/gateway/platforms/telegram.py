"""The Telegram adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.telegram.adapter import TelegramAdapter

__all__ = ["TelegramAdapter"]
