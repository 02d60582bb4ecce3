from hermes_gateway.platforms.discord.adapter import DiscordAdapter

__all__ = ["DiscordAdapter"]
