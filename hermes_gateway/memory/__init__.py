"""Memory between conversations. Until somebody has stored some, a turn costs two look-ups of a path."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.models.base import ToolSchema
from hermes_gateway.store import state
from hermes_gateway.tools.base import Arguments, Tool, ToolContext

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.memory.service import MemoryService
    from hermes_gateway.memory.session_search import SessionSearch

_TEXT = {"type": "string"}
MEMORY = ToolSchema(
    "memory",
    "Keep lasting facts for later conversations. Targets: user (who they are, preferences) and memory (your "
    "own notes) are small and always shown to you; archive is unlimited and recalled when relevant. "
    "replace and remove find an entry by a unique part, old_text. search looks for content in the archive.",
    {
        "type": "object",
        "properties": {
            "action": {"type": "string", "enum": ["add", "replace", "remove", "search"]},
            "target": {"type": "string", "enum": ["user", "memory", "archive"]},
            "content": _TEXT,
            "old_text": _TEXT,
        },
        "required": ["action", "target"],
    },
)
SESSION_SEARCH = ToolSchema(
    "session_search",
    "Search this user's past conversations by keywords.",
    {"type": "object", "properties": {"query": _TEXT, "limit": {"type": "integer"}}, "required": ["query"]},
)


def provider_name(settings: Settings) -> str:
    name = settings.memory.provider.strip()
    aliases = {
        "builtin": "sqlite",
        "built-in": "sqlite",
        "chroma": "chromadb",
        "off": "none",
        "false": "none",
    }
    return aliases.get(name.lower(), name.lower())


def sqlite_path(settings: Settings) -> Path:
    return settings.home.root / os.path.expanduser(settings.memory.sqlite.path)


class Memory:
    def __init__(self, core: Core) -> None:
        self._core = core
        self.scopes = MemoryScopes(core.settings, core.database, core.recorder.known_ids)
        self._service: MemoryService | None = None
        self._session_search: SessionSearch | None = None
        self._signs_of_use: tuple[str, ...] = ()

    def configure(self) -> None:
        """Once the plugins are loaded, and again whenever they or the settings change."""
        core, now = self._core, self._core.settings.now
        self.scopes.configure()
        self._signs_of_use = str(now.home.root / "memories"), str(sqlite_path(now))
        is_default = provider_name(now) == "sqlite"
        has_tool = now.memory.memory_enabled or now.memory.user_profile_enabled or not is_default
        tools = [Tool(MEMORY, "memory", self._remember)] * has_tool
        core.tools.provide("memory", [*tools, Tool(SESSION_SEARCH, "session_search", self._search)])
        if self._service:
            self._service.configure()
        elif not is_default or self._is_used() or state.get_all(core.database.reader, "memory_writes"):
            self._start()

    async def prepare(self, turn: Turn) -> None:
        scope = self.scopes.of(turn.source, turn.session.row.key, turn.role.is_owner)
        if scope and not turn.bare and (self._service or self._is_used()):
            await self._start().prepare(turn, scope)

    def prompt_section(self, turn: Turn) -> str:
        """Return the notes that `prepare` chose for the system prompt of this turn's session."""
        return "" if turn.bare else str(turn.session.attached.get("memory", ""))

    async def close(self, patience: float) -> None:
        if self._session_search:
            self._session_search.close()
        if self._service:
            await self._service.close(patience)

    def _is_used(self) -> bool:
        return any(map(os.path.exists, self._signs_of_use))

    def _start(self) -> MemoryService:
        if self._service is None:
            from hermes_gateway.memory.service import MemoryService

            self._service = MemoryService(self._core, self.scopes)
            self._service.configure()
        return self._service

    async def _remember(self, arguments: Arguments, context: ToolContext) -> str:
        from hermes_gateway.memory.tools import remember

        return await remember(self._start(), arguments, context)

    async def _search(self, arguments: Arguments, context: ToolContext) -> str:
        from hermes_gateway.memory.session_search import SessionSearch

        self._session_search = self._session_search or SessionSearch(self._core.database, self.scopes)
        return await self._session_search.run(arguments, context)
