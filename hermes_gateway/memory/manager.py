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
from hermes_gateway.memory.session_search import SessionSearch
from hermes_gateway.memory.tools import memory_tool
from hermes_gateway.models.base import Message
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.memory.service import MemoryService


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
        self._session_search = SessionSearch(database, scopes)
        #: The folder of notes and the default archive. One of them exists once anything has been stored.
        self._storage_paths: tuple[str, ...] = ()

    def configure(self) -> None:
        """Apply the settings. Call this once the plugins are loaded, and whenever either changes."""
        now = self._settings.now
        self._scopes.configure()
        self._storage_paths = str(now.home.root / "memories"), str(now.memory.sqlite.file(now.home.root))
        is_default = now.memory.provider_name == "sqlite"
        has_tool = now.memory.memory_enabled or now.memory.user_profile_enabled or not is_default
        tools = [memory_tool(self._started_service)] if has_tool else []
        self._tools.provide("memory", [*tools, self._session_search.tool])
        if self._service:
            self._service.configure()
        elif not is_default or self._is_used() or state.get_all(self._database.reader, "memory_writes"):
            self._started_service()

    async def prepare(self, turn: Turn) -> None:
        """Choose what the turn is shown of its user's memory, if it has a user and anything is stored."""
        scope = self._scopes.of(turn.source, turn.session.row.key, turn.role.is_owner)
        if scope and not (turn.bare or turn.parent) and (self._service or self._is_used()):
            await self._started_service().prepare(turn, scope)

    def prompt_section(self, turn: Turn) -> str:
        """Return the notes that `prepare` chose for the system prompt of this turn's session."""
        return "" if turn.bare else str(turn.session.attached.get("memory", ""))

    async def before_compression(self, turn: Turn, messages: Sequence[Message]) -> str:
        """Return what a memory plugin wants a summary of `messages` to keep, or "" if there is nothing."""
        return await self._service.before_compression(turn, messages) if self._service else ""

    async def close(self, timeout: float) -> None:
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
