"""Parts that are imported and started only once something in the home folder needs them."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from hermes_gateway.agent.turn import Turn
    from hermes_gateway.app.gateway import Gateway
    from hermes_gateway.cron.reports import JobReporter
    from hermes_gateway.cron.scheduler import Scheduler
    from hermes_gateway.extensions.durable.feeds import DurableHooks
    from hermes_gateway.hooks.call import CauseLink


class OnDemand:
    def __init__(self, gateway: Gateway) -> None:
        self._gateway = gateway
        self.scheduler: Scheduler | None = None
        self._reports: JobReporter | None = None
        self.durable: DurableHooks | None = None
        self._keeps_sessions_file = False

    def follow_jobs(self) -> None:
        gateway, core, settings = self._gateway, self._gateway.core, self._gateway.settings
        if self.scheduler:
            self.scheduler.refresh()
        elif settings.now.home.jobs.exists():
            from hermes_gateway.cron.report_files import ReportAttacher
            from hermes_gateway.cron.reports import JobReporter
            from hermes_gateway.cron.runs import JobRunner
            from hermes_gateway.cron.scheduler import Scheduler

            attacher = ReportAttacher(settings, core.database, core.tools, gateway.media)
            self._reports = JobReporter(settings, core.database, core.faults, gateway.messenger, attacher)
            runner = JobRunner(
                settings,
                core.recorder,
                core.tools,
                core.headless_turns,
                gateway.outbox,
                self._reports,
                gateway.access.role_of,
                core.mcp_settled,
            )
            self.scheduler = Scheduler(settings, core.recorder, core.faults, runner)
            gateway.spawn(self.scheduler.serve())

    def recap_job_reports(self, turn: Turn) -> None:
        if self._reports:
            self._reports.recap(turn)

    def feed_durable_hooks(self) -> None:
        core = self._gateway.core
        versions = (entry.slot.extension for entry in core.extensions.entries.values())
        if self.durable is None and any(it.options.durable for each in versions for it in each.subscriptions):
            from hermes_gateway.extensions.durable.feeds import DurableHooks

            self.durable = DurableHooks(core.extensions, core.recorder, core.faults)
        if self.durable:
            self.durable.follow()

    def serve_metrics(self) -> None:
        gateway, core = self._gateway, self._gateway.core
        if (wanted := gateway.settings.now.metrics).enabled:
            from hermes_gateway.service.health.metrics import Metrics

            metrics = Metrics(wanted.port, gateway.status.snapshot, core.recorder, core.hooks, core.faults)
            gateway.spawn(metrics.serve())

    def remember_causes(self, at: float, chain: tuple[CauseLink, ...]) -> None:
        if self.durable:
            self.durable.remember_causes(at, chain)

    async def keep_sessions_file(self) -> None:
        home = self._gateway.settings.now.home
        if not self._keeps_sessions_file and (home.hooks.is_dir() or home.plugins.is_dir()):
            from hermes_gateway.compat import sessions_file

            if await asyncio.to_thread(sessions_file.is_wanted, home):
                self._keeps_sessions_file = True
                file = sessions_file.SessionsFile(home, self._gateway.core.database)
                self._gateway.core.recorder.subscribe(file.watch)
                self._gateway.spawn(file.keep_forever())
