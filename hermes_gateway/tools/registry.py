"""Which tools exist, and which of them a turn is offered."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool


class Toolbox(msgspec.Struct, frozen=True):
    """The tools that one turn is offered."""

    tools: dict[str, Tool]
    schemas: tuple[ToolSchema, ...]
    #: The size of the schemas, in bytes of JSON.
    size: int


class ToolRegistry:
    """All tools, grouped by their provider: the built-in ones, memory, plugins, MCP servers and so on."""

    def __init__(
        self, settings: LiveSettings, wait_for_servers: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._settings = settings
        self._wait_for_servers = wait_for_servers
        self._groups: dict[str, Sequence[Tool]] = {}
        self._cache: dict[object, Toolbox] = {}

    async def wait_until_complete(self) -> None:
        """Wait, for a bounded time, for the tools of MCP servers, which arrive some time after a start."""
        if self._wait_for_servers:
            await self._wait_for_servers()

    def provide(self, provider: str, tools: Iterable[Tool]) -> None:
        """Replace all tools of this provider. If two tools have one name, the later provider's is used."""
        self._groups[provider] = list(tools)
        self._cache.clear()

    def all(self) -> dict[str, Tool]:
        return {tool.schema.name: tool for group in self._groups.values() for tool in group}

    def offered(self, platform: str, *allowed: tuple[str, ...] | None) -> Toolbox:
        """Return the tools that the platform's settings and every list in `allowed` permit.

        A list holds names of tools or toolsets. None in place of a list restricts nothing.
        """
        settings = self._settings.now
        chosen, disabled = settings.platform_toolsets.get(platform), settings.agent.disabled_toolsets
        key = (chosen, disabled, allowed)
        if (box := self._cache.get(key)) is None:
            # `hermes-telegram` and the like stand for a platform's whole default set.
            if chosen is not None and any(name.startswith("hermes-") or name == "all" for name in chosen):
                chosen = None
            lists = [names for names in (chosen, *allowed) if names is not None]
            tools = {
                name: tool
                for name, tool in self.all().items()
                if not _named(tool, disabled) and all(_named(tool, names) for names in lists)
            }
            if len(self._cache) >= 64:
                self._cache.clear()
            schemas = tuple(tool.schema for tool in tools.values())
            box = self._cache[key] = Toolbox(tools, schemas, len(msgspec.json.encode(schemas)))
        return box


def _named(tool: Tool, names: Sequence[str]) -> bool:
    return "*" in names or tool.toolset in names or tool.schema.name in names
