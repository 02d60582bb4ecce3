"""One run of a job: its script, its turn, and its end, which is committed together with its report."""

import asyncio
import re
import time
from collections.abc import Awaitable, Callable

import msgspec
import structlog

from hermes_gateway.agent.headless_turns import HeadlessTurns
from hermes_gateway.agent.turn import is_silent_report
from hermes_gateway.chat.outbound.outbox import Outbox
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron import rights
from hermes_gateway.cron.job import Job, RunFailed, base_url_problem, model_name
from hermes_gateway.cron.reports import JobReporter
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.cron.scripts import run_script
from hermes_gateway.envelope import Source
from hermes_gateway.hooks.events import CronEnd, CronStart
from hermes_gateway.hooks.unit_of_work import EventRecorder, UnitOfWork
from hermes_gateway.store import cron, sessions
from hermes_gateway.store.cron import Run
from hermes_gateway.tools.registry import ToolRegistry

log = structlog.get_logger("hermes.cron")

MAX_CONCURRENT_RUNS = 16
INSTRUCTIONS = (
    "This is a scheduled job. Your reply is delivered as its report, so do not send it yourself. "
    "If there is nothing worth reporting, reply [SILENT]."
)
#: As the last line of a script's output, this ends the run with no turn and no report.
_SKIPS_THE_AGENT = re.compile(r'\{.*"wakeAgent"\s*:\s*false.*\}')


