"""The built-in tools as the model sees them. The code behind each is imported at its first call."""

from __future__ import annotations

import functools
import importlib
import ipaddress
from typing import TYPE_CHECKING, Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.tools.base import Tool
from hermes_gateway.tools.builtin.background import BackgroundCommands
from hermes_gateway.tools.calls import result

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable


TEXT, NUMBER, FLAG = {"type": "string"}, {"type": "integer"}, {"type": "boolean"}


def _one_of(*choices: str) -> dict[str, Any]:
    return {"type": "string", "enum": list(choices)}


def _schema(name: str, description: str, required: str, /, **properties: dict[str, Any]) -> ToolSchema:
    parameters = {"type": "object", "properties": properties, "required": required.split()}
    return ToolSchema(name, description, parameters)


TERMINAL = _schema(
    "terminal",
    "Run a bash command in the workspace. No input, and no state between calls. timeout is in seconds. "
    "Use background, not &, for servers and long jobs.",
    "command",
    command=TEXT,
    timeout=NUMBER,
    workdir=TEXT,
    background=FLAG,
    notify_on_complete=FLAG,
)
PROCESS = _schema(
    "process",
    "List background commands, see one's output, or kill it.",
    "action",
    action=_one_of("list", "poll", "kill"),
    session_id=TEXT,
)
READ_FILE = _schema(
    "read_file",
    "Read a text file as numbered lines, from line offset (1), at most limit (500).",
    "path",
    path=TEXT,
    offset=NUMBER,
    limit=NUMBER,
)
WRITE_FILE = _schema(
    "write_file", "Create or overwrite a file, and its folders.", "path content", path=TEXT, content=TEXT
)
PATCH = _schema(
    "patch",
    "Edit files. Mode replace (default): old_string must occur once in path, unless replace_all. "
    "Mode patch: sections '*** Update File: P' (hunks after '@@', lines led by space, - or +), "
    "'*** Add File: P', '*** Delete File: P'.",
    "",
    mode=_one_of("replace", "patch"),
    path=TEXT,
    old_string=TEXT,
    new_string=TEXT,
    replace_all=FLAG,
    patch=TEXT,
)
SEARCH_FILES = _schema(
    "search_files",
    "Search under path for a regex in file contents, or for a glob in file names (target files).",
    "pattern",
    pattern=TEXT,
    target=_one_of("content", "files"),
    path=TEXT,
    file_glob=TEXT,
    limit=NUMBER,
    offset=NUMBER,
    output_mode=_one_of("content", "files_only", "count"),
    context=NUMBER,
)
WEB_EXTRACT = _schema(
    "web_extract", "Fetch up to 5 web pages as text.", "urls", urls={"type": "array", "items": TEXT}
)
SKILL_VIEW = _schema(
    "skill_view",
    "Read a skill, or another file in its folder. Without a name, list the skills.",
    "",
    name=TEXT,
    file_path=TEXT,
    secrets={"type": "array", "items": TEXT},
)


def _lazy(module: str, name: str) -> Callable[..., Any]:
    @functools.cache
    def load() -> Any:
        return getattr(importlib.import_module(f"{__package__}.{module}"), name)

    return lambda *arguments: load()(*arguments)


def _blocked(reason: str) -> str:
    return result(output="", exit_code=-1, error=reason, status="blocked")


def builtin_tools(background: BackgroundCommands) -> list[Tool]:
    terminal = functools.partial(_lazy("terminal", "run"), background)
    return [
        Tool(TERMINAL, "terminal", terminal, _lazy("terminal", "review"), _blocked),
        Tool(PROCESS, "terminal", background.manage),
        Tool(READ_FILE, "file", _lazy("read_file", "run"), _lazy("read_file", "review")),
        Tool(WRITE_FILE, "file", _lazy("editing", "write"), _lazy("editing", "review_write")),
        Tool(PATCH, "file", _lazy("editing", "patch"), _lazy("editing", "review_patch")),
        Tool(SEARCH_FILES, "file", _lazy("search_files", "run"), _lazy("search_files", "review")),
    ]


def web_tool(allowed_addresses: Iterable[str] = ()) -> Tool:
    """`allowed_addresses` are the private addresses and networks that it may reach all the same."""
    try:
        networks = [ipaddress.ip_network(text, strict=False) for text in allowed_addresses]
    except ValueError as error:
        raise ConfigError(
            f"config.yaml: web.allowed_addresses: {error}. Write it like 192.168.1.20 or 10.0.0.0/8."
        ) from None
    return Tool(WEB_EXTRACT, "web", functools.partial(_lazy("web_extract", "run"), networks))
