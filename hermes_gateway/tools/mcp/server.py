"""Keeping one server connected, for as long as it is configured."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.mcp import McpServerSettings
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import start_task
from hermes_gateway.tools.base import Arguments, ToolError
from hermes_gateway.tools.mcp.limits import McpLimits

if TYPE_CHECKING:
    from hermes_gateway.tools.mcp.connection import Connection

log = structlog.get_logger("hermes.mcp")


def _import_connection() -> type[Connection]:
    # The SDK takes long to import, so this runs on a thread, and only once a server may connect.
    from hermes_gateway.tools.mcp.connection import Connection

    return Connection


class McpServer:
    """One configured server. It connects again, with back-off, whenever the connection ends."""

    def __init__(
        self,
        entry: McpServerSettings,
        settings: LiveSettings,
        faults: Faults,
        on_tools: Callable[[], None],
        limits: McpLimits | None = None,
    ) -> None:
        self.entry = entry
        self._settings = settings
        self._faults = faults
        self._on_tools = on_tools
        self._limits = limits or McpLimits()
        #: The last list. It stays while the server is down, so that requests to the model stay the same.
        self.tools: list[ToolSchema] = []
        self.error = ""
        #: This is clear while an attempt to connect is due or under way.
        self.settled = asyncio.Event()
        self._connection: Connection | None = None
        self._up_since: float | None = None
        self._retry_now = asyncio.Event()
        self._is_stopping = False
        self._task: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        if self._connection and self._connection.is_open:
            return "connected"
        return "down" if self.error else "connecting"

    def start(self, may_connect: asyncio.Event) -> None:
        """Connect in the background, once `may_connect` is set."""
        work = self._keep_connected(may_connect)
        self._task = start_task(work, context=contextvars.Context(), server=self.entry.name)

    async def stop(self) -> None:
        self._is_stopping = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self.settled.set()

    async def call(self, name: str, arguments: Arguments) -> str:
        """Return a tool's result. A server that is down gets an attempt to connect at once."""
        for _ in range(2):
            if self.state != "connected" and self._task and not self._task.done():
                self.settled.clear()
                self._retry_now.set()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.settled.wait(), self._limits.reconnect_timeout)
            if not (self._connection and self._connection.is_open):
                break
            if (answer := await self._connection.call(name, arguments)) is not None:
                return answer
        raise ToolError(f"The MCP server {self.entry.name} is not connected, so nothing ran. {self.error}")

    async def _keep_connected(self, may_connect: asyncio.Event) -> None:
        await may_connect.wait()
        new_connection = await asyncio.to_thread(_import_connection)
        name, failures = self.entry.name, 0
        while True:
            self._retry_now.clear()
            self._connection = new_connection(self.entry, self._settings.now, self._limits)
            self._up_since = None
            self.error = self._settings.shown(await self._connection.run(self._on_tools_listed))[:1000]
            # A task group turns a cancellation into an error when one of its tasks fails meanwhile.
            if self._is_stopping:
                return
            if self._up_since is None:
                self.settled.set()
            elif time.monotonic() - self._up_since > self._limits.stable_after:
                failures = 0
            failures += 1
            text = f"The MCP server {name} is down. {self.error}"
            self._faults.report(f"mcp:{name}", text)
            if failures.bit_count() == 1:  # Only the 1st, 2nd, 4th, 8th and so on are logged.
                log.warning(text, failures=failures)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    backoff(failures, 1, 10 * self._settings.now.gateway.max_retry_delay)
                ):
                    await self._retry_now.wait()

    def _on_tools_listed(self, tools: list[ToolSchema]) -> None:
        if self._up_since is None:
            log.info("An MCP server is connected", tools=len(tools))
            self._up_since = time.monotonic()
            self._retry_now.clear()
        self.tools, self.error = tools, ""
        self._faults.clear(f"mcp:{self.entry.name}")
        self._on_tools()
        self.settled.set()
