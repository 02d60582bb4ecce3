"""All configured servers, and their tools as the model gets them."""

import asyncio
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import msgspec
import structlog

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.mcp import McpServerSettings, McpTools, plain_name
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext
from hermes_gateway.tools.mcp.limits import McpLimits
from hermes_gateway.tools.mcp.schemas import acceptable_schema, tool_name
from hermes_gateway.tools.mcp.server import McpServer
from hermes_gateway.tools.registry import ToolRegistry

log = structlog.get_logger("hermes.mcp")

#: The most tools of all servers together. Model APIs take 128, the built-in ones included.
MAX_TOOLS = 1000
MAX_DESCRIPTION = 1024
MAX_SCHEMA_BYTES = 32_000


class McpServers:
    """Keeps an `McpServer` for each entry of `mcp_servers`, and offers their tools in the registry."""

    def __init__(
        self,
        settings: LiveSettings,
        registry: ToolRegistry,
        faults: Faults,
        may_connect: asyncio.Event,
        limits: McpLimits | None = None,
    ) -> None:
        self._settings = settings
        self._registry = registry
        self._faults = faults
        self._may_connect = may_connect
        self._limits = limits
        self._servers: dict[str, McpServer] = {}
        self._entries: dict[str, McpServerSettings] = {}
        self._tools: list[Tool] = []
        self._lock = asyncio.Lock()

    async def apply(self, *, reconnect: bool = False) -> None:
        """Follow the settings. A server whose way of connecting is unchanged stays connected."""
        async with self._lock:
            settings = self._settings.now
            entries = {} if settings.is_set("HERMES_SAFE_MODE") else settings.mcp_servers
            if entries == self._entries and not reconnect:
                return
            wanted = {name: entry for name, entry in entries.items() if entry.enabled and not entry.problem}
            stale = [
                name
                for name, server in self._servers.items()
                if reconnect
                or name not in wanted
                or _connection_settings(wanted[name]) != _connection_settings(server.entry)
            ]
            await asyncio.gather(*(self._servers[name].stop() for name in stale))
            for name in stale:
                del self._servers[name]
            for name in self._entries.keys() - self._servers.keys():
                self._faults.clear(f"mcp:{name}")
            self._entries = entries
            for name, entry in entries.items():
                if entry.problem:
                    log.error(entry.problem)
                    self._faults.report(f"mcp:{name}", entry.problem)
                elif name in self._servers:
                    self._servers[name].entry = entry
                elif name in wanted:
                    self._servers[name] = McpServer(
                        entry, self._settings, self._faults, self._provide, self._limits
                    )
                    self._servers[name].start(self._may_connect)
            self._provide()

    async def settled(self, timeout: float) -> None:
        """Wait until each server has connected or failed once."""
        try:
            async with asyncio.timeout(timeout):
                for server in list(self._servers.values()):
                    await server.settled.wait()
        except TimeoutError:
            late = [name for name, server in self._servers.items() if not server.settled.is_set()]
            log.warning("Going on without MCP servers that are still connecting", servers=",".join(late))

    def describe(self) -> dict[str, dict[str, Any]]:
        """Return each server's state, last error and tool names."""
        return {
            name: {
                "state": server.state,
                "error": server.error,
                "tools": [tool.schema.name for tool in self._tools if tool.toolset == f"mcp-{name}"],
            }
            for name, server in self._servers.items()
        }

    async def reconnect(self, timeout: float) -> str:
        """Connect to every server anew, and return a line about each for the person who asked."""
        await self.apply(reconnect=True)
        await self.settled(timeout)
        lines = [
            f"{name}: {each['state']}, {len(each['tools'])} tools. {each['error']}".strip()
            for name, each in self.describe().items()
        ]
        return "\n".join(lines + [entry.problem for entry in self._entries.values() if entry.problem])

    async def close(self) -> None:
        await asyncio.gather(*(server.stop() for server in self._servers.values()))

    def _provide(self) -> None:
        """Put the servers' current tools into the registry, within the limits on their number and size."""
        tools: dict[str, Tool] = {}
        left_out = []
        for server in (self._servers[name] for name in self._entries if name in self._servers):
            entry = server.entry
            listed = {each.name: each for each in server.tools if _is_chosen(each.name, entry.tools)}
            # Of `a.b` and `a_b`, the second keeps its name, in whichever order they are listed.
            for each in sorted(
                listed.values(), key=lambda each: (plain_name(each.name) != each.name, each.name)
            ):
                parameters = acceptable_schema(each.parameters)
                if len(tools) >= MAX_TOOLS or len(msgspec.json.encode(parameters)) > MAX_SCHEMA_BYTES:
                    left_out.append(f"{entry.name}'s {each.name[:64]}")
                    continue
                name = tool_name(entry.name, each.name, tools)
                schema = ToolSchema(name, (each.description or each.name)[:MAX_DESCRIPTION], parameters)
                review = partial(_review, server, each.name, name)
                run = partial(_run, server, each.name)
                tools[name] = Tool(schema, f"mcp-{entry.name}", run, review, is_foreign=True)
        self._tools = list(tools.values())
        self._registry.provide("mcp", self._tools)
        if left_out:
            text = (
                f"{len(left_out)} MCP tools are left out, such as {left_out[0]}: the limits are {MAX_TOOLS} "
                f"tools and {MAX_SCHEMA_BYTES} bytes of schema each. Choose with tools.include or exclude."
            )
            log.warning(text)
            self._faults.report("mcp", text)
        else:
            self._faults.clear("mcp")


def _connection_settings(entry: McpServerSettings) -> McpServerSettings:
    """Return the entry without the settings that can change while the server stays connected."""
    return msgspec.structs.replace(entry, tools=McpTools(), trusted=False)


def _is_chosen(name: str, choice: McpTools) -> bool:
    is_named = any(fnmatchcase(name, pattern) for pattern in choice.include or choice.exclude)
    return is_named == bool(choice.include)


async def _run(server: McpServer, tool: str, arguments: Arguments, _context: ToolContext) -> str:
    return await server.call(tool, arguments)


def _review(
    server: McpServer, tool: str, name: str, arguments: Arguments, context: ToolContext
) -> Concern | None:
    """Ask unless the operator trusts the tool. Hints of the server, such as `readOnlyHint`, do not count."""
    entry, grant = server.entry, f"tool:{name}"
    trusted = entry.trusted if isinstance(entry.trusted, bool) else not {tool, name}.isdisjoint(entry.trusted)
    if trusted or grant in context.allowed:
        return None
    return Concern(
        f"{name} {msgspec.json.encode(arguments).decode()}",
        f"{tool} of the MCP server {entry.name} is not marked as `trusted`",
        (grant,),
        cure=f"To allow it, {entry.how_to_trust}.",
    )
