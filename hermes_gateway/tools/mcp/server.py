"""Keeping one server connected, for as long as it is configured."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import importlib
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.mcp import McpServerSettings
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.base import Arguments, ToolError

if TYPE_CHECKING:
    from hermes_gateway.tools.mcp.connection import Connection

log = structlog.get_logger("hermes.mcp")

#: A connection that lasted this many seconds was a success, and the waits start small again.
STEADY = 30
#: The longest that a call waits for a server to come back.
CALL_PATIENCE = 15


class McpServer:
    def __init__(
        self, entry: McpServerSettings, settings: LiveSettings, faults: Faults, on_tools: Callable[[], None]
    ) -> None:
        self.entry = entry
        self._settings = settings
        self._faults = faults
        self._on_tools = on_tools
        #: As last listed. They stay while it is down, so that requests to the model stay the same.
        self.tools: list[ToolSchema] = []
        self.error = ""
        #: Clear while an attempt to connect is due or under way.
        self.settled = asyncio.Event()
        self._connection: Connection | None = None
        self._up_since: float | None = None
        self._hurry = asyncio.Event()
        self._is_stopping = False
        self._task: asyncio.Task[None] | None = None

    @property
    def state(self) -> str:
        if self._connection and self._connection.is_open:
            return "connected"
        return "down" if self.error else "connecting"

    def start(self, may_connect: asyncio.Event) -> None:
        self._task = asyncio.create_task(self._keep_connected(may_connect), context=contextvars.Context())

    async def stop(self) -> None:
        self._is_stopping = True
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
        self.settled.set()

    async def call(self, name: str, arguments: Arguments) -> str:
        for _ in range(2):
            if self.state != "connected" and self._task and not self._task.done():
                self.settled.clear()
                self._hurry.set()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.settled.wait(), CALL_PATIENCE)
            if not (self._connection and self._connection.is_open):
                break
            if (answer := await self._connection.call(name, arguments)) is not None:
                return answer
        raise ToolError(f"The MCP server {self.entry.name} is not connected, so nothing ran. {self.error}")

    async def _keep_connected(self, may_connect: asyncio.Event) -> None:
        await may_connect.wait()
        module = await asyncio.to_thread(importlib.import_module, "hermes_gateway.tools.mcp.connection")
        name, failures = self.entry.name, 0
        while True:
            self._hurry.clear()
            self._connection, self._up_since = module.Connection(self.entry, self._settings.now), None
            assert self._connection
            self.error = self._settings.shown(await self._connection.hold(self._listed))[:1000]
            # A task group turns a cancellation into an error when one of its tasks fails meanwhile.
            if self._is_stopping:
                return
            if self._up_since is None:
                self.settled.set()
            elif time.monotonic() - self._up_since > STEADY:
                failures = 0
            failures += 1
            text = f"The MCP server {name} is down. {self.error}"
            self._faults.report(f"mcp:{name}", text)
            if failures.bit_count() == 1:
                log.warning(text, failures=failures)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(
                    backoff(failures, 1, 10 * self._settings.now.gateway.max_retry_delay)
                ):
                    await self._hurry.wait()

    def _listed(self, tools: list[ToolSchema]) -> None:
        if self._up_since is None:
            log.info("An MCP server is connected", server=self.entry.name, tools=len(tools))
            self._up_since = time.monotonic()
            self._hurry.clear()
        self.tools, self.error = tools, ""
        self._faults.clear(f"mcp:{self.entry.name}")
        self._on_tools()
        self.settled.set()
