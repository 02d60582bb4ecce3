"""Which tools exist, and which of them a turn is offered."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.models.base import Message, ToolSchema
from hermes_gateway.tools import tool_search
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.tool_index import hold_back

#: hermes-agent has these tools in a toolset of their own as well.
SECOND_TOOLSETS = {"web_search": "search"}


class Toolbox(msgspec.Struct, frozen=True):
    """The tools that one turn is offered."""

    tools: dict[str, Tool]
    #: Of the tools that a request holds in full.
    schemas: tuple[ToolSchema, ...] = ()
    #: The bytes that the schemas and the index take in a request.
    size: int = 0
    #: Those of `tools` that a request leaves out until they are loaded. They can be called all the same.
    held_back: dict[str, Tool] = {}
    #: The paragraph of the system prompt that tells of those.
    index: str = ""
    #: The tool that loads them. It is no right of its own, so it is not among `tools`.
    search: Tool | None = None

    def get(self, name: str) -> Tool | None:
        return self.tools.get(name) or (self.search if name == tool_search.NAME else None)

    def named_briefly(self) -> str:
        """Return the tools' names for a model that has guessed wrong. The index has those held back."""
        names = ", ".join(name for name in self.tools if name not in self.held_back)
        return f"{names}, and those that {tool_search.NAME} finds" if self.search else names

    def with_loaded(self, history: Iterable[Message], room: int) -> "Toolbox":
        """Return the toolbox for a request, with up to `room` bytes of the tools that the history loaded."""
        if not self.held_back or not (loaded := tool_search.loaded_in(history, self.held_back, room)):
            return self
        added = tuple(self.held_back[name].schema for name in loaded)
        size = self.size + len(msgspec.json.encode(added))
        return msgspec.structs.replace(self, schemas=self.schemas + added, size=size)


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

    def offered(self, platform: str, *allowed: tuple[str, ...] | None, can_ask: bool = True) -> Toolbox:
        """Return the tools that the platform's settings and every list in `allowed` permit.

        A list holds names of tools or toolsets. None in place of a list restricts nothing.
        """
        settings = self._settings.now
        chosen, disabled = settings.platform_toolsets.get(platform), settings.agent.disabled_toolsets
        key = (chosen, disabled, allowed, settings.agent.preload_tools, can_ask)
        if (box := self._cache.get(key)) is None:
            # `hermes-telegram` and the like stand for a platform's whole default set.
            if chosen is not None and any(name.startswith("hermes-") or name == "all" for name in chosen):
                chosen = None
            lists = [names for names in (chosen, *allowed) if names is not None]
            tools = {
                name: tool
                for name, tool in self.all().items()
                if not _named(tool, disabled) and all(_named(tool, names) for names in lists)
                if can_ask or not tool.needs_person
            }
            if len(self._cache) >= 64:
                self._cache.clear()
            box = self._cache[key] = _toolbox(tools, settings.agent.preload_tools)
        return box


def _toolbox(tools: dict[str, Tool], preloaded: Sequence[str]) -> Toolbox:
    # A plugin's own `load_tools` would hide ours, and with it every tool that is held back.
    candidates = [] if tool_search.NAME in tools else tools.values()
    held_back, index = hold_back([tool for tool in candidates if not _named(tool, preloaded)])
    search = tool_search.search_tool(tools) if held_back else None
    listed = [tool for name, tool in tools.items() if name not in held_back]
    schemas = tuple(tool.schema for tool in (*listed, search) if tool)
    return Toolbox(tools, schemas, len(msgspec.json.encode(schemas)) + len(index), held_back, index, search)


def _named(tool: Tool, names: Sequence[str]) -> bool:
    name = tool.schema.name
    return "*" in names or tool.toolset in names or name in names or SECOND_TOOLSETS.get(name) in names
