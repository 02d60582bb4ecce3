"""Giving one extension the events of the log, at least once and in order.

Its cursor is committed after each event and before the next, so a crash repeats at most one. Far
behind, it does not wait for those commits, or a gateway that is never idle would outrun it.
An event that keeps failing is set aside as a dead letter, so that it does not hold up the rest.
While that list is full nothing more is set aside: the feed waits, and so loses nothing.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping
from typing import Any

import msgspec
import structlog

from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Call, CauseLink, Scope, TimedOut, Unavailable, cause
from hermes_gateway.hooks.extension import Extension, Subscription
from hermes_gateway.hooks.registry import LoopCut, Route, post
from hermes_gateway.hooks.slot import ExtensionSlot
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import cursors, events
from hermes_gateway.store.cursors import Cursor, DeadLetter
from hermes_gateway.store.events import Logged
from hermes_gateway.store.schema import Write
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults

log = structlog.get_logger("hermes.hooks")

MAX_DEAD_LETTERS = 1000
#: An unlucky `kill -9` counts too, so it takes several in a row.
MAX_DEATHS = 5
LONGEST_WAIT = 60.0
#: Other processes, such as `hermes chat`, write to the database without waking anyone.
POLL = 1.0
BATCH = 100
FAR_BEHIND = 10_000


class Outage(Unavailable):
    """No fault of the event's, so it is tried for as long as it takes."""


class PermanentFailure(Unavailable):
    """Trying again would get the same answer, so the event is set aside at once."""


