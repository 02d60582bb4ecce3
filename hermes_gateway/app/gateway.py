"""The gateway's parts, built and joined by constructor arguments."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Collection, Coroutine
from functools import partial
from typing import Any

import structlog

from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.commands import builtin_commands
from hermes_gateway.app.core import Core
from hermes_gateway.app.host import GatewayView, load_with_new_libraries
from hermes_gateway.app.on_demand import OnDemand
from hermes_gateway.chat.activity import ChatActivity
from hermes_gateway.chat.commands.registry import CommandRegistry
from hermes_gateway.chat.inbound.access import AccessControl
from hermes_gateway.chat.inbound.connections import AdapterHost
from hermes_gateway.chat.outbound.media import MediaAttacher
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.outbound.send_file import send_file_tool
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.platforms import PlatformSettings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.load_crashes import LoadCrashCounter
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.call_stats import CallStats
from hermes_gateway.hooks.events import GatewayStartup
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.fake.adapter import FakeAdapter
from hermes_gateway.service.control.fake_chat import FakeChat
from hermes_gateway.service.control.operator_actions import OperatorActions
from hermes_gateway.service.control.server import ControlServer
from hermes_gateway.service.control.tail import tail
from hermes_gateway.service.health.monitor import HealthReporter
from hermes_gateway.service.health.status import StatusCollector
from hermes_gateway.service.housekeeping import Housekeeping
from hermes_gateway.service.reloader import Reloader
from hermes_gateway.service.run_history import RunHistory

log = structlog.get_logger("hermes.gateway")


class Gateway:
    def __init__(
        self,
        settings: LiveSettings,
        on_new_settings: Callable[[], object] = lambda: None,
        cli_commands: Collection[str] = (),
        is_wanted: Callable[[Extension], bool] | None = None,
    ) -> None:
        self.settings = settings
        self._on_new_settings = on_new_settings
        load_crashes = LoadCrashCounter(settings.now.home.load_crashes)
        self.on_demand = OnDemand(self)
        self.access = AccessControl(settings)
        self.core = core = Core(
            settings,
            hook_folders=True,
            load_crashes=load_crashes,
            openers=[self.on_demand.recap_job_reports],
            gateway=GatewayView(self),
            cli_commands=cli_commands,
            on_extensions_changed=self._follow_extensions,
            start_late=self._start_late,
            on_caused=self.on_demand.remember_causes,
            is_wanted=is_wanted,
        )
        database, recorder = core.database, core.recorder
        self.history = RunHistory(database)
        self.call_stats = CallStats(recorder)
        self.adapters: dict[str, BasePlatformAdapter] = {}
        self.sessions = SessionManager(settings, database)
        self.commands = CommandRegistry(settings, database, core.skill_called_by)
        self.activity = ChatActivity()
        self.outbox = Outbox(
            settings, recorder, self.adapters, core.extensions.not_reloading, core.faults, self.activity
        )
        self.media = MediaAttacher(settings, core.agent, self.outbox)
        self.messenger = Messenger(settings, self.adapters, self.outbox, self.media.attach_all)
        chat = ChatParts(
            settings,
            recorder,
            core.agent,
            self.access,
            self.sessions,
            self.commands,
            self.outbox,
            self.media,
            self.activity,
            self.adapters,
        )
        self.ingress, self.workers = chat.ingress, chat.workers
        self.reloader = Reloader(
            settings,
            core.extensions,
            recorder,
            core.faults,
            core.check,
            self._refresh,
            self._use_new_settings,
        )
        self.status = StatusCollector(
            settings,
            database,
            self.adapters,
            chat.inbox,
            self.outbox,
            self.workers,
            core.extensions,
            core.faults,
            chat.overload.is_full,
        )
        self.monitor = HealthReporter(settings, database, self.status, recorder, core.faults, self.messenger)
        self.fake = FakeAdapter(PlatformSettings(FakeAdapter.name), self.host(FakeAdapter.name))
        self.fake_chat = FakeChat(self.fake, self.ingress)
        self.commands.provide(
            "builtin",
            builtin_commands(
                core,
                self.commands,
                self.sessions,
                self.workers,
                self.outbox,
                chat.approvals,
                self.reloader.reload,
                self.restart,
            ),
        )
        core.tools.provide("chat", [send_file_tool(settings, self.adapters, self.messenger.post)])
        self.housekeeping = Housekeeping(settings, database, core.extensions, core.faults)
        operator_actions = OperatorActions(database, self.sessions, self.workers, self.ingress, self.outbox)
        control_methods: dict[str, Callable[..., Any]] = {
            "status": self.status.snapshot,
            "reload": lambda: self.monitor.reloading(self.reloader.reload),
            "libraries.added": partial(load_with_new_libraries, self),
            "stop": self.stop,
            "restart": self.restart,
            "send": partial(child_causes.send, self.messenger),
            "targets": self.messenger.targets,
            "mcp": lambda: core.mcp.describe() if core.mcp else {},
            "tidy": self.housekeeping.delete_expired,
            "sessions.delete": operator_actions.delete_session,
            "outbox.retry": operator_actions.retry_parked,
            "hooks.flush": self.call_stats.flush,
            "hooks.tail": partial(tail, settings, recorder, core.hooks),
            "fake.say": self.fake_chat.say,
            "fake.post": self.fake_chat.post,
            "fake.watch": self.fake_chat.watch,
        }
        self.control = ControlServer(settings.now.home, control_methods)
        self._tasks: set[asyncio.Task[None]] = set()
        self.ending = asyncio.Event()
        #: `stop` or `restart`, once `ending` is set.
        self.reason = ""
        #: The time that a restart gives running turns, which a stop cuts short.
        self.restart_wait: asyncio.Timeout | None = None

    @property
    def platforms(self) -> list[str]:
        """Those that are switched on. The fake one is always there for the control socket."""
        return [name for name in self.settings.now.platforms if name in self.adapters] or [self.fake.name]

    async def load(self) -> None:
        """Open the control socket and load extensions. Platforms come after: plugins may add some."""
        await self.control.open()
        await self.core.start(self.messenger)

    def stop(self) -> None:
        self.reason = "stop"
        self.ending.set()
        if self.restart_wait and not self.restart_wait.expired():
            self.restart_wait.reschedule(0)

    def restart(self) -> None:
        self.reason = self.reason or "restart"
        self.ending.set()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run it until the gateway stops. If it fails, that is a fault which `status` shows."""

        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            if not task.cancelled() and (error := task.exception()):
                log.error(f"{name} failed", exc_info=error)
                self.core.faults.report(name, f"It ended with {error!r}. Run `hermes gateway restart`.")

        name = getattr(work, "__qualname__", "task")
        task = asyncio.create_task(work, context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(ended)

    def host(self, platform: str) -> AdapterHost:
        core = self.core
        return AdapterHost(
            platform,
            core.http,
            core.database,
            self.ingress,
            self.messenger,
            self.access,
            self.sessions,
            self.commands,
            core.recorder.known_ids,
        )

    async def _refresh(self) -> None:
        # The new settings may give the backlog room.
        self.activity.notify()
        await self.control.follow_home()
        await self.core.apply_settings()
        await self.on_demand.keep_sessions_file()
        if self.status.ready:
            self.on_demand.follow_jobs()

    def _use_new_settings(self) -> None:
        for name, adapter in self.adapters.items():
            adapter.settings = self.settings.now.platforms.get(name, adapter.settings)
        self._tell_adapters_of_reload()
        self._on_new_settings()

    def _follow_extensions(self) -> None:
        self.outbox.retry_held()
        self._tell_adapters_of_reload()
        self.commands.provide("plugins", self.core.extensions.provided("commands"))
        if self.control.recovered.is_set():
            self.on_demand.feed_durable_hooks()

    async def _start_late(self, slot: ExtensionSlot) -> None:
        await self.core.hooks.emit(
            GatewayStartup(platforms=self.platforms, reloaded=True), Scope(), only=slot
        )

    def _tell_adapters_of_reload(self) -> None:
        for adapter in self.adapters.values():
            adapter.after_reload()

    async def close(self) -> None:
        await self.fake_chat.close()
        if self.on_demand.durable:
            await self.on_demand.durable.close(0.15)
        for task in self._tasks:
            task.cancel()
        closing = [asyncio.create_task(adapter.close()) for adapter in self.adapters.values()]
        if waiting := [*self._tasks, *closing]:
            await asyncio.wait(waiting, timeout=1)
        self.call_stats.hand_over()
        await self.core.close()
        self.control.close()
