"""The `mcp_servers` section, which may be a list or a map.

A bad entry stops neither the gateway nor another server: it is kept, with its error in `problem`.
"""

import re
from typing import TYPE_CHECKING, Any, Literal

from msgspec import Struct

from hermes_gateway.config.amounts import Seconds
from hermes_gateway.config.errors import ConfigError

if TYPE_CHECKING:
    from hermes_gateway.config.convert import Keys
    from hermes_gateway.config.files.yaml_file import YamlFile


class McpTools(Struct, frozen=True):
    """Which of a server's tools are offered to the model."""

    include: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class McpServerSettings(Struct, frozen=True):
    """One MCP server, which is either started with `command` or reached at `url`."""

    name: str = ""
    enabled: bool = True
    command: str = ""
    args: tuple[str, ...] = ()
    env: dict[str, str] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, str] = {}
    transport: Literal["", "stdio", "http", "streamable_http", "sse"] = ""
    timeout: Seconds = 300
    connect_timeout: Seconds = 60
    tools: McpTools = McpTools()
    #: All its tools, or those named, run without approval.
    trusted: bool | tuple[str, ...] = False
    #: Why this entry cannot be used. The loader fills it in, and it is not a key of config.yaml.
    problem: str = ""

    @property
    def how_to_trust(self) -> str:
        return (
            f"add `trusted: true` or `trusted: [TOOL, ...]` to {self.name} under mcp_servers in config.yaml"
        )


def plain_name(name: str) -> str:
    """Return `name` with an underscore for each character that a tool's name may not hold."""
    return re.sub(r"\W", "_", name, flags=re.ASCII)


def load_mcp_servers(config: "YamlFile") -> dict[str, McpServerSettings]:
    """Return every configured server by name, including those whose entries are invalid."""
    written = config.data.get("mcp_servers")
    entries: Any = (
        written if isinstance(written, list) else config.converter.mapping(written, ("mcp_servers",))
    )
    servers: dict[str, McpServerSettings] = {}
    for key, entry in enumerate(entries) if isinstance(entries, list) else entries.items():
        keys: Keys = ("mcp_servers", key)
        name = key if isinstance(key, str) else f"#{key + 1}"
        try:
            if isinstance(key, int):
                lowered = {
                    word.lower(): value for word, value in config.converter.mapping(entry, keys).items()
                }
                if not (called := config.converter.convert(str, lowered.get("name"), (*keys, "name"))):
                    raise ConfigError(
                        f"{config.location_of(*keys)}: this MCP server needs a `name`. Add one."
                    )
                name = called
            if name in servers:
                name, taken = f"{name} (again)", name
                raise ConfigError(
                    f"{config.location_of(*keys)}: two MCP servers are called {taken}. Rename one."
                )
            servers[name] = _server(config, name, entry, keys)
        except ConfigError as error:
            servers[name] = McpServerSettings(name, problem=str(error))
    return servers


def _server(config: "YamlFile", name: str, entry: Any, keys: "Keys") -> McpServerSettings:
    fields = config.converter.fields(McpServerSettings, entry, keys, skip=("problem",))
    fields["name"] = name
    server = McpServerSettings(**fields)
    if server.enabled and bool(server.command) == bool(server.url):
        raise ConfigError(
            f"{config.location_of(*keys)}: the MCP server {name} needs either `command` or `url`."
        )
    if server.url and not server.url.lower().startswith(("http://", "https://")):
        raise ConfigError(
            f"{config.location_of(*keys, 'url')}: the url of {name} must start with https:// or http://."
        )
    return server