class DurableFeed:
    def __init__(
        self,
        key: str,
        slot: ExtensionSlot,
        recorder: EventRecorder,
        faults: Faults,
        causes: Mapping[float, tuple[CauseLink, ...]],
    ) -> None:
        self.slot = slot
        self.news = asyncio.Event()
        self._key = key
        self._settings, self._source_of = recorder.settings, recorder.source_of
        self._database = database = recorder.database
        self._faults = faults
        self._causes = causes
        if (cursor := cursors.get(database.reader, key)) is None:
            database.commit(cursors.put(cursor := Cursor(key, events.newest_id(database.reader))))
        self._position = self._saved = cursor.event_id
        #: None once an event has been survived in this run.
        self._deaths: int | None = cursor.deaths
        self._is_stuck = self._is_far_behind = False
        self._next_look = 0.0

    def progress(self) -> dict[str, int]:
        reader = self._database.reader
        return {
            "lag": max(0, events.newest_id(reader) - self._position),
            "dead_letters": cursors.count_dead_letters(reader, self._key),
        }

    async def run(self) -> None:
        reader = self._database.reader
        while True:
            self.news.clear()
            await self._serve_retries()
            batch = events.after(reader, self._position, BATCH) if self._is_loaded else []
            if batch and batch[0].id > self._position + 1:
                self._report_gap()
            self._is_far_behind = (
                len(batch) == BATCH and events.newest_id(reader) - self._position > FAR_BEHIND
            )
            for event in batch:
                if not await self._deliver(event):
                    break
                self._position = event.id
            if len(batch) == BATCH:
                await asyncio.sleep(0)
            elif not await self._wait_for_news(POLL) or self._position > self._saved + 10 * BATCH:
                # Passing over events is not worth a write of its own on a message's way.
                self._save_position()

    async def catch_up(self, patience: float) -> None:
        deadline = time.monotonic() + patience
        await asyncio.wait([self._database.commit()], timeout=patience)
        while (
            self._is_loaded and not self._is_stuck and self.progress()["lag"] and time.monotonic() < deadline
        ):
            await asyncio.sleep(0.005)

    def stop(self) -> None:
        self._save(self._position)
        self._clear_stuck()
        self._faults.clear(f"dead-letters:{self._key}")
        self._faults.clear(f"missed:{self._key}")

    @property
    def _is_loaded(self) -> bool:
        return any(each.options.durable and each.handler for each in self.slot.extension.subscriptions)

    async def _deliver(self, event: Logged) -> bool:
        """False if it must wait for a version that loads."""
        failures = attempts = 0
        while self._is_loaded:
            if not (calls := self._calls(event)):
                self._clear_stuck()
                return True
            if self._deaths is not None and self._deaths >= MAX_DEATHS:
                await self._pass(event, self._set_aside(event, "the gateway kept dying while it was handled"))
                return True
            if self._deaths is not None:
                # Whatever killed the last run is the first thing that this one tries.
                await self._save(event.id - 1, deaths=self._deaths + 1)
            if (call := await self._first_failure(calls)) is None:
                await self._pass(event)
                return True
            if self._deaths is not None:
                self._deaths = None
                self._save(event.id - 1)
            failures += 1
            attempts += bool(call.started_at) and not isinstance(call.error, Outage)
            is_spent = (
                isinstance(call.error, PermanentFailure) or attempts >= call.subscription.options.max_attempts
            )
            if is_spent and self.progress()["dead_letters"] < MAX_DEAD_LETTERS:
                await self._pass(event, self._set_aside(event, _reason(call)))
                return True
            # After a timeout the next attempt may never start, behind a handler that still hangs.
            if failures > 1 or isinstance(call.error, TimedOut):
                self._report_stuck(event, call, is_spent)
            if failures > 1:
                await self._rest(backoff(failures - 1, 0.25, LONGEST_WAIT), call.extension)
        return False

    async def _rest(self, seconds: float, version: Extension) -> None:
        """An edit may be the cure, so a new version ends the wait."""
        until = time.monotonic() + seconds
        while self.slot.extension is version and (left := until - time.monotonic()) > 0:
            self.news.clear()
            await self._wait_for_news(min(left, POLL))
            await self._serve_retries()

    def _calls(self, event: Logged) -> list[Call]:
        """One for each handler that wants the event, however many of its patterns match."""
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
        for call in calls:
            settled = asyncio.Event()
            call.watcher = settled.set
            post(Route(self.slot, call.extension, call.subscription, call.name, False), call)
            await settled.wait()
            # A call that a reload left without a handler ends with no error, and without having begun.
            if (call.error or not call.started_at) and not isinstance(call.error, LoopCut):
                return call
        return None

    async def _pass(self, event: Logged, *writes: Write) -> None:
        # The first event of a run is always waited for, so a crash loop still gets to its cause.
        must_wait = writes or self._deaths is not None or not self._is_far_behind
        self._position, self._deaths = event.id, None
        saved = self._save(event.id, *writes)
        if must_wait:
            await saved
        self._clear_stuck()

    async def _serve_retries(self) -> None:
        if time.monotonic() < self._next_look or not self._is_loaded:
            return
        self._next_look = time.monotonic() + POLL / 2
        reader = self._database.reader
        for letter in cursors.to_retry(reader, self._key):
            # First, so that an event which kills the gateway does it only once for each request.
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

    async def _wait_for_news(self, limit: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit):
                await self.news.wait()
        return self.news.is_set()

    def _save_position(self) -> None:
        if self._position != self._saved:
            self._save(self._position, deaths=self._deaths or 0)

    def _save(self, event_id: int, *writes: Write, deaths: int = 0) -> asyncio.Future[None]:
        self._saved = event_id
        return self._database.commit(cursors.put(Cursor(self._key, event_id, deaths)), *writes)

    def _set_aside(self, event: Logged, reason: str) -> Write:
        name, reason = self.slot.extension.name, self._settings.shown(reason)[:1000]
        log.error(f"[hooks] Set '{event.name}' aside: {reason}", hook=name, event_id=event.id)
        return cursors.put_dead_letter(DeadLetter(self._key, event.id, name, event.name, reason, time.time()))

    def _report_stuck(self, event: Logged, call: Call, is_full: bool) -> None:
        self._is_stuck = True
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
