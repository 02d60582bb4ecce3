"""The whole gateway: its groups of parts, and what each must do when another changes."""

from collections.abc import Callable, Collection
from typing import Any

from hermes_gateway.agent.turn import Turn
from hermes_gateway.app.adapters import build_adapters
from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.commands import builtin_commands
from hermes_gateway.app.core import Core
from hermes_gateway.app.on_demand.durable_hooks import DurableFeeds
from hermes_gateway.app.on_demand.jobs import Jobs
from hermes_gateway.app.on_demand.sessions_file import SessionsFileKeeper
from hermes_gateway.app.service import ServiceParts
from hermes_gateway.app.stop_request import StopRequest
from hermes_gateway.app.tasks import GatewayTasks
from hermes_gateway.chat.commands import rollback_note
from hermes_gateway.chat.commands.command import Command
from hermes_gateway.compat.boot_checklist import BootChecklist
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.envelope import Source
from hermes_gateway.hooks.call import CauseLink, Scope
from hermes_gateway.hooks.events import GatewayStartup
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.service.run_history import RunHistory
from hermes_gateway.tools.vouching.chats import Chat


class Gateway:
    """Builds every part, and closes them. Nothing here contacts a platform: `lifecycle.run` does that."""

    def __init__(
        self,
        settings: LiveSettings,
        *,
        on_new_settings: Callable[[], object] = lambda: None,
        cli_commands: Collection[str] = (),
        is_wanted: Callable[[Extension], bool] | None = None,
    ) -> None:
        self.settings = settings
        self._on_new_settings = on_new_settings
        self.stop_request = StopRequest()
        link = _Link(self)
        self.core: Core = Core(
            settings, link, hook_folders=True, gateway=link, cli_commands=cli_commands, is_wanted=is_wanted
        )
        core = self.core
        self.history = RunHistory(core.database)
        self.tasks = GatewayTasks(core.faults)
        self.chat = chat = ChatParts(core)
        self.service = ServiceParts(core, chat, self.stop_request, self._refresh, self._use_new_settings)
        commands = builtin_commands(core, chat, self.service.reloader.reload, self.stop_request.restart)
        chat.commands.provide("builtin", commands)
        self.jobs = Jobs(core, chat, self.tasks)
        self.durable_feeds = DurableFeeds(core)
        self.sessions_file = SessionsFileKeeper(core, self.tasks)

    @property
    def platforms(self) -> list[str]:
        """The names of the platforms that are switched on and built, or else that of the fake one."""
        built = [name for name in self.settings.now.platforms if name in self.chat.adapters]
        return built or [self.chat.fake.name]

    async def load(self) -> None:
        """Open the control socket and load the extensions."""
        await self.service.control.open()
        await self.core.start()

    async def assemble(self) -> None:
        """Load the extensions, check the settings, and build the adapters, of which plugins may add some.

        Raises `ConfigError` with a line for each mistake, so that one attempt shows them all.
        """
        await self.load()
        mistakes = []
        try:
            self.core.check(self.settings.now)
        except ConfigError as error:
            mistakes.append(str(error))
        try:
            await build_adapters(self.core, self.chat, self.tasks, self.service.control.recovered)
        except ConfigError as error:
            mistakes.append(str(error))
        if mistakes:
            raise ConfigError("\n".join(mistakes))

    async def close(self) -> None:
        """Close every part, however far the start has come."""
        await self.service.fake_chat.close()
        await self.chat.voice.close()
        await self.durable_feeds.close(0.15)
        self.tasks.cancel()
        for name, adapter in self.chat.adapters.items():
            self.tasks.start(adapter.close(), platform=name)
        await self.tasks.wait(timeout=1)
        self.service.call_stats.hand_over()
        await self.core.close()
        self.service.control.close()

    async def _refresh(self) -> None:
        """Catch up with the home folder. It is called on each reload."""
        # The new settings may give the backlog room.
        self.chat.activity.notify()
        await self.service.control.follow_home()
        await self.core.apply_settings()
        await self.sessions_file.start_if_wanted()
        if self.service.status.ready:
            self.jobs.refresh()
            self.chat.overhearing.follow_settings()

    def _use_new_settings(self) -> None:
        for name, adapter in self.chat.adapters.items():
            adapter.settings = self.settings.now.platforms.get(name, adapter.settings)
            adapter.after_reload()
        self._on_new_settings()


class _Link:
    """The core's way to the parts that are built after it. `GatewayLink` and `ChatSender` explain it."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway

    @property
    def has_started(self) -> bool:
        return self._gateway.core.extensions.has_started

    @property
    def is_ready(self) -> bool:
        return self._gateway.service.status.ready

    def adapters(self) -> dict[str, BasePlatformAdapter]:
        adapters = self._gateway.chat.adapters
        return {name: adapters[name] for name in self._gateway.platforms if name in adapters}

    def find_command(self, name: str) -> Command | None:
        return self._gateway.chat.commands.find(name)

    def role_of(self, source: Source) -> Role | None:
        return self._gateway.chat.access.role_of(source)

    async def send(self, target: str, text: str, origin: str, turn: Turn | None = None) -> dict[str, Any]:
        return await self._gateway.chat.messenger.send(target, text, origin, turn)

    async def find_chat(self, target: str) -> Chat:
        return await self._gateway.chat.messenger.find_chat(target)

    async def targets(self) -> list[str]:
        return await self._gateway.chat.messenger.targets()

    def open_turn(self, turn: Turn) -> None:
        self._gateway.jobs.recap(turn)
        self._gateway.chat.late_results.join(turn)
        rollback_note.deliver(turn, self._gateway.core.database)

    async def prepare_turn(self, turn: Turn) -> None:
        await self._gateway.chat.overhearing.show_to(turn)

    def remember_causes(self, at: float, chain: tuple[CauseLink, ...]) -> None:
        self._gateway.durable_feeds.remember_causes(at, chain)

    def extensions_changed(self) -> None:
        gateway, chat = self._gateway, self._gateway.chat
        chat.outbox.retry_held()
        for adapter in chat.adapters.values():
            adapter.after_reload()
        chat.commands.provide("plugins", gateway.core.extensions.provided("commands"))
        if gateway.service.control.recovered.is_set():
            gateway.durable_feeds.refresh()

    async def start_late(self, slot: ExtensionSlot) -> None:
        startup = GatewayStartup(platforms=self._gateway.platforms, reloaded=True)
        await self._gateway.core.hooks.emit(startup, Scope(), only=slot)

    def run_checklist(self, checklist: str) -> None:
        gateway, core, chat = self._gateway, self._gateway.core, self._gateway.chat
        boot = BootChecklist(
            core.headless_turns,
            chat.messenger,
            chat.media.attach,
            core.mcp.settled,
            is_crash_looping=gateway.history.is_crash_looping,
        )
        core.loop.call_soon_threadsafe(lambda: gateway.tasks.spawn(boot.run(checklist)))
