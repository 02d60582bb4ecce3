"""Wiring of the parts that an agent needs, in the gateway and in `hermes chat` alike."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_gateway.agent.budget import TokenBudget
from hermes_gateway.agent.context.compressor import Compressor
from hermes_gateway.agent.context.engines import ContextEngines
from hermes_gateway.agent.headless_turns import HeadlessTurns
from hermes_gateway.agent.loop import Agent, Opener
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.prompt import PromptBuilder
from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.app.hook_loaders import HookLoaders
from hermes_gateway.app.host import GatewayView, install_host
from hermes_gateway.app.plugins import Plugins
from hermes_gateway.app.tools import Messenger, ToolSender, builtin_tools
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.cron.tool import cronjob_tool
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.extension import Extension, Loader
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.hooks.unit_of_work import EventRecorder, OnCaused
from hermes_gateway.memory.manager import Memory
from hermes_gateway.memory.scopes import MemoryScopes
from hermes_gateway.store.database import Database
from hermes_gateway.system import net
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.background import BackgroundCommands
from hermes_gateway.tools.builtin.web_extract import allowed_networks
from hermes_gateway.tools.executor import LocalExecutor
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.agent.context.engine import Engine
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.config.roles import Role
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.memory.providers.base import Provider
    from hermes_gateway.memory.service import MemoryService
    from hermes_gateway.models.embeddings.client import Embeddings
    from hermes_gateway.tools.mcp.servers import McpServers
    from hermes_gateway.tools.skills.library import SkillLibrary

#: The longest that work which needs all tools waits for MCP servers.
MCP_TIMEOUT = 30.0


class Core:
    def __init__(
        self,
        settings: LiveSettings,
        *,
        hook_folders: bool,
        load_crashes: LoadCrashCounter | None = None,
        openers: Sequence[Opener] = (),
        gateway: GatewayView | None = None,
        cli_commands: Collection[str] = (),
        on_extensions_changed: Callable[[], None] = lambda: None,
        start_late: Callable[[ExtensionSlot], Awaitable[object]] | None = None,
        on_caused: OnCaused | None = None,
        is_wanted: Callable[[Extension], bool] | None = None,
    ) -> None:
        home = settings.now.home
        self.settings = settings
        self._gateway = gateway
        self._on_extensions_changed = on_extensions_changed
        #: From the end of `start` to the beginning of `close`.
        self._is_running = False
        self.loop = asyncio.get_running_loop()
        self.faults = Faults()
        self.database = Database(home.database, self.faults)
        self.http = net.open_session()
        self.hooks = HookRegistry(settings)
        self.recorder = EventRecorder(settings, self.hooks, self.database, on_caused)
        self.plugins = plugins = Plugins(self, gateway, cli_commands)
        hook_loaders = HookLoaders(settings, self.http, lambda: self.messenger)
        loaders: list[Loader] = [plugins.find, hook_loaders.find_configured]
        if hook_folders:
            loaders.append(hook_loaders.find_folders)
        self.extensions = ExtensionManager(
            settings,
            self.hooks,
            loaders,
            load_crashes or LoadCrashCounter(None),
            on_change=self._follow_extensions,
            start_late=start_late,
            is_wanted=is_wanted,
        )
        self.models = ModelClients(settings, plugins.build_model)
        self.tools = ToolRegistry(settings, self.mcp_settled)
        self.causes = CauseTracker(
            self.hooks, self.extensions, self.tools, gateway.role_of if gateway else None
        )
        self._background = BackgroundCommands()
        self.mcp: McpServers | None = None
        #: No MCP server is started, and their SDK not imported, until this is set.
        self.mcp_may_connect = asyncio.Event()
        self.tool_calls = ToolRunner(
            settings, self.database, self.extensions, LocalExecutor(), lambda: self.headless_turns
        )
        self.budget = TokenBudget(settings, self.database)
        self.memory = Memory(
            settings,
            self.database,
            self.tools,
            MemoryScopes(settings, self.database, self.recorder.known_ids),
            self._build_memory_service,
        )
        self.contexts = ContextEngines(
            settings,
            self.faults,
            self.extensions,
            Compressor(settings, self.models, self.memory.before_compression),
            self._build_retrieval,
            self._find_plugin_engine,
        )
        self.prompt = PromptBuilder(
            settings,
            sections=(self._skills_section, plugins.prompt_section, self.memory.prompt_section),
            preparers=(self.memory.prepare, self.contexts.prepare),
        )
        self.agent = Agent(
            settings,
            self.models,
            self.prompt,
            self.tools,
            self.tool_calls,
            self.budget,
            self.contexts,
            openers,
        )
        self.headless_turns: HeadlessTurns = HeadlessTurns(self.recorder, self.database, self.agent)

    async def start(self, messenger: Messenger) -> None:
        self.messenger = messenger
        install_host(self, self._gateway)
        await self.apply_settings()
        await self.extensions.sync(self.extensions.scan())
        self._is_running = True
        self._choose_providers()

    def check(self, settings: Settings) -> None:
        """Raises `ConfigError` for settings that are well-formed but cannot work."""
        self.models.check(settings)
        allowed_networks(settings.web.allowed_addresses)

    async def apply_settings(self) -> None:
        """At the start, and on each reload."""
        now = self.settings.now
        builtin = builtin_tools(now, self._background, ToolSender(self.messenger, self.tool_calls))
        has_skills = "skills" in vars(self) or any(map(Path.is_dir, now.skills.folders(now.home)))
        if has_skills:
            passing = self.skills.secrets.passing_variables
            builtin = [passing(tool) if tool.schema.name == "terminal" else tool for tool in builtin]
        self.tools.provide("builtin", builtin)
        self.tools.provide("cron", [cronjob_tool(self.tools)])
        if now.mcp_servers and self.mcp is None:
            from hermes_gateway.tools.mcp.servers import McpServers

            self.mcp = McpServers(self.settings, self.tools, self.faults, self.mcp_may_connect)
        if self.mcp:
            await self.mcp.apply()
        if has_skills:
            await asyncio.to_thread(self.skills.reload)
            self.tools.provide("skills", self.skills.tools())
        if self._is_running:
            self._choose_providers()

    def _follow_extensions(self) -> None:
        self.plugins.publish()
        if self._is_running:
            self._choose_providers()
        self._on_extensions_changed()

    def _choose_providers(self) -> None:
        self.memory.configure()
        self.contexts.configure()

    def _build_memory_service(self, scopes: MemoryScopes) -> MemoryService:
        # Memory is an optional feature, which a gateway that has stored nothing does not load.
        from hermes_gateway.memory.providers.conversation_plugin import ConversationPluginProvider
        from hermes_gateway.memory.providers.plugins import MemoryPlugins
        from hermes_gateway.memory.service import MemoryService

        plugins = MemoryPlugins(
            self.extensions,
            self.causes,
            lambda hosted: ConversationPluginProvider(
                hosted, self.settings, self.database, self.faults, self.recorder, self.tools, scopes
            ),
        )
        return MemoryService(
            self.settings, self.database, self.faults, scopes, plugins, self.build_memory_provider
        )

    def build_memory_provider(self, name: str) -> Provider:
        # The providers load the full-text index, which only memory needs.
        from hermes_gateway.memory.providers.built_in import built_in_provider

        return built_in_provider(name, self.settings.now, self.http, lambda: self.embeddings)

    def _build_retrieval(self) -> Engine:
        # This optional engine loads the clients for embeddings.
        from hermes_gateway.agent.context.retrieval import Retrieval

        return Retrieval(self.settings, self.database, self.embeddings, self.faults)

    async def _find_plugin_engine(self, name: str) -> Engine | None:
        # Only a gateway with plugins needs their runtime.
        from hermes_gateway.agent.context.plugin import PluginEngine, find_engine

        hosted = await find_engine(name, self.extensions, self.causes)
        if hosted is None:
            return None
        engine = PluginEngine(
            hosted, self.settings, self.database, self.recorder, self.tools, self.memory.before_compression
        )
        await engine.start()
        return engine

    @functools.cached_property
    def embeddings(self) -> Embeddings:
        from hermes_gateway.models.embeddings.client import Embeddings

        return Embeddings(self.settings, self.http)

    async def mcp_settled(self) -> None:
        if self.mcp:
            await self.mcp.settled(MCP_TIMEOUT)

    @functools.cached_property
    def skills(self) -> SkillLibrary:
        from hermes_gateway.tools.skills.library import SkillLibrary

        return SkillLibrary(self.settings)

    def _skills_section(self, turn: Turn) -> str:
        if "skills" not in vars(self):
            return ""
        return self.skills.prompt(turn.source.platform, self.agent.toolbox(turn))

    def skill_called_by(self, command: str, platform: str, role: Role) -> str:
        """The name of the skill that a slash command stands for, if the role can read it on that platform."""
        can_read = "skill_view" in self.tools.offered(platform, role.tools, None).tools
        skill = self.skills.called_by(command, platform) if can_read and "skills" in vars(self) else None
        return skill.name if skill else ""

    async def close(self, timeout: float = 0.3) -> None:
        self._is_running = False
        # Side by side, since each may use up its timeout.
        servers = [self.mcp.close()] if self.mcp else []
        await asyncio.gather(self._close_extensions(timeout), self._background.close(), *servers)
        await self.http.close()
        await self.database.close()

    async def _close_extensions(self, timeout: float) -> None:
        await asyncio.gather(self.memory.close(timeout), self.contexts.close(timeout))
        if "embeddings" in vars(self):
            self.embeddings.close()
        await self.extensions.close(timeout)
