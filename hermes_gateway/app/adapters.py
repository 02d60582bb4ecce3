"""Builds an adapter for each platform that is switched on. One that cannot be built stops no other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import structlog

from hermes_gateway.chat.inbound.ingress import Ingress
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.envelope import Address, Inbound, SessionKey
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.errors import Refused
from hermes_gateway.platforms.registry import SPECS
from hermes_gateway.platforms.unattended import UnattendedAdapter
from hermes_gateway.store.inbox import Assignment
from hermes_gateway.tools.builtin.send_message import Undeliverable
from hermes_gateway.tools.registry import ToolRegistry

if TYPE_CHECKING:
    from hermes_gateway.app.gateway import Gateway

log = structlog.get_logger("hermes.gateway")


async def build_adapters(gateway: Gateway) -> None:
    """Fill `gateway.adapters`. Raise `ConfigError` if platforms are switched on and none can be built."""
    problems = {}
    for name, settings in gateway.settings.now.platforms.items():
        # The gateway has built this one already, for its control socket.
        if name == gateway.fake.name:
            continue
        try:
            gateway.adapters[name] = await _build(gateway, settings)
        except ConfigError as error:
            problems[name] = error
    if problems and len(problems) == len(gateway.settings.now.platforms):
        raise ConfigError("\n".join(map(str, problems.values())))
    for name, problem in problems.items():
        log.error(f"{name} is not started: {problem}", platform=name)
        gateway.core.faults.report(f"platform:{name}", str(problem))
    gateway.adapters[gateway.fake.name] = gateway.fake


async def _build(gateway: Gateway, settings: PlatformSettings) -> BasePlatformAdapter:
    core, host = gateway.core, gateway.host(settings.name)
    if spec := SPECS.get(settings.name):
        adapter_class = spec.adapter_class()
        if not issubclass(adapter_class, UnattendedAdapter):
            return adapter_class(settings, host)
        turns = _TurnStarter(gateway.ingress, gateway.workers, gateway.outbox, gateway.messenger, core.tools)
        adapter = adapter_class(settings, host, turns, core.faults)
        gateway.spawn(_keep_checking(gateway, adapter))
        return adapter
    of_plugins = {each.name: each for each in core.extensions.provided("platforms")}
    if provided := of_plugins.get(settings.name):
        built: BasePlatformAdapter = await provided.build(settings, host)
        return built
    with_chats = [name for name, spec in SPECS.items() if not spec.traits.unattended]
    raise ConfigError(
        f"{gateway.settings.now.home.config}: there is no platform called {settings.name}. There is "
        f"{', '.join(with_chats)}. Switch it off, or install a plugin that provides it."
    )


async def _keep_checking(gateway: Gateway, adapter: UnattendedAdapter) -> None:
    # Its targets may be on platforms whose adapters are built after it.
    await gateway.control.recovered.wait()
    await adapter.keep_checking()


@dataclass(frozen=True)
class _TurnStarter:
    """Joins an unattended adapter to the parts that run its turns. `TurnStarter` explains the methods."""

    ingress: Ingress
    workers: SessionWorkers
    outbox: Outbox
    messenger: Messenger
    tools: ToolRegistry

    async def start(
        self,
        message: Inbound,
        *,
        deliver_to: tuple[Address, ...],
        role: str,
        tools: tuple[str, ...],
        verbatim: bool,
    ) -> bool:
        assignment = Assignment(SessionKey.of_chat(message.source).text, deliver_to, role, tools, verbatim)
        return bool(await self.ingress.accept([message], assignment))

    def backlog(self, session_key: SessionKey) -> int:
        return self.workers.depth(session_key) + self.outbox.depth

    async def resolve(self, target: str) -> Address:
        try:
            return await self.messenger.resolve(target)
        except Undeliverable as error:
            raise Refused(str(error)) from None

    async def toolsets(self) -> Mapping[str, str]:
        await self.tools.wait_until_complete()
        return {name: tool.toolset for name, tool in self.tools.all().items()}

    def offers(self, platform: str, name: str) -> bool:
        return bool(self.tools.offered(platform, (name,)).tools)
