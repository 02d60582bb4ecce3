"""Native slash commands: the menu, and the answer that Discord wants within 3 s."""

import re

import structlog

from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import Json
from hermes_gateway.platforms.discord.inbound import BUTTON
from hermes_gateway.platforms.discord.rest import Rest
from hermes_gateway.platforms.errors import PlatformError

log = structlog.get_logger("hermes.discord")

NO_PINGS: Json = {"parse": [], "replied_user": False}
#: Without this flag Discord fetches each link in a message, to preview it.
SUPPRESS_EMBEDS = 1 << 2
_NAME = re.compile(r"[-_a-z0-9]{1,32}")
_MOST_COMMANDS = 100
_ARGUMENT = {"type": 3, "name": "text", "description": "What follows the command"}
_ONLY_FOR_SENDER = 1 << 6


async def publish_menu(rest: Rest, host: Host, application_id: str) -> bool:
    """Give Discord the commands if they differ from what it was last given. Return False if that fails."""
    key, commands = f"menu:{application_id}", dict(host.commands())
    if commands != host.recall(key):
        try:
            path = "/applications/{id}/commands"
            await rest.call_when_allowed("PUT", path, _menu(commands), id=application_id)
            await host.remember(key, commands)
        except PlatformError as error:
            log.warning("Could not update Discord's command menu", error=str(error))
            return False
    return True


def _menu(commands: dict[str, str]) -> list[Json]:
    names = [name for name in commands if _NAME.fullmatch(name)][:_MOST_COMMANDS]
    if left_out := sorted(commands.keys() - set(names)):
        log.info("Some commands do not fit Discord's menu, and work only when typed", commands=left_out)
    return [
        {"name": name, "description": (commands[name].strip() or name)[:100], "options": [_ARGUMENT]}
        for name in names
    ]


async def acknowledge(rest: Rest, interaction: Json, text: str) -> None:
    """Tell Discord that an interaction arrived. The answer follows as a message, which has no deadline."""
    if interaction["type"] == BUTTON:
        body: Json = {"type": 6}
    else:
        flags = _ONLY_FOR_SENDER | SUPPRESS_EMBEDS
        echo = {"content": text[:900], "flags": flags, "allowed_mentions": NO_PINGS}
        body = {"type": 4, "data": echo}
    try:
        path = "/interactions/{webhook_id}/{token}/callback"
        await rest.call("POST", path, body, webhook_id=interaction["id"], token=interaction["token"])
    except PlatformError as error:
        log.info("A command or button press was stored but not acknowledged", error=str(error))
