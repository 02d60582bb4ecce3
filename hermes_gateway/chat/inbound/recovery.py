"""Resuming the messages that the last run left unfinished, without letting one crash the gateway for ever.

A crash counts as an *interruption* of each message that may have been worked on. A message with a few
interruptions resumes only after a delay, and one with many is parked.
"""

import asyncio
import time
from collections.abc import Callable

import structlog

from hermes_gateway.chat.inbound.admission import Admission
from hermes_gateway.chat.inbound.inbox import Inbox, answer
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import inbox as stored
from hermes_gateway.store.inbox import Accepted, Item
from hermes_gateway.system.backoff import backoff

log = structlog.get_logger("hermes.chat")

#: From this many interruptions on, a message resumes after a delay.
DELAY_FROM = 3
#: For this many seconds after a crash, work on a message starts only once it is synced.
RECENT_CRASH = 300
PARKED = "I could not finish with this message: the gateway stopped each time it tried. It is set aside."


class CrashRecovery:
    """Reads unfinished messages back at the start, counts their interruptions, and delays or parks them."""

    def __init__(
        self, settings: LiveSettings, recorder: EventRecorder, admission: Admission, inbox: Inbox
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._database = recorder.database
        self._admission = admission
        self._inbox = inbox
        self._last_recovered_id = 0
        self._sync_first_until = 0.0

    def recover(self, after_crash: bool, requeue: Callable[[Item, Accepted], bool]) -> None:
        """Pass each unfinished message to `requeue`, which says whether it may have been worked on."""
        counts = []
        for item in stored.items(self._database.reader):
            self._inbox.open.add(item.id)
            self._last_recovered_id = item.id
            if requeue(item, self._inbox.body(item)) and after_crash:
                item.interruptions += 1
                counts.append(stored.count_interruption(item.id))
        if self._inbox.waiting:
            log.info("Resuming unfinished messages", count=self._inbox.waiting)
        if after_crash:
            self._database.commit(*counts)
            self._sync_first_until = time.monotonic() + RECENT_CRASH

    def is_recovered(self, item: Item) -> bool:
        """Whether the message was accepted before this start."""
        return item.id <= self._last_recovered_id

    async def sync_if_crash_is_recent(self) -> None:
        """A message may kill the process again, and that is counted only if it is on disk by then."""
        if time.monotonic() < self._sync_first_until:
            await self._database.commit()

    async def delay_or_park(self, item: Item) -> bool:
        """Returns True once a recovered message may resume, or False if it was parked instead."""
        settings = self._settings.now
        if item.interruptions >= settings.internal_limits.park_after_crashes:
            if self._inbox.body(item).child:
                # It is given up in another way, so that its parent hears of it.
                return True
            await self._park(item)
            return False
        if item.interruptions >= DELAY_FROM:
            attempt = item.interruptions - DELAY_FROM + 1
            await asyncio.sleep(backoff(attempt, 1, settings.gateway.max_retry_delay))
        return True

    async def _park(self, item: Item) -> None:
        body = self._inbox.body(item)
        source = body.message.source
        log.error("Parked a message that was interrupted too often", id=item.id, chat=str(source.address))
        uow = self._recorder.begin(source, self._inbox.key_of(body))
        notice = answer(body.message, uow, PARKED if self._admission.may_notify(body) else "", "notice")
        await self._inbox.finish(item, uow, *notice, outcome="parked")
