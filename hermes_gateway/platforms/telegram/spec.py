"""The spec of Telegram."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway import outside_json
from hermes_gateway.platforms.spec import PlatformSpec

if TYPE_CHECKING:
    import aiohttp

    from hermes_gateway.config.platforms import PlatformSettings
    from hermes_gateway.platforms.base import BasePlatformAdapter


def _adapter_class() -> type[BasePlatformAdapter]:
    # Only a process that uses this platform pays for importing it.
    from hermes_gateway.platforms.telegram.adapter import TelegramAdapter

    return TelegramAdapter


def _direct_chat_of(user_id: str) -> str:
    """On Telegram, a person's id is also the id of their direct chat."""
    if not user_id.isdecimal():
        raise ValueError("A Telegram user id is a number, not a name.")
    return user_id


async def _probe(settings: PlatformSettings, http: aiohttp.ClientSession) -> str:
    """Ask for the bot's name. Polling would remove a webhook, or cut off a gateway on another machine."""
    from hermes_gateway.platforms.telegram.api import BotApi
    from hermes_gateway.platforms.telegram.options import checked_options

    bot = outside_json.decode(await BotApi(settings.token, checked_options(settings), http).call("getMe", {}))
    return f"The token works: the bot is @{bot['username']}."


SPEC = PlatformSpec(
    name="telegram",
    adapter_class=_adapter_class,
    credentials=("token",),
    setup_hint="Write /newbot to @BotFather to get a token.",
    listening_hint="Telegram shows me these messages only if I am an admin here, or my privacy mode is off.",
    direct_chat_of=_direct_chat_of,
    probe=_probe,
    # The bot's command menu is the gateway's to write.
    probe_options={"command_menu": False},
)
