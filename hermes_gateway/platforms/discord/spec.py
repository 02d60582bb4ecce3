"""The spec of Discord."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.discord.adapter import DiscordAdapter

    return DiscordAdapter


def _position_at(when: float) -> object:
    from hermes_gateway.platforms.discord.progress import snowflake_at

    return {"floor": snowflake_at(when)}


SPEC = PlatformSpec(
    name="discord",
    adapter_class=_adapter_class,
    credentials=("token",),
    defaults={"require_mention": True},
    setup_hint="Make a bot at https://discord.com/developers/applications, with the Message Content intent.",
    listening_hint="Discord shows me these messages only if I have the Message Content intent.",
    # The bot's command menu is the gateway's to write.
    probe_options={"slash_commands": False},
    position_at=_position_at,
)
