"""The gateway's state as plain data, for `hermes gateway status` and whatever else reports on it."""

import os
import resource
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from hermes_gateway import __version__
from hermes_gateway.chat.inbound.inbox import Inbox
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.chat.sessions.workers import SessionWorkers
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.missing_platforms import missing_platforms
from hermes_gateway.envelope import SessionKey
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.store import cron, inbox, outbox
from hermes_gateway.store.database import Database
from hermes_gateway.system.health import Faults


class StatusCollector:
    """Collects the state of the gateway's parts into one snapshot. verdict.py judges it."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        adapters: Mapping[str, BasePlatformAdapter],
        inbox: Inbox,
        outbox: Outbox,
        workers: SessionWorkers,
        extensions: ExtensionManager,
        faults: Faults,
        is_full: Callable[[], bool],
    ) -> None:
        self._settings = settings
        self._database = database
        self._adapters = adapters
        self._inbox = inbox
        self._outbox = outbox
        self._workers = workers
        self._extensions = extensions
        self._faults = faults
        self._is_full = is_full
        self.started_at = time.time()
        self.ready = False

    def snapshot(self) -> dict[str, Any]:
        reader = self._database.reader
        if self._is_full():
            self._faults.report("backlog", "The backlog is full, so new messages wait at the platform.")
        else:
            self._faults.clear("backlog")
        state = {
            "ready": self.ready,
            "version": __version__,
            "pid": os.getpid(),
            "started_at": self.started_at,
            "memory_bytes": _resident_bytes(),
            "platforms": {
                name: msgspec.to_builtins({"receiving": adapter.receiving, "sending": adapter.sending})
                for name, adapter in self._adapters.items()
                if self._is_listed(name)
            },
            "missing_platforms": missing_platforms(self._settings.now),
            "turns_running": self._workers.turns_running,
            "inbox": {"waiting": self._inbox.waiting, "parked": inbox.count_parked(reader)},
            "outbox": {"waiting": self._outbox.depth, "parked": outbox.count_parked(reader)},
            "extensions": self._extensions.describe(),
            "failed_jobs": self._failed_jobs(),
            "faults": msgspec.to_builtins(self._faults.current),
        }
        # Errors quote whatever a hook or a server put in them.
        shown: dict[str, Any] = masked_copy(state, self._settings.shown)
        return shown

    async def confinement(self, yolo_users: Mapping[SessionKey, Collection[str]]) -> Mapping[str, object]:
        """Say whether commands are confined. The first call loads and tries the sandbox."""
        from hermes_gateway.service.health.confinement import examine
        from hermes_gateway.tools.sandbox.probe import probe

        return await examine(self._settings.now, probe, sum(map(bool, yolo_users.values())))

    def _is_listed(self, platform: str) -> bool:
        """A platform that is always on is listed only if the settings name it, or name no platform at all."""
        settings = self._settings.now
        is_named = platform in settings.platforms
        return is_named or not settings.platforms or not settings.traits_of(platform).always_on

    def _failed_jobs(self) -> list[dict[str, str]]:
        """List the jobs whose last run failed. They are no faults: each was reported to its job's chats."""
        if not self._settings.now.home.jobs.exists():
            return []
        return cron.failed_jobs(self._database.reader)


def masked_copy(value: Any, show: Callable[[str], str]) -> Any:
    """Return a copy of a JSON value with `show` applied to every string value in it."""
    if isinstance(value, dict):
        return {key: masked_copy(entry, show) for key, entry in value.items()}
    if isinstance(value, list):
        return [masked_copy(entry, show) for entry in value]
    return show(value) if isinstance(value, str) else value


def _resident_bytes() -> int:
    try:
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except FileNotFoundError:
        # macOS reports only the peak, in bytes.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
