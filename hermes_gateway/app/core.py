"""Wiring of the parts that an agent needs, in the gateway and in `hermes chat` alike."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from hermes_gateway.agent.budget import TokenBudget
from hermes_gateway.agent.headless_turns import HeadlessTurns
from hermes_gateway.agent.loop import Agent
from hermes_gateway.agent.models import ModelClients
from hermes_gateway.agent.project_context import ProjectContext
from hermes_gateway.agent.prompt import PromptBuilder
from hermes_gateway.agent.script_calls import ScriptCalls
from hermes_gateway.agent.speech_allowance import SpeechAllowance
from hermes_gateway.agent.tool_calls import ToolRunner
from hermes_gateway.agent.tool_contexts import ToolContexts
from hermes_gateway.agent.turn import Turn
from hermes_gateway.agent.vision import TurnVision, VisionModels
from hermes_gateway.app.hook_loaders import HookLoaders
from hermes_gateway.app.obeyed_paths import ObeyedPaths
from hermes_gateway.app.on_demand.checkpoints import FolderCheckpoints
from hermes_gateway.app.on_demand.mcp import Mcp
from hermes_gateway.app.on_demand.plugins import Plugins
from hermes_gateway.app.on_demand.skills import Skills
from hermes_gateway.app.providers import Providers
from hermes_gateway.app.tools import ToolSender, builtin_tools
from hermes_gateway.compat.host_api.installed import Host, install
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.tool import cronjob_tool
from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.extension import Extension, Loader
from hermes_gateway.hooks.registry import HookRegistry
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.models.base import Model, ToolCall
from hermes_gateway.models.factory import build_model, build_vision_model
from hermes_gateway.store.database import Database
from hermes_gateway.system import net
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.background import BackgroundCommands
from hermes_gateway.tools.builtin.browser import BrowserTools
from hermes_gateway.tools.builtin.execute_code import execute_code_tool
from hermes_gateway.tools.executor import LocalExecutor
from hermes_gateway.tools.policy.hosts import allowed_networks
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.agent.children import ChildRunner
    from hermes_gateway.app.interfaces import ChatSender, GatewayLink
    from hermes_gateway.compat.host_api.agent_calls import AgentCalls
    from hermes_gateway.compat.host_api.model_calls import ModelCalls


class Core:
    """The database, the extensions, the tools and the agent. It knows no platform.

    Where two parts need each other, the first one is given a lambda that reaches the second.
    """

    def __init__(
        self,
        settings: LiveSettings,
        messenger: ChatSender,
        *,
        hook_folders: bool,
        gateway: GatewayLink | None = None,
        cli_commands: Collection[str] = (),
        is_wanted: Callable[[Extension], bool] | None = None,
    ) -> None:
        """`cli_commands` are names that no plugin may take. `is_wanted` picks the extensions to load."""
        home = settings.now.home
        # Only a gateway is restarted by itself, and so must remember which extensions crashed it.
        load_crashes = LoadCrashCounter(home.load_crashes if gateway else None)
        self.settings = settings
        self._gateway = gateway
        self._role_of = gateway.role_of if gateway else None
        #: True from the end of `start` to the beginning of `close`.
        self._is_running = False
        self.loop = asyncio.get_running_loop()
        self.faults = faults = Faults()
        self.database = database = Database(home.database, faults)
        self.http = http = net.open_session()

        # Events, and the extensions that handle them.
        self.hooks = hooks = HookRegistry(settings)
        self.recorder = recorder = EventRecorder(
            settings, hooks, database, gateway.remember_causes if gateway else None
        )
        hook_loaders = HookLoaders(settings, http, messenger)
        loaders: list[Loader] = [lambda now: self._plugins.find(now), hook_loaders.find_configured]
        if hook_folders:
            loaders.append(hook_loaders.find_folders)
        self.extensions = extensions = ExtensionManager(
            settings,
            hooks,
            loaders,
            load_crashes,
            on_change=self._extensions_changed,
            start_late=gateway.start_late if gateway else None,
            is_wanted=is_wanted,
        )

        # The tools. `apply_settings` fills their registry.
        self.tools = tools = ToolRegistry(settings, lambda: self.mcp.settled())
        self.mcp: Mcp = Mcp(settings, tools, faults)
        self.skills = Skills(
            settings,
            tools,
            lambda turn: self.agent.toolbox(turn),
            lambda *call: ScriptCalls(self.agent, self._runner).call(*call),
        )
        self._causes = causes = CauseTracker(hooks, extensions, tools, self._role_of)
        self._background = BackgroundCommands()
        self._executor = LocalExecutor()
        self._browser = BrowserTools(database, tools)
        self.checkpoints = FolderCheckpoints(settings)
        self.speech_allowance = SpeechAllowance(settings, database)
        tool_contexts = ToolContexts(
            settings=settings,
            database=database,
            extensions=extensions,
            executor=self._executor,
            checkpoints=self.checkpoints,
            children=self.children,
            obeyed_paths=ObeyedPaths(settings, self.skills),
            vision=lambda turn: TurnVision(self._vision, turn),
            offers=lambda turn, name: name in self.agent.toolbox(turn).tools,
            spend_speech=self.speech_allowance.spend,
        )
        self._runner: ToolRunner = ToolRunner(settings, database, extensions, tool_contexts)
        self._tool_sender = ToolSender(messenger, self._runner)

        # The agent.
        self.models = models = ModelClients(settings, self._build_model)
        self.budget = TokenBudget(settings, database)
        self._vision: VisionModels = VisionModels(settings, models, self.budget, self._build_vision_model)
        self.providers = Providers(settings, recorder, http, faults, extensions, causes, tools, models)
        memory, contexts = self.providers.memory, self.providers.contexts
        self._projects = ProjectContext(
            settings, models, lambda turn: self.agent.toolbox(turn), self._runner.calling_turn
        )
        self.prompt = prompt = PromptBuilder(
            settings,
            sections=(
                self.skills.prompt_section,
                lambda turn: self._plugins.prompt_section(turn),
                self._projects.prompt_section,
                memory.prompt_section,
            ),
            preparers=(memory.prepare, contexts.prepare, *([gateway.prepare_turn] if gateway else [])),
        )
        openers = [gateway.open_turn] if gateway else []
        self.agent: Agent = Agent(
            settings, models, prompt, tools, self._runner, self.budget, contexts, openers, database
        )
        self.headless_turns: HeadlessTurns = HeadlessTurns(recorder, database, self.agent)

        # What extensions can reach, through hermes-agent's module names and a plugin's `ctx`.
        self._host = Host(
            loop=self.loop,
            settings=settings,
            messenger=messenger,
            gateway=gateway,
            causes=causes,
            extensions=extensions,
            hooks=hooks,
            recorder=recorder,
            database=database,
            known_ids=recorder.known_ids,
            tools=tools,
            model_calls=self._build_model_calls,
            agent_calls=self._build_agent_calls,
            plugin_context=lambda key: self._plugins.context_of(key),
        )
        self._plugins: Plugins = Plugins(self._host, gateway, faults, self.skills, models, cli_commands)

    async def start(self) -> None:
        """Offer the tools and load the extensions, and then choose providers, which plugins may bring."""
        install(self._host)
        await self.apply_settings()
        await self.extensions.sync(self.extensions.scan())
        self._is_running = True
        self.providers.choose()

    def check(self, settings: Settings) -> None:
        """Raise `ConfigError` for settings that are well-formed but cannot work."""
        self.models.check(settings)
        allowed_networks(settings.web.allowed_addresses)

    async def apply_settings(self) -> None:
        """Build the tools for the present settings. It is called at the start and on each reload."""
        builtin = builtin_tools(self.settings.now, self._background, self._tool_sender)
        builtin.append(execute_code_tool(ScriptCalls(self.agent, self._runner)))
        self.tools.provide("builtin", self._projects.with_subfolder_files(self.skills.with_secrets(builtin)))
        self._browser.offer()
        self.tools.provide("cron", [cronjob_tool(self.tools)])
        await self.mcp.apply_settings()
        await self.skills.reload()
        if self._is_running:
            self.providers.choose()

    async def close(self, timeout: float = 0.3) -> None:
        """Close every part. The providers, and then the extensions, each get `timeout` to finish."""

        async def close_extensions() -> None:
            await self.providers.close(timeout)
            await self.extensions.close(timeout)

        self._is_running = False
        # These close side by side, since each may use up its timeout.
        await asyncio.gather(close_extensions(), self._background.close(), self.mcp.close())
        await self._browser.close()
        await self._executor.close()
        await self.checkpoints.close()
        await self.http.close()
        await self.database.close()

    def children(self) -> ChildRunner:
        # Most turns delegate nothing, and are spared this module.
        from hermes_gateway.agent.children import ChildRunner

        return ChildRunner(self.recorder, self.agent, self.tools, self._build_model)

    def _extensions_changed(self) -> None:
        self._plugins.publish()
        if self._is_running:
            self.providers.choose()
        if self._gateway:
            self._gateway.extensions_changed()

    def _build_model(self, settings: Settings, name: str) -> Model | None:
        """Build the configured model, with plugins' providers to choose from and their middleware on it."""
        model = build_model(settings, self.http, name, dict(self.extensions.provided("model_providers")))
        return model and self._with_middleware(model)

    def _build_vision_model(self, settings: Settings) -> Model:
        providers = dict(self.extensions.provided("model_providers"))
        return self._with_middleware(build_vision_model(settings, self.http, providers))

    def _with_middleware(self, model: Model) -> Model:
        for wrap in reversed(self.extensions.provided("model_wrappers")):
            model = wrap(model)
        return model

    def _build_model_calls(self) -> ModelCalls:
        # This and `AgentCalls` belong to the plugin API, which a home without plugins is spared.
        from hermes_gateway.compat.host_api.model_calls import ModelCalls

        return ModelCalls(
            settings=self.settings,
            http=self.http,
            models=self.models,
            plugin_providers=lambda: dict(self.extensions.provided("model_providers")),
            budget=self.budget,
            database=self.database,
            role_of=self._role_of,
        )

    def _build_agent_calls(self) -> AgentCalls:
        from hermes_gateway.compat.host_api.agent_calls import AgentCalls

        async def run_tool(turn: Turn, call: ToolCall) -> str:
            return await self._runner.run_call(turn, turn.uow, self.agent.toolbox(turn), call)

        return AgentCalls(
            loop=self.loop,
            settings=self.settings,
            causes=self._causes,
            turns=self.headless_turns,
            tools=self.tools,
            run_tool=run_tool,
            choose_model=self._build_model_calls().choose_model,
            connect_mcp_servers=self.mcp.connect,
        )
