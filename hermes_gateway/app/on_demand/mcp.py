"""Wiring of MCP servers."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.tools.mcp.servers import McpServers

#: The longest that work which needs all tools waits for MCP servers.
TIMEOUT = 30.0


class Mcp:
    """Runs the MCP servers, once the settings name any."""

    def __init__(self, settings: LiveSettings, tools: ToolRegistry, faults: Faults) -> None:
        self._settings = settings
        self._tools = tools
        self._faults = faults
        self._servers: McpServers | None = None
        #: No server is started, and their SDK is not imported, until this is set.
        self.may_connect = asyncio.Event()

    async def apply_settings(self) -> None:
        if self._servers is None and self._settings.now.mcp_servers:
            from hermes_gateway.tools.mcp.servers import McpServers

            self._servers = McpServers(self._settings, self._tools, self._faults, self.may_connect)
        if self._servers:
            await self._servers.apply()

    async def connect(self) -> None:
        """Let the servers connect, and wait for them. Most commands never need to."""
        self.may_connect.set()
        await self.settled()

    async def settled(self) -> None:
        """Wait until each server has connected or failed, or the timeout has passed."""
        if self._servers:
            await self._servers.settled(TIMEOUT)

    async def reconnect(self) -> str:
        """Connect to each server again, and return their states as a text."""
        return await self._servers.reconnect(TIMEOUT) if self._servers else ""

    def describe(self) -> object:
        return self._servers.describe() if self._servers else {}

    async def close(self) -> None:
        if self._servers:
            await self._servers.close()
