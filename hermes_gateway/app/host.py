"""Wiring of what extensions reach through hermes-agent's module names, such as `run_agent`."""

from __future__ import annotations

import importlib
from functools import partial
from typing import TYPE_CHECKING

from hermes_gateway.compat.boot_checklist import BootChecklist
from hermes_gateway.compat.host_api.import_path import extend_import_path
from hermes_gateway.compat.host_api.installed import Host, install

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.core import Core
    from hermes_gateway.app.gateway import Gateway
    from hermes_gateway.chat.commands.command import Command
    from hermes_gateway.compat.host_api.agent_calls import AgentCalls
    from hermes_gateway.compat.host_api.model_calls import ModelCalls
    from hermes_gateway.config.roles import Role
    from hermes_gateway.envelope import Source
    from hermes_gateway.models.base import ToolCall
    from hermes_gateway.platforms.base import BasePlatformAdapter


class GatewayView:
    """The little that plugins (as `GatewayState`) and host modules (as `RunningGateway`) see of a gateway."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @property
    def has_started(self) -> bool:
        return self._gateway.core.extensions.has_started

    @property
    def is_ready(self) -> bool:
        return self._gateway.status.ready

    def find_command(self, name: str) -> Command | None:
        return self._gateway.commands.find(name)

    def adapters(self) -> dict[str, BasePlatformAdapter]:
        adapters = self._gateway.adapters
        return {name: adapters[name] for name in self._gateway.platforms if name in adapters}

    def role_of(self, source: Source) -> Role | None:
        return self._gateway.access.role_of(source)

    def run_checklist(self, checklist: str) -> None:
        gateway, core = self._gateway, self._gateway.core
        boot = BootChecklist(
            core.headless_turns,
            gateway.messenger,
            gateway.media.attach,
            core.mcp_settled,
            is_crash_looping=gateway.history.is_crash_looping,
        )
        core.loop.call_soon_threadsafe(lambda: gateway.spawn(boot.run(checklist)))


def install_host(core: Core, gateway: GatewayView | None) -> None:
    """It comes before any extension is loaded."""
    host = Host(
        loop=core.loop,
        settings=core.settings,
        messenger=core.messenger,
        gateway=gateway,
        causes=core.causes,
        extensions=core.extensions,
        hooks=core.hooks,
        recorder=core.recorder,
        database=core.database,
        known_ids=core.recorder.known_ids,
        tools=core.tools,
        model_calls=partial(build_model_calls, core, gateway),
        agent_calls=partial(build_agent_calls, core, gateway),
        plugin_context=core.plugins.context_of,
    )
    install(host)


def build_model_calls(core: Core, gateway: GatewayView | None) -> ModelCalls:
    # This and `AgentCalls` belong to the plugin API, which a home without plugins is spared.
    from hermes_gateway.compat.host_api.model_calls import ModelCalls

    return ModelCalls(
        settings=core.settings,
        http=core.http,
        models=core.models,
        plugin_providers=lambda: dict(core.extensions.provided("model_providers")),
        budget=core.budget,
        database=core.database,
        role_of=gateway.role_of if gateway else None,
    )


def build_agent_calls(core: Core, gateway: GatewayView | None) -> AgentCalls:
    from hermes_gateway.compat.host_api.agent_calls import AgentCalls

    async def run_tool(turn: Turn, call: ToolCall) -> str:
        return await core.tool_calls.run_call(turn, turn.uow, core.agent.toolbox(turn), call)

    async def connect_mcp_servers() -> None:
        # They connect only after a start, and in most commands not at all unless they are needed.
        core.mcp_may_connect.set()
        await core.mcp_settled()

    return AgentCalls(
        loop=core.loop,
        settings=core.settings,
        causes=core.causes,
        turns=core.headless_turns,
        tools=core.tools,
        run_tool=run_tool,
        choose_model=build_model_calls(core, gateway).choose_model,
        connect_mcp_servers=connect_mcp_servers,
    )


async def load_with_new_libraries(gateway: Gateway) -> dict[str, list[str]]:
    """Load again whatever failed to load, after `hermes plugins add-library`."""
    extend_import_path(gateway.settings.now.home.libraries)
    importlib.invalidate_caches()
    return await gateway.reloader.reload(retry_failed=True)
