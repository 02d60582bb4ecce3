"""Wiring of the plugin loader, which is imported only once a home has a plugin."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from hermes_gateway.app.host import GatewayView, build_agent_calls, build_model_calls
from hermes_gateway.models.factory import build_model
from hermes_gateway.plugins.presence import may_have_plugins

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.hooks.extension import Candidate
    from hermes_gateway.models.base import Model
    from hermes_gateway.platforms.base import BasePlatformAdapter
    from hermes_gateway.plugins.context import PluginContext
    from hermes_gateway.plugins.contributions import PluginContributions
    from hermes_gateway.plugins.loader import PluginLoader


class Plugins:
    """What the other parts call for plugins' sake. Until the first plugin is found, it does nothing."""

    def __init__(self, core: Core, gateway: GatewayView | None, cli_commands: Collection[str]) -> None:
        self._core = core
        self._gateway = gateway
        self._cli_commands = cli_commands
        self._loader: PluginLoader | None = None
        self._contributions: PluginContributions | None = None

    def find(self, settings: Settings) -> list[Candidate]:
        """The loader of plugins, for the extension manager."""
        if not may_have_plugins(settings):
            return []
        if self._loader is None:
            self._loader, self._contributions = self._build()
        return self._loader.find(settings)

    def publish(self) -> None:
        """Pass on what plugins provide. It is called whenever the running extensions have changed."""
        if self._contributions:
            self._contributions.publish()

    def prompt_section(self, turn: Turn) -> str:
        return self._contributions.prompt_section(turn) if self._contributions else ""

    def context_of(self, key: str) -> PluginContext | None:
        return self._loader.context_of(key) if self._loader else None

    def build_model(self, settings: Settings, name: str) -> Model | None:
        """Build the configured model, with plugins' providers to choose from and their middleware on it."""
        provided = self._core.extensions.provided
        model = build_model(settings, self._core.http, name, dict(provided("model_providers")))
        for wrap in reversed(provided("model_wrappers")):
            model = model and wrap(model)
        return model

    def _build(self) -> tuple[PluginLoader, PluginContributions]:
        # A home without plugins is spared the whole plugin API.
        from hermes_gateway.compat.host_api.model_calls import PluginLlm
        from hermes_gateway.plugins.context import PluginContext
        from hermes_gateway.plugins.contributions import PluginContributions
        from hermes_gateway.plugins.loader import PluginLoader
        from hermes_gateway.plugins.platforms import PluginPlatform
        from hermes_gateway.plugins.plugin import Plugin

        core, gateway = self._core, self._gateway

        def make_context(plugin: Plugin) -> PluginContext:
            return PluginContext(
                plugin,
                database=core.database,
                messenger=core.messenger,
                extensions=core.extensions,
                gateway=gateway,
                built_in_cli_commands=self._cli_commands,
                llm=PluginLlm(build_model_calls(core, gateway), core.loop, core.causes),
                call_tool=build_agent_calls(core, gateway).call_tool,
                dispatch_objects=_dispatch_objects,
                make_platform=make_platform,
            )

        make_platform = partial(
            PluginPlatform, gateway=gateway, faults=core.faults, build_foreign_adapter=_build_foreign_adapter
        )
        make_plugin = partial(
            Plugin, settings=core.settings, causes=core.causes, publish=core.extensions.publish
        )
        contributions = PluginContributions(
            core.extensions.provided, core.tools, lambda: core.skills, core.models.forget
        )
        return PluginLoader(make_plugin, make_context), contributions


# Importing either of these two modules adds hermes-agent's methods to every adapter, so each waits
# until a plugin needs it.


def _dispatch_objects(payload: dict[str, Any]) -> dict[str, Any]:
    from hermes_gateway.compat.host_api.runner_view import dispatch_objects

    return dispatch_objects(payload)


def _build_foreign_adapter(*arguments: Any) -> BasePlatformAdapter:
    from hermes_gateway.compat.foreign_adapter import build_foreign_adapter

    return build_foreign_adapter(*arguments)
