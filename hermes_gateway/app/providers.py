"""Wiring of memory and the context engine, for each of which the settings choose a provider."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import aiohttp

from hermes_gateway.agent.context.compressor import Compressor
from hermes_gateway.agent.context.engines import ContextEngines
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.memory.manager import Memory
from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.agent.context.engine import Engine
    from hermes_gateway.memory.providers.base import Provider
    from hermes_gateway.memory.service import MemoryService
    from hermes_gateway.models.embeddings.client import Embeddings


class Providers:
    """Builds memory and the context engines. Each provider is optional, and is imported once it is chosen."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        http: aiohttp.ClientSession,
        faults: Faults,
        extensions: ExtensionManager,
        causes: CauseTracker,
        tools: ToolRegistry,
        models: ModelClients,
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = database = recorder.database
        self._http = http
        self._faults = faults
        self._extensions = extensions
        self._causes = causes
        self._tools = tools
        self._embeddings: Embeddings | None = None
        scopes = MemoryScopes(settings, database, recorder.known_ids)
        self.memory = Memory(settings, database, tools, scopes, self._build_memory_service)
        compressor = Compressor(settings, models, self.memory.before_compression)
        self.contexts = ContextEngines(
            settings,
            database,
            faults,
            extensions,
            compressor,
            self._build_retrieval,
            self._find_plugin_engine,
        )

    def choose(self) -> None:
        """Switch to the providers that the settings name, among those that exist at present."""
        self.memory.configure()
        self.contexts.configure()

    async def close(self, timeout: float) -> None:
        await asyncio.gather(self.memory.close(timeout), self.contexts.close(timeout))
        if self._embeddings:
            self._embeddings.close()

    def embeddings(self) -> Embeddings:
        """Return the embeddings that the providers share, which the first call builds."""
        if self._embeddings is None:
            from hermes_gateway.models.embeddings.client import Embeddings

            self._embeddings = Embeddings(self._settings, self._http)
        return self._embeddings

    def build_memory_provider(self, name: str) -> Provider:
        from hermes_gateway.memory.providers.built_in import built_in_provider

        return built_in_provider(name, self._settings.now, self._http, self.embeddings)

    def _build_memory_service(self, scopes: MemoryScopes) -> MemoryService:
        from hermes_gateway.memory.notices import MemoryNotices
        from hermes_gateway.memory.providers.conversation_plugin import ConversationPluginProvider
        from hermes_gateway.memory.providers.plugins import MemoryPlugins
        from hermes_gateway.memory.service import MemoryService

        settings, database, faults = self._settings, self._database, self._faults
        notices = MemoryNotices(settings, database)
        plugins = MemoryPlugins(
            self._extensions,
            self._causes,
            lambda hosted: ConversationPluginProvider(
                hosted, settings, database, faults, self._recorder, self._tools, scopes, notices
            ),
        )
        return MemoryService(settings, database, faults, scopes, notices, plugins, self.build_memory_provider)

    def _build_retrieval(self) -> Engine:
        from hermes_gateway.agent.context.retrieval import Retrieval

        return Retrieval(self._settings, self._database, self.embeddings(), self._faults)

    async def _find_plugin_engine(self, name: str) -> Engine | None:
        from hermes_gateway.agent.context.plugin import PluginEngine, find_engine

        hosted = await find_engine(name, self._extensions, self._causes)
        if hosted is None:
            return None
        engine = PluginEngine(
            hosted,
            self._settings,
            self._database,
            self._recorder,
            self._tools,
            self.memory.before_compression,
        )
        await engine.start()
        return engine