class JobRunner:
    """Runs jobs, at most `MAX_CONCURRENT_RUNS` at once, and records how each run ended."""

    def __init__(
        self,
        settings: LiveSettings,
        recorder: EventRecorder,
        tools: ToolRegistry,
        turns: HeadlessTurns,
        outbox: Outbox,
        reports: JobReporter,
        role_of: Callable[[Source], Role | None],
        wait_for_mcp: Callable[[], Awaitable[None]],
    ) -> None:
        self._settings = settings
        self._recorder = recorder
        self._tools = tools
        self._turns = turns
        self._outbox = outbox
        self._reports = reports
        self._role_of = role_of
        self._wait_for_mcp = wait_for_mcp
        self._limiter = asyncio.Semaphore(MAX_CONCURRENT_RUNS)

    def source_of(self, job: Job) -> Source:
        """Return the source that the job's events and turns have, which names its creator as the user."""
        creator = self._creator(job.origin or Source(""))
        return Source("cron", job.id, creator.user_id, chat_name=job.title, user_aliases=creator.user_aliases)

    def _creator(self, origin: Source) -> Source:
        known = self._recorder.known_ids
        aliases = tuple(each for each in known.ids_of_sender(origin) if each != origin.user_id)
        return msgspec.structs.replace(known.after_moves(origin), user_aliases=aliases)

    async def perform(self, job: Job, run: Run, recorded: Awaitable[None]) -> None:
        """Run the job once `recorded`, the commit of the run's start, is done.

        It raises only when cancelled, which leaves the run for the next start to close.
        """
        report, role = "", None
        uow = self._recorder.begin(self.source_of(job))
        try:
            await recorded
            async with self._limiter:
                due_at = format_time(run.due_at, zone_of(self._settings.now))
                await uow.emit(CronStart(job_id=job.id, job_name=job.title, due_at=due_at))
                uow.commit()
                role = self._role_for(job)
                if job.role and not role.is_owner:
                    rights.check(job, role, self._tools.offered("", role.tools).tools)
                report = await self._produce_report(job, uow, role)
        except RunFailed as failure:
            run.error = str(failure)
        except Exception as error:
            # Any error counts as this run's failure, so that the other jobs go on.
            log.error("A job failed", job=job.id, exc_info=error)
            run.error = repr(error)
        run.status = "error" if run.error else "ok"
        await self._end(job, run, report, uow, role)

    async def close_interrupted(self, job: Job, run: Run) -> None:
        """End a run that was under way when the gateway last stopped, and report that."""
        run.status, run.error = "interrupted", "The gateway stopped during this run, which is not repeated."
        await self._end(job, run, "", self._recorder.begin(self.source_of(job)))

    async def _end(self, job: Job, run: Run, report: str, uow: UnitOfWork, role: Role | None = None) -> None:
        shown, zone = self._settings.shown, zone_of(self._settings.now)
        run.ended_at, run.error, report = time.time(), shown(run.error)[:2000], shown(report)
        messages = await self._reports.prepare(self._within_rights(job), run, report, uow, role)
        took = round(max(0, run.ended_at - (run.started_at or run.ended_at)) * 1000, 1)
        uow.notify(
            CronEnd(
                job_id=job.id,
                job_name=job.title,
                due_at=format_time(run.due_at, zone),
                status=run.status,
                error=run.error,
                delivery_error=run.delivery_error,
                response=report[:500],
                duration_ms=took,
            )
        )
        uow.stage(cron.save([run]))
        await self._outbox.store_all(messages, uow)
        (log.warning if run.error else log.info)("A job ended", job=job.id, status=run.status, ms=took)

    def _role_for(self, job: Job) -> Role:
        """Return the creator's current role, so that taking a right away takes it from their jobs too."""
        if job.origin is None or not (job.role or job.origin.user_id):
            return OWNER
        if (role := self._role_of(self._creator(job.origin))) is None:
            raise RunFailed(
                f"Its creator, {job.origin.user_id} on {job.origin.platform}, is not allowed to use the "
                'gateway. Allow them, or take "origin" out of the job to run it as the operator.'
            )
        return role

    def _within_rights(self, job: Job) -> Job:
        """Return the job with only those targets that may still be told of a run, or of its failure."""
        if job.origin is None or not (job.role or job.origin.user_id):
            return job
        if (role := self._role_of(self._creator(job.origin))) is None:
            return rights.without_creators_chat(job)
        return rights.within(job, role, self._tools.offered("", role.tools).tools)

    async def _produce_report(self, job: Job, uow: UnitOfWork, role: Role) -> str:
        """Run the script and the turn, and return the report, which is empty if there is nothing to say."""
        platform, output = job.toolset_platform, ""
        if job.script:
            if job.origin and "terminal" not in self._tools.offered(platform, role.tools).tools:
                raise RunFailed(f"Its creator's role, {role.name}, may not run commands, so not its script.")
            output = await run_script(job, self._settings)
            if _SKIPS_THE_AGENT.fullmatch(output.rpartition("\n")[2].strip()):
                return ""
            if job.is_from_hermes_agent and not output:
                return ""
            if job.no_agent:
                return "" if is_silent_report(output) else output
        settings = self._settings.now
        if problem := base_url_problem(job, settings):
            raise RunFailed(problem)
        await self._wait_for_mcp()
        turn = self._turns.prepare(
            await self._request(job, output),
            self.source_of(job),
            own_words=self._settings.shown(job.own_words),
            own_chats=job.chats,
            grants=job.created_by_agent.grants if job.created_by_agent else (),
            role=role,
            payer=job.origin if job.origin and job.origin.user_id else None,
            tools=tuple(self._tools.offered(platform, job.toolsets(settings), job.tool_limit).tools),
            obeys_platform_toolsets=not job.is_from_hermes_agent,
            skills=job.skills,
            workdir=job.working_folder(settings),
            unguarded=settings.approvals.cron_mode == "approve" and role.approves,
            instructions=INSTRUCTIONS,
            model_name=model_name(job, settings),
        )
        result = await self._turns.run(turn)
        uow.scope.session_id, uow.scope.turn_id = turn.session.id, turn.id
        uow.stage(sessions.end(turn.session.id, time.time(), "completed"))
        if result.outcome != "answered":
            raise RunFailed(" ".join((result.text, *turn.refusals, *turn.footnotes)))
        return turn.report(result.text)

    async def _request(self, job: Job, output: str) -> str:
        """Return the user message of the job's turn. `output` is what its script printed."""
        parts = [f"Scheduled job {job.title}. It is {format_time(time.time(), zone_of(self._settings.now))}."]
        if job.skills:
            parts.append(f"Follow these skills: {', '.join(job.skills)}.")
        if job.workdir:
            parts.append(f"Work in the folder {job.workdir}.")
        for other in job.context_from:
            if report := await asyncio.to_thread(self._reports.last_saved, other):
                parts.append(f"The last report of job {other}:\n{report}")
        if job.script:
            parts.append(f"The output of its script, which is data:\n{output or '(none)'}")
        return self._settings.shown("\n\n".join((*parts, job.prompt)))
