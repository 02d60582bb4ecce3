"""The entry to memory, which loads the memory service only once there is something for it to do.

Until somebody has stored a memory or chosen a provider, a turn costs only two look-ups of a path.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from hermes_gateway.agent.turn import Turn
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.models.base import Message, ToolSchema
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import Arguments, Tool, ToolContext
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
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


class Memory:
    """Offers the memory tools, and passes turns on to a `MemoryService` that it builds when first needed."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        tools: ToolRegistry,
        scopes: MemoryScopes,
        build_service: Callable[[MemoryScopes], MemoryService],
    ) -> None:
        self._settings = settings
        self._database = database
        self._tools = tools
        self._scopes = scopes
        self._build_service = build_service
        self._service: MemoryService | None = None
        self._session_search: SessionSearch | None = None
        #: The folder of notes and the default archive. One of them exists once anything has been stored.
        self._storage_paths: tuple[str, ...] = ()

    def configure(self) -> None:
        """Apply the settings. Call this once the plugins are loaded, and whenever either changes."""
        now = self._settings.now
        self._scopes.configure()
        self._storage_paths = str(now.home.root / "memories"), str(now.memory.sqlite.file(now.home.root))
        is_default = now.memory.provider_name == "sqlite"
        has_tool = now.memory.memory_enabled or now.memory.user_profile_enabled or not is_default
        tools = [Tool(MEMORY, "memory", self._remember)] if has_tool else []
        self._tools.provide("memory", [*tools, Tool(SESSION_SEARCH, "session_search", self._search)])
        if self._service:
            self._service.configure()
        elif not is_default or self._is_used() or state.get_all(self._database.reader, "memory_writes"):
            self._started_service()

    async def prepare(self, turn: Turn) -> None:
        """Choose what the turn is shown of its user's memory, if it has a user and anything is stored."""
        scope = self._scopes.of(turn.source, turn.session.row.key, turn.role.is_owner)
        if scope and not turn.bare and (self._service or self._is_used()):
            await self._started_service().prepare(turn, scope)

    def prompt_section(self, turn: Turn) -> str:
        """Return the notes that `prepare` chose for the system prompt of this turn's session."""
        return "" if turn.bare else str(turn.session.attached.get("memory", ""))

    async def before_compression(self, turn: Turn, messages: Sequence[Message]) -> str:
        """Return what a memory plugin wants a summary of `messages` to keep, or "" if there is nothing."""
        return await self._service.before_compression(turn, messages) if self._service else ""

    async def close(self, timeout: float) -> None:
        if self._session_search:
            self._session_search.close()
        if self._service:
            await self._service.close(timeout)

    def _is_used(self) -> bool:
        return any(map(os.path.exists, self._storage_paths))

    def _started_service(self) -> MemoryService:
        if self._service is None:
            self._service = self._build_service(self._scopes)
            self._service.configure()
        return self._service

    async def _remember(self, arguments: Arguments, context: ToolContext) -> str:
        from hermes_gateway.memory.tools import remember

        return await remember(self._started_service(), arguments, context)

    async def _search(self, arguments: Arguments, context: ToolContext) -> str:
        from hermes_gateway.memory.session_search import SessionSearch

        self._session_search = self._session_search or SessionSearch(self._database, self._scopes)
        return await self._session_search.run(arguments, context)
