"""Which tools exist, and which of them a turn is offered."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool


class Toolbox(msgspec.Struct, frozen=True):
    tools: dict[str, Tool]
    schemas: tuple[ToolSchema, ...]
    #: Of the schemas, in bytes of JSON.
    size: int


class ToolRegistry:
    """All tools, grouped by their provider: the built-in ones, memory, plugins, MCP servers and so on."""

    def __init__(
        self, settings: LiveSettings, wait_for_servers: Callable[[], Awaitable[None]] | None = None
    ) -> None:
        self._settings = settings
        self._wait_for_servers = wait_for_servers
        self._groups: dict[str, Sequence[Tool]] = {}
        self._boxes: dict[object, Toolbox] = {}
        self.latecomers = [self.wait_until_complete]

    async def wait_until_complete(self) -> None:
        """Wait, for a bounded time, for the tools of MCP servers, which arrive some time after a start."""
        if self._wait_for_servers:
            await self._wait_for_servers()

    def provide(self, provider: str, tools: Iterable[Tool]) -> None:
        """Replace all that this provider offers. Of two with one name, the later provider's counts."""
        self._groups[provider] = list(tools)
        self._boxes.clear()

    def all(self) -> dict[str, Tool]:
        return {tool.schema.name: tool for group in self._groups.values() for tool in group}

    def offered(self, platform: str, *allowed: tuple[str, ...] | None) -> Toolbox:
        """The tools that every one of the lists names, by name or toolset. None does not restrict."""
        settings = self._settings.now
        chosen, disabled = settings.platform_toolsets.get(platform), settings.agent.disabled_toolsets
        key = (chosen, disabled, allowed)
        if (box := self._boxes.get(key)) is None:
            # `hermes-telegram` and the like stand for a platform's whole default set.
            if chosen is not None and any(name.startswith("hermes-") or name == "all" for name in chosen):
                chosen = None
            lists = [names for names in (chosen, *allowed) if names is not None]
            tools = {
                name: tool
                for name, tool in self.all().items()
                if not _named(tool, disabled) and all(_named(tool, names) for names in lists)
            }
            if len(self._boxes) >= 64:
                self._boxes.clear()
            schemas = tuple(tool.schema for tool in tools.values())
            box = self._boxes[key] = Toolbox(tools, schemas, len(msgspec.json.encode(schemas)))
        return box


def _named(tool: Tool, names: Sequence[str]) -> bool:
    return "*" in names or tool.toolset in names or tool.schema.name in names
