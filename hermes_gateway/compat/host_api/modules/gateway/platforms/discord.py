"""The Discord adapter, for hooks that patch `send`."""

from hermes_gateway.platforms.discord.adapter import DiscordAdapter

__all__ = ["DiscordAdapter"]
