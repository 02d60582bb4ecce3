"""Give one durable extension the events of the log, at least once and in order.

The *cursor* is the id of the last event that the extension has handled. It is committed after each event
and before the next, so a crash repeats at most one. A feed that is far behind does not wait for those
commits, because a gateway that is never idle would outrun it.

An event that keeps failing is set aside as a *dead letter*, so that it does not hold up the rest. While
the list of dead letters is full, the feed waits instead, and so loses nothing.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import (
    Call,
    CauseLink,
    ExtensionVersion,
    Scope,
    Subscription,
    TimedOut,
    Unavailable,
    cause,
)
from hermes_gateway.hooks.registry import LoopCut, Route, post
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import cursors, events
from hermes_gateway.store.cursors import Cursor, DeadLetter
from hermes_gateway.store.events import LoggedEvent
from hermes_gateway.store.schema import Write
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.hooks")

MAX_DEAD_LETTERS = 1000
#: An event is set aside once the gateway has died this often on it. An unlucky `kill -9` counts too.
MAX_CRASHES = 5
MAX_BACKOFF_SECONDS = 60.0
#: Other processes, such as `hermes chat`, write to the database without waking anyone.
POLL_SECONDS = 1.0
BATCH_SIZE = 100
FAR_BEHIND = 10_000


class Outage(Unavailable):
    """The receiver is down. That is not the event's fault, so it is retried for as long as it takes."""


class PermanentFailure(Unavailable):
    """Trying again would get the same answer, so the event is set aside at once."""


