"""Wiring of scheduled jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hermes_gateway.agent.turn import Turn
from hermes_gateway.app.chat import ChatParts
from hermes_gateway.app.core import Core
from hermes_gateway.app.tasks import GatewayTasks

if TYPE_CHECKING:
    from hermes_gateway.cron.reports import JobReporter
    from hermes_gateway.cron.scheduler import Scheduler


class Jobs:
    """Runs the scheduler, once the home folder has a file of jobs."""

    def __init__(self, core: Core, chat: ChatParts, tasks: GatewayTasks) -> None:
        self._core = core
        self._chat = chat
        self._tasks = tasks
        self._scheduler: Scheduler | None = None
        self._reporter: JobReporter | None = None

    def refresh(self) -> None:
        """Have the scheduler read the jobs again, or start it if the file has appeared."""
        if self._scheduler:
            self._scheduler.refresh()
        elif self._core.settings.now.home.jobs.exists():
            self._start()

    def recap(self, turn: Turn) -> None:
        """Tell a turn that begins about the reports which jobs have sent to its chat."""
        if self._reporter:
            self._reporter.recap(turn)

    async def drain(self, timeout: float) -> None:
        if self._scheduler:
            await self._scheduler.drain(timeout)

    def _start(self) -> None:
        from hermes_gateway.cron.report_files import ReportAttacher
        from hermes_gateway.cron.reports import JobReporter
        from hermes_gateway.cron.runs import JobRunner
        from hermes_gateway.cron.scheduler import Scheduler

        core, chat, settings = self._core, self._chat, self._core.settings
        attacher = ReportAttacher(settings, core.database, core.tools, chat.media)
        self._reporter = JobReporter(settings, core.database, core.faults, chat.messenger, attacher)
        runner = JobRunner(
            settings,
            core.recorder,
            core.tools,
            core.headless_turns,
            chat.outbox,
            self._reporter,
            chat.access.role_of,
            core.mcp.settled,
        )
        self._scheduler = Scheduler(settings, core.recorder, core.faults, runner)
        self._tasks.spawn(self._scheduler.serve())
