"""Making the gateway's state known to systemd and to the home channel.

Both sample the status at intervals. It includes counts that change with every message, and a problem is
worth a report only once it has lasted.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

import structlog

from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import ApiRequestError, Event
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.service.health import verdict
from hermes_gateway.service.health.status import StatusCollector
from hermes_gateway.service.systemd.notify import Notifier
from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.monitor")

T = TypeVar("T")


class HealthReporter:
    """Keeps systemd's status line current, and reports lasting problems to the home channel."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        status: StatusCollector,
        recorder: EventRecorder,
        faults: Faults,
        messenger: Messenger,
    ) -> None:
        self._settings = settings
        self._database = database
        self._status = status
        self._faults = faults
        self._messenger = messenger
        self._notifier = Notifier()
        recorder.subscribe(self._watch_model)

    def start(self, spawn: Callable[[Coroutine[Any, Any, None]], None]) -> None:
        """Start the reporting tasks. Call it once the gateway is ready; no platform need be reachable."""
        spawn(self._report_lasting_faults())
        if self._notifier.supervised:
            self._notifier.ready(self._summary())
            spawn(self._notifier.feed_watchdog())
            spawn(self._keep_systemd_informed())

    async def reloading(self, reload: Callable[[], Awaitable[T]]) -> T:
        """Run `reload`, and tell systemd when it begins and when it has ended."""
        if not (self._notifier.supervised and self._status.ready):
            return await reload()
        self._notifier.reloading()
        try:
            return await reload()
        finally:
            self._notifier.ready(self._summary())

    def _summary(self) -> str:
        return verdict.summary(self._status.snapshot())

    def _watch_model(self, name: str, event: Event, _scope: Scope) -> None:
        if name == "post_api_request":
            self._faults.clear("model")
        elif isinstance(event, ApiRequestError):
            self._faults.report("model", f"The last call to the model failed: {event.error['message']}")

    async def _keep_systemd_informed(self) -> None:
        shown = ""
        try:
            while True:
                await asyncio.sleep(2 if shown else 0.5)
                if (summary := self._summary()) != shown:
                    self._notifier.status(summary)
                    shown = summary
        finally:
            # This starts systemd's stop timer, so it comes only after a restart has waited for turns.
            self._notifier.stopping()

    async def _report_lasting_faults(self) -> None:
        """Report each lasting problem once, also across restarts, and once more when it is over."""
        reported: set[str] = set(state.get(self._database.reader, "gateway", "reported") or ())
        first_seen: dict[str, float] = {}
        while True:
            delay = self._settings.now.gateway.fault_report_delay
            await asyncio.sleep(min(30, delay / 2 or 30))
            if not delay:
                continue
            now, problems = time.monotonic(), verdict.problems(self._status.snapshot())
            # The chat has seen a model's failure, and only another call can show that it lasts.
            problems.pop("model", None)
            first_seen = {part: first_seen.get(part, now) for part in problems}
            lasting = [part for part in problems if part not in reported and now - first_seen[part] >= delay]
            over = sorted(reported - problems.keys())
            lines = [f"The gateway needs attention: {problems[part][:500]}" for part in lasting]
            if over:
                lines.append(f"No longer a problem: {', '.join(over)}.")
            if lines and await self._send_to_home_channel("\n\n".join(lines), problems):
                reported = reported.difference(over).union(lasting)
                self._database.commit(state.put("gateway", "reported", sorted(reported)))

    async def _send_to_home_channel(self, text: str, problems: dict[str, str]) -> bool:
        """Queue a report, or return False if it could not be delivered at present.

        A report that waited in the outbox until the outage was over would only be stale.
        """
        homes = self._messenger.home_channels()
        if not homes:
            log.warning(f"No home channel is set for this report: {text}")
            return True
        usable = [
            home
            for home in homes
            if not problems.keys() & {f"platform:{home.platform}", f"platform:{home.platform}:sending"}
        ]
        if not usable or "database" in problems:
            return False
        home = min(usable, key=lambda each: f"platform:{each.platform}:receiving" in problems)
        try:
            await self._messenger.post(Outgoing(home, text, "notice"))
        except Undeliverable:
            return False
        return True