class DurableFeed:
    """Reads the event log from one extension's cursor on, and calls its durable handlers."""

    def __init__(
        self,
        key: str,
        slot: ExtensionSlot,
        recorder: EventRecorder,
        faults: Faults,
        causes: Mapping[float, tuple[CauseLink, ...]],
    ) -> None:
        self.slot = slot
        #: Set when the log may have grown, or the extension may have changed.
        self.wakeup = asyncio.Event()
        #: Set when the feed has worked through a batch, or has got stuck.
        self._progressed = asyncio.Event()
        self._key = key
        self._settings, self._source_of = recorder.settings, recorder.source_of
        self._database = database = recorder.database
        self._faults = faults
        self._causes = causes
        if (cursor := cursors.get(database.reader, key)) is None:
            database.commit(cursors.put(cursor := Cursor(key, events.newest_id(database.reader))))
        self._position = self._saved = cursor.event_id
        #: How often the gateway has died on the next event. None once this run has survived an event.
        self._deaths: int | None = cursor.deaths
        self._is_stuck = self._is_far_behind = False
        self._next_retry_check = 0.0

    def progress(self) -> dict[str, int]:
        """Return how many events it is behind, and how many are set aside."""
        reader = self._database.reader
        return {
            "lag": max(0, events.newest_id(reader) - self._position),
            "dead_letters": cursors.count_dead_letters(reader, self._key),
        }

    async def run(self) -> None:
        """Deliver events until cancelled."""
        reader = self._database.reader
        while True:
            self.wakeup.clear()
            await self._serve_retries()
            batch = events.after(reader, self._position, BATCH_SIZE) if self._is_loaded else []
            if batch and batch[0].id > self._position + 1:
                self._report_gap()
            self._is_far_behind = (
                len(batch) == BATCH_SIZE and events.newest_id(reader) - self._position > FAR_BEHIND
            )
            for event in batch:
                if not await self._deliver(event):
                    break
                self._position = event.id
            self._progressed.set()
            if len(batch) == BATCH_SIZE:
                await asyncio.sleep(0)
            elif (
                not await self._wait_for_wakeup(POLL_SECONDS)
                or self._position > self._saved + 10 * BATCH_SIZE
            ):
                # Skipped events are saved only when idle or in bulk, so that they add no write to a turn.
                self._save_position()

    async def catch_up(self, timeout: float) -> None:
        """Wait, for at most `timeout` seconds, until every event is delivered or the feed cannot go on."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await asyncio.wait([self._database.commit()])
                while self._is_loaded and not self._is_stuck and self.progress()["lag"]:
                    self._progressed.clear()
                    self.wakeup.set()
                    await self._progressed.wait()

    def stop(self) -> None:
        """Save the cursor, and withdraw the faults that this feed reported."""
        self._save(self._position)
        self._clear_stuck()
        self._faults.clear(f"dead-letters:{self._key}")
        self._faults.clear(f"missed:{self._key}")

    @property
    def _is_loaded(self) -> bool:
        return any(each.options.durable and each.handler for each in self.slot.extension.subscriptions)

    async def _deliver(self, event: LoggedEvent) -> bool:
        """Try the event until it is handled or set aside. Returns False if no version is loaded for it."""
        failures = attempts = 0
        while self._is_loaded:
            if not (calls := self._calls(event)):
                self._clear_stuck()
                return True
            if self._deaths is not None and self._deaths >= MAX_CRASHES:
                await self._advance_past(
                    event, self._set_aside(event, "the gateway kept dying while it was handled")
                )
                return True
            if self._deaths is not None:
                # Whatever killed the last run is the first thing that this one tries.
                await self._save(event.id - 1, deaths=self._deaths + 1)
            if (call := await self._first_failure(calls)) is None:
                await self._advance_past(event)
                return True
            if self._deaths is not None:
                self._deaths = None
                self._save(event.id - 1)
            failures += 1
            if call.started_at and not isinstance(call.error, Outage):
                attempts += 1
            is_exhausted = (
                isinstance(call.error, PermanentFailure) or attempts >= call.subscription.options.max_attempts
            )
            if is_exhausted and self.progress()["dead_letters"] < MAX_DEAD_LETTERS:
                await self._advance_past(event, self._set_aside(event, _reason(call)))
                return True
            # After a timeout the next attempt may never start, behind a handler that still hangs.
            if failures > 1 or isinstance(call.error, TimedOut):
                self._report_stuck(event, call, is_exhausted)
            if failures > 1:
                await self._back_off(backoff(failures - 1, 0.25, MAX_BACKOFF_SECONDS), call.extension)
        return False

    async def _back_off(self, seconds: float, version: ExtensionVersion) -> None:
        """Wait before the next attempt. An edit may have fixed the hook, so a new version ends the wait."""
        until = time.monotonic() + seconds
        while self.slot.extension is version and (left := until - time.monotonic()) > 0:
            self.wakeup.clear()
            await self._wait_for_wakeup(min(left, POLL_SECONDS))
            await self._serve_retries()

    def _calls(self, event: LoggedEvent) -> list[Call]:
        """Return one call for each handler that wants the event, however many of its patterns match."""
        extension, names = self.slot.extension, [event.name]
        if event.name.startswith("command:"):
            names.insert(0, f"command:{msgspec.json.decode(event.payload)['raw_command']}")
        matching = [
            (each, name)
            for each in extension.subscriptions
            for name in names
            if each.options.durable and catalog.matches(each.pattern, name)
        ]
        if not matching:
            return []
        fields: dict[str, Any] = events.expand(self._database.reader, event) | {
            "event_id": event.id,
            "event_time": event.at,
        }
        source = self._source_of(event)
        wanted: dict[object, tuple[Subscription, str]] = {}
        for each, name in matching:
            if each.admits(source, fields.get("tool_name")):
                wanted.setdefault(
                    each.handler, (each, name if catalog.is_glob(each.pattern) else each.pattern)
                )
        payload = self._settings.secrets.mask_json(msgspec.json.encode(fields))
        scope = Scope(source, session_id=event.session_id, turn_id=event.turn_id)
        cause.set(self._causes.get(event.at, ()))
        return [Call(extension, each, name, payload, scope) for each, name in wanted.values()]

    async def _first_failure(self, calls: list[Call]) -> Call | None:
        """Make the calls in turn, and return the first that fails."""
        for call in calls:
            settled = asyncio.Event()
            call.on_settled = settled.set
            post(Route(self.slot, call.extension, call.subscription, call.name, False), call)
            await settled.wait()
            # A call that a reload left without a handler ends with no error, and without having begun.
            if (call.error or not call.started_at) and not isinstance(call.error, LoopCut):
                return call
        return None

    async def _advance_past(self, event: LoggedEvent, *writes: Write) -> None:
        """Commit the cursor as past the event, together with `writes`."""
        # The first event of a run is always waited for, so a crash loop still gets to its cause.
        must_wait = writes or self._deaths is not None or not self._is_far_behind
        self._position, self._deaths = event.id, None
        saved = self._save(event.id, *writes)
        if must_wait:
            await saved
        self._clear_stuck()

    async def _serve_retries(self) -> None:
        """Try once more the dead letters that `hermes hooks retry` has marked."""
        if time.monotonic() < self._next_retry_check or not self._is_loaded:
            return
        self._next_retry_check = time.monotonic() + POLL_SECONDS / 2
        reader = self._database.reader
        for letter in cursors.to_retry(reader, self._key):
            # The mark goes first, so that an event which kills the gateway does so once for each request.
            await self._database.commit(cursors.set_retry([letter], False))
            outcome = cursors.remove_dead_letters([letter])
            found = [
                each for each in events.after(reader, letter.event_id - 1, 1) if each.id == letter.event_id
            ]
            if not found:
                log.error("A dead letter's event was deleted", hook=letter.hook, event_id=letter.event_id)
            elif not self._is_loaded:
                await self._database.commit(cursors.set_retry([letter], True))
                break
            elif call := await self._first_failure(self._calls(found[0])):
                outcome = self._set_aside(found[0], _reason(call))
            await self._database.commit(outcome)
        if count := cursors.count_dead_letters(reader, self._key):
            text = f"Hook {self.slot.extension.name} has {count} events set aside. See `hermes hooks failed`."
            self._faults.report(f"dead-letters:{self._key}", text)
        else:
            self._faults.clear(f"dead-letters:{self._key}")

    async def _wait_for_wakeup(self, limit: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit):
                await self.wakeup.wait()
        return self.wakeup.is_set()

    def _save_position(self) -> None:
        if self._position != self._saved:
            self._save(self._position, deaths=self._deaths or 0)

    def _save(self, event_id: int, *writes: Write, deaths: int = 0) -> asyncio.Future[None]:
        self._saved = event_id
        return self._database.commit(cursors.put(Cursor(self._key, event_id, deaths)), *writes)

    def _set_aside(self, event: LoggedEvent, reason: str) -> Write:
        name, reason = self.slot.extension.name, self._settings.shown(reason)[:1000]
        log.error(f"[hooks] Set '{event.name}' aside: {reason}", hook=name, event_id=event.id)
        return cursors.put_dead_letter(DeadLetter(self._key, event.id, name, event.name, reason, time.time()))

    def _report_stuck(self, event: LoggedEvent, call: Call, is_full: bool) -> None:
        self._is_stuck = True
        self._progressed.set()
        text = f"Hook {call.extension.name} keeps failing on event {event.id}: {_reason(call)}"
        cure = ". Its dead letters are full: run `hermes hooks retry`." if is_full else ""
        self._faults.report(f"durable:{self._key}", self._settings.shown(text + cure))

    def _clear_stuck(self) -> None:
        self._is_stuck = False
        self._faults.clear(f"durable:{self._key}")

    def _report_gap(self) -> None:
        if (missed := cursors.oldest_event_id(self._database.reader) - self._position - 1) > 0:
            name = self.slot.extension.name
            text = f"{missed} events left the log before hook {name} had them. Raise `retention.event_days`."
            log.error(text, hook=name)
            self._faults.report(f"missed:{self._key}", text)


def _reason(call: Call) -> str:
    if call.error is None:
        return "it was being reloaded"
    return str(call.error) if isinstance(call.error, Unavailable) else repr(call.error)
