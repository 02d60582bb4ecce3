"""/sethome, /restart and /reload-mcp: administering the gateway from a chat."""

import asyncio
from collections.abc import Awaitable, Callable

from msgspec import Struct

from hermes_gateway.chat.commands.command import Invocation, command
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import Changes
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.platforms.registry import load_settings


class AdminCommands(Struct, frozen=True):
    """The commands that act on the whole gateway."""

    settings: LiveSettings
    #: Reads the settings again. It raises `ConfigError` if they cannot be used.
    reload_settings: Callable[[], Awaitable[object]]
    restart_gateway: Callable[[], object]
    #: Returns the state of each MCP server afterwards, or an empty string if there is none.
    reconnect_mcp: Callable[[], Awaitable[str]]

    @command("sethome", "Send reports and alerts to this chat", aliases=("set-home",))
    async def set_home(self, call: Invocation) -> str:
        source, key = call.source, f"{call.source.platform.upper()}_HOME_CHANNEL"
        values = {key: source.chat_id, f"{key}_THREAD_ID": source.thread_id or None}
        try:
            await asyncio.to_thread(Changes(env=values).save, self.settings.now.home, load_settings)
            await self.reload_settings()
        except ConfigError as error:
            return f"The home channel was not changed: {error}"
        return "This chat is now the home channel: reports and alerts come here."

    @command("restart", "Restart the gateway", urgent=True)
    async def restart(self, call: Invocation) -> str:
        try:
            await self.reload_settings()
        except ConfigError as error:
            return f"Not restarting, since the gateway would not come back: {error}"
        self.restart_gateway()
        return "Restarting."

    @command("reload-mcp", "Reconnect the MCP servers")
    async def reload_mcp(self, call: Invocation) -> str:
        try:
            await self.reload_settings()
        except ConfigError as error:
            return str(error)
        return await self.reconnect_mcp() or "No MCP server is switched on."
