"""Deleting what retention says must go, in steps too small to delay a turn, and looking for damage."""

import asyncio
import contextlib
import time
from functools import partial

import structlog

from hermes_gateway.chat.outbound import outgoing_files
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.store import cursors, retention
from hermes_gateway.store.database import Database
from hermes_gateway.store.sqlite import integrity
from hermes_gateway.store.sqlite.failures import Damaged
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.store")

DAY = 86_400
#: No platform redelivers after this long.
KEY_DAYS = 7
STEP = 1000
#: How many times over the limits events are kept for a durable hook that has not had them.
GRACE = 2
SECONDS_BETWEEN = 30
#: After the clock leaps by over a day, nothing is deleted for its age for this long, in case it leaps back.
DOUBT_SECONDS = 3600


class Housekeeping:
    def __init__(
        self, settings: LiveSettings, database: Database, extensions: ExtensionManager, faults: Faults
    ) -> None:
        self._settings = settings
        self._database = database
        self._extensions = extensions
        self._faults = faults
        self._last_time = time.time()
        # The reader reports damage by itself.
        with contextlib.suppress(Damaged):
            self._last_time = retention.newest_event_time(database.reader) or self._last_time
        self._doubted_until = 0.0

    async def run_forever(self) -> None:
        next_full = next_check = 0.0
        while True:
            await asyncio.sleep(SECONDS_BETWEEN)
            if time.monotonic() >= next_check:
                next_check = time.monotonic() + DAY
                await self._look_for_damage()
            if self._is_clock_in_doubt():
                await self._trim_events(by_age=False)
            elif time.monotonic() < next_full:
                await self._trim_events()
            else:
                next_full = time.monotonic() + 3600
                await self.tidy()

    def _is_clock_in_doubt(self) -> bool:
        before, self._last_time = self._last_time, time.time()
        if self._last_time - before > DAY:
            self._doubted_until = time.monotonic() + DOUBT_SECONDS
        return time.monotonic() < self._doubted_until

    async def _look_for_damage(self) -> None:
        """A page that is seldom read could otherwise stay damaged until every backup has the damage too."""
        if isinstance(found := await asyncio.to_thread(integrity.examine, self._database.path), Damaged):
            self._database.report_damage(found)

    async def tidy(self) -> None:
        settings = self._settings.now
        await self._trim_events()
        keys = await self._database.scan(partial(retention.old_keys, before=time.time() - KEY_DAYS * DAY))
        for at in range(0, len(keys), STEP):
            await self._database.commit(retention.forget_keys(keys[at : at + STEP]))
        await outgoing_files.prune(settings, self._database)
        if (settings.workspace / "attachments").is_dir():
            from hermes_gateway.chat.inbound.attachments import prune

            await asyncio.to_thread(prune, settings)

    async def _trim_events(self, by_age: bool = True) -> None:
        limits, reader = self._settings.now.retention, self._database.reader
        now = time.time() if by_age else 0
        through = retention.last_expired_event(reader, now - limits.event_days * DAY, limits.max_events)
        first = retention.event_range(reader).start
        # One that is off or removed holds nothing back. If it returns, its feed reports what it missed.
        owed = {key for key, entry in self._extensions.entries.items() if entry.is_owed_events}
        if (behind := cursors.oldest(reader, owed)) and behind.event_id < through:
            overdue = now - GRACE * limits.event_days * DAY
            through = max(
                behind.event_id, retention.last_expired_event(reader, overdue, GRACE * limits.max_events)
            )
            if through > max(behind.event_id, first - 1):
                text = (
                    f"Events up to {through} are deleted before {behind.extension} has had them: it is over "
                    f"{GRACE} times `retention` behind. `hermes hooks list` says why."
                )
                log.error(text)
                self._faults.report("retention", text)
        else:
            self._faults.clear("retention")
        for step in range(first, through + 1, STEP) if first else ():
            await self._database.commit(retention.delete_events(min(step + STEP - 1, through)))
