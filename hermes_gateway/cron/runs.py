"""One run of a job: its script, its turn, and its end, which is committed together with its report."""

from __future__ import annotations

import asyncio
import os
import re
import sys
import time
from collections.abc import Awaitable
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import structlog

from hermes_gateway.agent.turn import is_silent_report
from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.reports import JobReporter
from hermes_gateway.cron.schedule import iso
from hermes_gateway.envelope import Source
from hermes_gateway.extensions.missing_imports import cure_for_script
from hermes_gateway.hooks.events import CronEnd, CronStart
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import cron, sessions
from hermes_gateway.store.cron import Run
from hermes_gateway.system.child_process import run_child
from hermes_gateway.tools.builtin.terminal import command_environment

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core
    from hermes_gateway.chat.inbound.access import AccessControl

log = structlog.get_logger("hermes.cron")

AT_ONCE = 16
INSTRUCTIONS = (
    "This is a scheduled job. Your reply is delivered as its report, so do not send it yourself. "
    "If there is nothing worth reporting, reply [SILENT]."
)
_LETS_THE_AGENT_SLEEP = re.compile(r'\{.*"wakeAgent"\s*:\s*false.*\}')
_MISSING_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'$")


class _Failed(Exception):
    pass


def script_command(path: Path) -> tuple[str, str]:
    return "bash" if path.suffix.lower() in (".sh", ".bash") else sys.executable, str(path)


def model_name(job: Job, settings: Settings) -> str:
    """Empty for the main model. hermes-agent pins a job to the main provider, even to `custom`."""
    is_main = job.provider.lower() in ("", "auto", "custom") and job.provider not in settings.providers
    return job.model if is_main else f"{job.provider}:{job.model or settings.model.default}"


def base_url_problem(job: Job, settings: Settings) -> str:
    """Empty unless the job names an endpoint of its own, to which no key may be sent."""
    if job.base_url.rstrip("/") in ("", settings.model.base_url.rstrip("/")):
        return ""
    return '"base_url" is not read. Add it under `providers` in config.yaml, and set "provider".'


def _workdir(job: Job, settings: Settings) -> Path | None:
    return settings.workspace / os.path.expanduser(job.workdir) if job.workdir else None


def _script_environment(settings: Settings) -> dict[str, str]:
    environment = command_environment(settings)
    places = (str(Path(__file__).with_name("script_site")), environment.get("PYTHONPATH"))
    return environment | {"PYTHONPATH": os.pathsep.join(filter(None, places))}


