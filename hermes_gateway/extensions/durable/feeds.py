"""Keep one feed from the event log running for each extension that has durable subscriptions."""

import asyncio
import contextvars
import dataclasses
from functools import partial

import structlog

from hermes_gateway.extensions.durable.feed import DurableFeed
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.hooks.call import CauseLink
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import cursors
from hermes_gateway.system.health import Faults
from hermes_gateway.system.tasks import start_task

log = structlog.get_logger("hermes.hooks")

REMEMBERED_CAUSES = 2000


class DurableHooks:
    """Starts and ends the feeds as extensions come and go, and wakes them after each commit."""

    def __init__(self, extensions: ExtensionManager, recorder: EventRecorder, faults: Faults) -> None:
        self._extensions = extensions
        self._recorder = recorder
        self._faults = faults
        self._feeds: dict[str, tuple[DurableFeed, asyncio.Task[None]]] = {}
        #: The hooks behind recent events, by the event's time, so that loops through the log are cut too.
        self._causes: dict[float, tuple[CauseLink, ...]] = {}
        recorder.database.subscribe_to_commits(self._wake)

    def follow(self) -> None:
        """Start and end feeds to match the running versions. Call it whenever those have changed."""
        entries = self._extensions.entries
        for key, (feed, _) in list(self._feeds.items()):
            if key not in entries or entries[key].slot is not feed.slot:
                self._end(key)
        for key, entry in entries.items():
            extension = entry.slot.extension
            is_durable = any(each.options.durable for each in extension.subscriptions)
            if is_durable and not extension.disabled and key not in self._feeds:
                feed = DurableFeed(key, entry.slot, self._recorder, self._faults, self._causes)
                task = start_task(feed.run(), context=contextvars.Context())
                task.add_done_callback(partial(self._report_end, key))
                self._feeds[key], entry.progress = (feed, task), feed.progress
            elif key in self._feeds and not (is_durable or extension.error or extension.disabled):
                # The edit may be a mistake, so a hook that is still owed events keeps its cursor.
                is_owed = any(self._feeds[key][0].progress().values())
                self._end(key)
                entry.progress = None
                if is_owed:
                    log.warning("It is no longer durable, so the events it is owed wait", hook=extension.name)
                else:
                    self._recorder.database.commit(*cursors.forget(key))
        self._wake()

    def remember_causes(self, at: float, chain: tuple[CauseLink, ...]) -> None:
        """Note which extensions caused the event that is logged under the time `at`."""
        self._causes[at] = tuple(dataclasses.replace(link, direct=False) for link in chain)
        if len(self._causes) > REMEMBERED_CAUSES:
            del self._causes[next(iter(self._causes))]

    async def close(self, timeout: float) -> None:
        """Give the feeds `timeout` seconds to catch up. The rest is delivered after the next start."""
        await asyncio.gather(*(feed.catch_up(timeout) for feed, _ in self._feeds.values()))
        if tasks := [self._end(key) for key in list(self._feeds)]:
            await asyncio.wait(tasks, timeout=timeout)

    def _end(self, key: str) -> asyncio.Task[None]:
        feed, task = self._feeds.pop(key)
        feed.stop()
        task.cancel()
        return task

    def _wake(self) -> None:
        for feed, _ in self._feeds.values():
            feed.wakeup.set()

    def _report_end(self, key: str, task: asyncio.Task[None]) -> None:
        if not task.cancelled():
            text = f"Its events are no longer delivered: {task.exception()!r}. Run `hermes gateway restart`."
            log.error(text, hook=key, exc_info=task.exception())
            self._faults.report(f"durable:{key}", text)
