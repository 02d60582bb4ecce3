"""Builds an adapter for each platform that is switched on. One that cannot be built stops no other."""

import asyncio
from collections.abc import Mapping

import structlog

from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.core import Core
from hermes_gateway.app.tasks import GatewayTasks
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

log = structlog.get_logger("hermes.gateway")


async def build_adapters(core: Core, chat: ChatParts, tasks: GatewayTasks, recovered: asyncio.Event) -> None:
    """Fill `chat.adapters`. Raise `ConfigError` if platforms are switched on and none can be built."""
    problems = {}
    for name, settings in core.settings.now.platforms.items():
        # This one is built already, for the control socket.
        if name == chat.fake.name:
            continue
        try:
            chat.adapters[name] = adapter = await _build(core, chat, settings)
        except ConfigError as error:
            problems[name] = error
            continue
        if isinstance(adapter, UnattendedAdapter):
            tasks.spawn(_keep_checking(adapter, recovered), platform=name)
    if problems and len(problems) == len(core.settings.now.platforms):
        raise ConfigError("\n".join(map(str, problems.values())))
    for name, problem in problems.items():
        log.error(f"{name} is not started: {problem}", platform=name)
        core.faults.report(f"platform:{name}", str(problem))
    chat.adapters[chat.fake.name] = chat.fake


async def _build(core: Core, chat: ChatParts, settings: PlatformSettings) -> BasePlatformAdapter:
    host = chat.host_for(settings.name)
    if spec := SPECS.get(settings.name):
        adapter_class = spec.adapter_class()
        if not issubclass(adapter_class, UnattendedAdapter):
            return adapter_class(settings, host)
        return adapter_class(settings, host, _TurnStarter(chat, core.tools), core.faults)
    of_plugins = {each.name: each for each in core.extensions.provided("platforms")}
    if provided := of_plugins.get(settings.name):
        built: BasePlatformAdapter = await provided.build(settings, host)
        return built
    with_chats = [name for name, spec in SPECS.items() if not spec.traits.unattended]
    raise ConfigError(
        f"{core.settings.now.home.config}: there is no platform called {settings.name}. There is "
        f"{', '.join(with_chats)}. Switch it off, or install a plugin that provides it."
    )


async def _keep_checking(adapter: UnattendedAdapter, recovered: asyncio.Event) -> None:
    # Its targets may be on platforms whose adapters are built after it.
    await recovered.wait()
    await adapter.keep_checking()


class _TurnStarter:
    """Joins an unattended adapter to the parts that run its turns. `TurnStarter` explains the methods."""

    def __init__(self, chat: ChatParts, tools: ToolRegistry) -> None:
        self._chat = chat
        self._tools = tools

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
        return bool(await self._chat.ingress.accept([message], assignment))

    def backlog(self, session_key: SessionKey) -> int:
        return self._chat.workers.depth(session_key) + self._chat.outbox.depth

    async def resolve(self, target: str) -> Address:
        try:
            return await self._chat.messenger.resolve(target)
        except Undeliverable as error:
            raise Refused(str(error)) from None

    async def toolsets(self) -> Mapping[str, str]:
        await self._tools.wait_until_complete()
        return {name: tool.toolset for name, tool in self._tools.all().items()}

    def offers(self, platform: str, name: str) -> bool:
        return bool(self._tools.offered(platform, (name,)).tools)
