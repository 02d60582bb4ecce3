"""Wiring of the parts through which an operator watches and controls the gateway."""

import importlib
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.core import Core
from hermes_gateway.app.stop_request import StopRequest
from hermes_gateway.compat.host_api.import_path import extend_import_path
from hermes_gateway.extensions import child_causes
from hermes_gateway.hooks.call_stats import CallStats
from hermes_gateway.service.control.fake_chat import FakeChat
from hermes_gateway.service.control.operator_actions import OperatorActions
from hermes_gateway.service.control.server import ControlServer
from hermes_gateway.service.control.tail import tail
from hermes_gateway.service.health.monitor import HealthReporter
from hermes_gateway.service.health.status import StatusCollector
from hermes_gateway.service.housekeeping import Housekeeping
from hermes_gateway.service.reloader import Reloader


class ServiceParts:
    """Builds the reloader, the reports of status and health, housekeeping and the control socket."""

    def __init__(
        self,
        core: Core,
        chat: ChatParts,
        stop_request: StopRequest,
        refresh: Callable[[], Awaitable[None]],
        use_new_settings: Callable[[], None],
    ) -> None:
        """The last two arguments are the reloader's callbacks."""
        settings, database, recorder, faults = core.settings, core.database, core.recorder, core.faults
        self._settings = settings
        self.call_stats = CallStats(recorder)
        self.reloader = Reloader(
            settings, core.extensions, recorder, faults, core.check, refresh, use_new_settings
        )
        self.status = StatusCollector(
            settings,
            database,
            chat.adapters,
            chat.inbox,
            chat.outbox,
            chat.workers,
            core.extensions,
            faults,
            chat.overload.is_full,
        )
        self.monitor = HealthReporter(settings, database, self.status, recorder, faults, chat.messenger)
        pruners = core.checkpoints.prune, chat.overhearing.delete_expired
        self.housekeeping = Housekeeping(settings, database, core.extensions, faults, pruners)
        self.fake_chat = FakeChat(chat.fake, chat.ingress)
        operator_actions = OperatorActions(
            database, chat.sessions, chat.workers, chat.delegations, chat.ingress, chat.outbox
        )
        control_methods: dict[str, Callable[..., Any]] = {
            "status": self.status.snapshot,
            "confinement": partial(self.status.confinement, chat.sessions.unguarded),
            "reload": lambda: self.monitor.reloading(self.reloader.reload),
            "libraries.added": self._load_with_new_libraries,
            "stop": stop_request.stop,
            "restart": stop_request.restart,
            "send": partial(child_causes.send, chat.messenger),
            "find_chat": chat.messenger.find_chat,
            "targets": chat.messenger.targets,
            "mcp": core.mcp.describe,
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

    async def _load_with_new_libraries(self) -> dict[str, list[str]]:
        """Load again whatever failed to load, after `hermes plugins add-library`."""
        extend_import_path(self._settings.now.home.libraries)
        importlib.invalidate_caches()
        return await self.reloader.reload(retry_failed=True)
