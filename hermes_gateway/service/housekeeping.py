"""Deleting what retention says must go, in steps too small to delay a turn, and looking for damage."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import structlog
from msgspec import Struct

from hermes_gateway.chat.inbound import attachments
from hermes_gateway.chat.outbound import outgoing_files
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.store import cursors, retention
from hermes_gateway.store.database import Database
from hermes_gateway.store.sqlite import integrity
from hermes_gateway.store.sqlite.failures import Damaged
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.policy.path_rule import SCRATCH_FOLDER

log = structlog.get_logger("hermes.store")

DAY = 86_400
#: The keys of accepted messages are kept this long. No platform delivers a message again any later.
KEY_DAYS = 7
ROWS_PER_COMMIT = 1000
#: Events that a durable hook has yet to get are kept up to this many times the limits of `retention`.
DURABLE_GRACE_FACTOR = 2


class HousekeepingLimits(Struct, frozen=True):
    """The timing of housekeeping, in seconds."""

    interval: float = 30
    #: After the clock jumps by over a day, nothing is deleted by age for this long, in case it jumps back.
    pause_after_clock_jump: float = 3600


DEFAULT_LIMITS = HousekeepingLimits()


class Housekeeping:
    """Deletes old events, message keys and files, and checks gateway.db for damage once a day."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        extensions: ExtensionManager,
        faults: Faults,
        pruners: Sequence[Callable[[], Awaitable[None]]] = (),
        limits: HousekeepingLimits = DEFAULT_LIMITS,
    ) -> None:
        self._limits = limits
        self._settings = settings
        self._database = database
        self._extensions = extensions
        self._faults = faults
        self._pruners = pruners
        self._last_time = time.time()
        # The reader reports damage by itself.
        with contextlib.suppress(Damaged):
            self._last_time = retention.newest_event_time(database.reader) or self._last_time
        self._clock_suspect_until = 0.0

    async def run_forever(self) -> None:
        next_full = next_check = 0.0
        while True:
            await asyncio.sleep(self._limits.interval)
            if time.monotonic() >= next_check:
                next_check = time.monotonic() + DAY
                await self._look_for_damage()
            if self._has_clock_jumped():
                await self._trim_events(by_age=False)
            elif time.monotonic() < next_full:
                await self._trim_events()
            else:
                next_full = time.monotonic() + 3600
                await self.delete_expired()

    def _has_clock_jumped(self) -> bool:
        """Whether the clock jumped forward so recently that ages cannot be trusted."""
        before, self._last_time = self._last_time, time.time()
        if self._last_time - before > DAY:
            self._clock_suspect_until = time.monotonic() + self._limits.pause_after_clock_jump
        return time.monotonic() < self._clock_suspect_until

    async def _look_for_damage(self) -> None:
        """Check the whole file, or a page that is seldom read could be damaged in every backup too."""
        if isinstance(found := await asyncio.to_thread(integrity.examine, self._database.path), Damaged):
            self._database.report_damage(found)

    async def delete_expired(self) -> None:
        """Delete everything that has expired, without waiting for the next hourly round."""
        settings = self._settings.now
        await self._trim_events()
        keys = await self._database.scan(partial(retention.old_keys, before=time.time() - KEY_DAYS * DAY))
        for at in range(0, len(keys), ROWS_PER_COMMIT):
            await self._database.commit(retention.forget_keys(keys[at : at + ROWS_PER_COMMIT]))
        await outgoing_files.prune(settings, self._database)
        if (settings.workspace / "attachments").is_dir():
            await asyncio.to_thread(attachments.prune, settings)
        for prune in self._pruners:
            await prune()
        if (settings.home.root / SCRATCH_FOLDER).is_dir():
            # It is loaded only by a gateway that has used the sandbox.
            from hermes_gateway.service import scratch_pruning

            await asyncio.to_thread(scratch_pruning.prune, settings.home)

    async def _trim_events(self, by_age: bool = True) -> None:
        limits, reader = self._settings.now.retention, self._database.reader
        now = time.time() if by_age else 0
        through = retention.last_expired_event(reader, now - limits.event_days * DAY, limits.max_events)
        first = retention.event_range(reader).start
        # A hook that is off or removed keeps no events. If it returns, its feed reports what it missed.
        owed = {key for key, entry in self._extensions.entries.items() if entry.is_owed_events}
        if (behind := cursors.oldest(reader, owed)) and behind.event_id < through:
            overdue = now - DURABLE_GRACE_FACTOR * limits.event_days * DAY
            through = max(
                behind.event_id,
                retention.last_expired_event(reader, overdue, DURABLE_GRACE_FACTOR * limits.max_events),
            )
            if through > max(behind.event_id, first - 1):
                text = (
                    f"Events up to {through} are deleted before {behind.extension} has had them: it is over "
                    f"{DURABLE_GRACE_FACTOR} times `retention` behind. `hermes hooks list` says why."
                )
                log.error(text)
                self._faults.report("retention", text)
        else:
            self._faults.clear("retention")
        if first:
            for start in range(first, through + 1, ROWS_PER_COMMIT):
                end = min(start + ROWS_PER_COMMIT - 1, through)
                await self._database.commit(retention.delete_events(end))