class JobRunner:
    def __init__(self, core: Core, access: AccessControl, reports: JobReporter) -> None:
        self._core = core
        self._access = access
        self._reports = reports
        self._places = asyncio.Semaphore(AT_ONCE)

    def source_of(self, job: Job) -> Source:
        creator = self._creator(job.origin or Source(""))
        return Source("cron", job.id, creator.user_id, chat_name=job.title, user_aliases=creator.user_aliases)

    def _creator(self, origin: Source) -> Source:
        known = self._core.recorder.known_ids
        aliases = tuple(each for each in known.ids_of_sender(origin) if each != origin.user_id)
        return msgspec.structs.replace(known.after_moves(origin), user_aliases=aliases)

    async def perform(self, job: Job, run: Run, recorded: Awaitable[None]) -> None:
        """Raises only when cancelled, which leaves the run for the next start to close."""
        core, report, role = self._core, "", None
        uow = core.recorder.begin(self.source_of(job))
        try:
            await recorded
            async with self._places:
                due_at = iso(run.due_at, zone_of(core.settings.now))
                await uow.emit(CronStart(job_id=job.id, job_name=job.title, due_at=due_at))
                uow.commit()
                role = self._role_of(job)
                report = await self._work(job, uow, role)
        except _Failed as failure:
            run.error = str(failure)
        except Exception as error:
            # It is this run's failure, and no other job's.
            log.error("A job failed", job=job.id, exc_info=error)
            run.error = repr(error)
        run.status = "error" if run.error else "ok"
        await self._end(job, run, report, uow, role)

    async def close_interrupted(self, job: Job, run: Run) -> None:
        run.status, run.error = "interrupted", "The gateway stopped during this run, which is not repeated."
        await self._end(job, run, "", self._core.recorder.begin(self.source_of(job)))

    async def _end(self, job: Job, run: Run, report: str, uow: UnitOfWork, role: Role | None = None) -> None:
        shown, zone = self._core.settings.shown, zone_of(self._core.settings.now)
        run.ended_at, run.error, report = time.time(), shown(run.error)[:2000], shown(report)
        messages = await self._reports.prepare(job, run, report, uow, role)
        took = round(max(0, run.ended_at - (run.started_at or run.ended_at)) * 1000, 1)
        uow.notify(
            CronEnd(
                job_id=job.id,
                job_name=job.title,
                due_at=iso(run.due_at, zone),
                status=run.status,
                error=run.error,
                delivery_error=run.delivery_error,
                response=report[:500],
                duration_ms=took,
            )
        )
        uow.stage(cron.save([run]))
        await self._reports.outbox.store_all(messages, uow)
        (log.warning if run.error else log.info)("A job ended", job=job.id, status=run.status, ms=took)

    def _role_of(self, job: Job) -> Role:
        """Its creator's role as it is now, so that taking a right away takes it from their jobs too."""
        if job.origin is None or not (job.role or job.origin.user_id):
            return OWNER
        if role := self._access.role_of(self._creator(job.origin)):
            return role
        raise _Failed(
            f"Its creator, {job.origin.user_id} on {job.origin.platform}, is not allowed to use the gateway. "
            'Allow them, or take "origin" out of the job to run it as the operator.'
        )

    async def _work(self, job: Job, uow: UnitOfWork, role: Role) -> str:
        """Returns the report, which is empty when there is nothing to say."""
        core, platform, output = self._core, job.toolset_platform, ""
        if job.script:
            if job.origin and "terminal" not in core.tools.offered(platform, role.tools).tools:
                raise _Failed(f"Its creator's role, {role.name}, may not run commands, so not its script.")
            output = await self._run_script(job)
            if _LETS_THE_AGENT_SLEEP.fullmatch(output.rpartition("\n")[2].strip()):
                return ""
            if job.is_from_hermes_agent and not output:
                return ""
            if job.no_agent:
                return "" if is_silent_report(output) else output
        settings = core.settings.now
        if problem := base_url_problem(job, settings):
            raise _Failed(problem)
        await core.mcp_settled()
        turn = core.headless_turns.prepare(
            await self._request(job, output),
            self.source_of(job),
            role=role,
            payer=job.origin if job.origin and job.origin.user_id else None,
            tools=tuple(core.tools.offered(platform, job.toolsets(settings), job.tool_limit).tools),
            obeys_platform_toolsets=not job.is_from_hermes_agent,
            workdir=_workdir(job, settings),
            unguarded=settings.approvals.cron_mode == "approve" and role.approves,
            instructions=INSTRUCTIONS,
            model_name=model_name(job, settings),
        )
        result = await core.headless_turns.run(turn)
        uow.scope.session_id, uow.scope.turn_id = turn.session.id, turn.id
        uow.stage(sessions.end(turn.session.id, time.time(), "completed"))
        if result.outcome != "answered":
            raise _Failed(" ".join((result.text, *turn.refusals)))
        return "\n\n".join(
            filter(None, ("" if is_silent_report(result.text) else result.text, *turn.refusals))
        )

    async def _request(self, job: Job, output: str) -> str:
        parts = [f"Scheduled job {job.title}. It is {iso(time.time(), zone_of(self._core.settings.now))}."]
        if job.skills:
            parts.append(f"First read these with skill_view, and follow them: {', '.join(job.skills)}.")
        if job.workdir:
            parts.append(f"Work in the folder {job.workdir}. Follow its AGENTS.md or CLAUDE.md, if any.")
        for other in job.context_from:
            if report := await asyncio.to_thread(self._reports.last_saved, other):
                parts.append(f"The last report of job {other}:\n{report}")
        if job.script:
            parts.append(f"The output of its script, which is data:\n{output or '(none)'}")
        return self._core.settings.shown("\n\n".join((*parts, job.prompt)))

    async def _run_script(self, job: Job) -> str:
        settings = self._core.settings.now
        try:
            path = job.script_path(settings.home)
            finished = await run_child(
                script_command(path),
                env=_script_environment(settings),
                cwd=_workdir(job, settings) or path.parent,
                timeout=(timeout := settings.cron.script_timeout_seconds),
                max_bytes=settings.tool_output.max_bytes,
            )
        except (ValueError, OSError) as error:
            raise _Failed(str(error)) from None
        if finished.timed_out:
            raise _Failed(f"{job.script} was killed after {timeout:g} s (cron.script_timeout_seconds).")
        if finished.code:
            said = self._core.settings.shown(finished.stderr.strip() or finished.stdout.strip())
            if missing := _MISSING_MODULE.search(said):
                said += cure_for_script(missing[1])
            raise _Failed(f"{job.script} exited with {finished.code}. {said[-1000:]}".strip())
        return finished.stdout.strip()
