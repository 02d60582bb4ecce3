"""Wiring of plugins."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from typing import TYPE_CHECKING, Any

from hermes_gateway.plugins.presence import may_have_plugins

if TYPE_CHECKING:
    from hermes_gateway.agent.models import ModelClients
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.on_demand.skills import Skills
    from hermes_gateway.compat.host_api.installed import Host
    from hermes_gateway.config.settings import Settings
    from hermes_gateway.hooks.extension import Candidate
    from hermes_gateway.platforms.base import BasePlatformAdapter
    from hermes_gateway.plugins.context import PluginContext
    from hermes_gateway.plugins.contributions import PluginContributions
    from hermes_gateway.plugins.interfaces import GatewayState
    from hermes_gateway.plugins.loader import PluginLoader
    from hermes_gateway.system.health import Faults


class Plugins:
    """Loads plugins and passes on what they provide, once the home folder has one."""

    def __init__(
        self,
        host: Host,
        gateway: GatewayState | None,
        faults: Faults,
        skills: Skills,
        models: ModelClients,
        cli_commands: Collection[str],
    ) -> None:
        self._host = host
        self._gateway = gateway
        self._faults = faults
        self._skills = skills
        self._models = models
        self._cli_commands = cli_commands
        self._loader: PluginLoader | None = None
        self._contributions: PluginContributions | None = None

    def find(self, settings: Settings) -> list[Candidate]:
        """Return the plugins that the extension manager should load."""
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

    def _build(self) -> tuple[PluginLoader, PluginContributions]:
        from hermes_gateway.compat.host_api.model_calls import PluginLlm
        from hermes_gateway.plugins.context import PluginContext
        from hermes_gateway.plugins.contributions import PluginContributions
        from hermes_gateway.plugins.loader import PluginLoader
        from hermes_gateway.plugins.platforms import PluginPlatform
        from hermes_gateway.plugins.plugin import Plugin

        host, gateway = self._host, self._gateway

        def make_context(plugin: Plugin) -> PluginContext:
            return PluginContext(
                plugin,
                database=host.database,
                messenger=host.messenger,
                extensions=host.extensions,
                gateway=gateway,
                built_in_cli_commands=self._cli_commands,
                llm=PluginLlm(host.model_calls(), host.loop, host.causes),
                call_tool=host.agent_calls().call_tool,
                dispatch_objects=_dispatch_objects,
                make_platform=make_platform,
            )

        make_platform = partial(
            PluginPlatform, gateway=gateway, faults=self._faults, build_foreign_adapter=_build_foreign_adapter
        )
        make_plugin = partial(
            Plugin, settings=host.settings, causes=host.causes, publish=host.extensions.publish
        )
        contributions = PluginContributions(
            host.extensions.provided, host.tools, self._skills.library, self._models.forget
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
