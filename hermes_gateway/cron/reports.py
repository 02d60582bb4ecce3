"""Where a job's report goes: into a file, to its chats, and into the conversations held there."""

import asyncio
import time
from datetime import UTC, datetime
from pathlib import Path

import structlog

from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound.media_markers import may_have_markers
from hermes_gateway.chat.outbound.messenger import Messenger
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.report_files import ReportAttacher
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.envelope import Address
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import Message
from hermes_gateway.platforms.errors import Misconfigured, PlatformError, Refused
from hermes_gateway.store import cron, state
from hermes_gateway.store.cron import Run
from hermes_gateway.store.database import Database
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.tools.builtin.send_message import Undeliverable

log = structlog.get_logger("hermes.cron")

#: Saved reports of each job.
KEPT_FILES = 50
#: The most of a report that a conversation or another job is shown, in characters.
EXCERPT = 8000
#: A conversation is not shown a report that is older than this.
RECAP_SECONDS = 7 * 86400
#: A failure that follows the same one within this many seconds is not announced again.
QUIET_SECONDS = 3000


class JobReporter:
    """Saves a run's report, addresses it to the job's chats, and shows it to their conversations."""

    def __init__(
        self,
        settings: LiveSettings,
        database: Database,
        faults: Faults,
        messenger: Messenger,
        attacher: ReportAttacher,
    ) -> None:
        self._settings = settings
        self._database = database
        self._faults = faults
        self._messenger = messenger
        self._attacher = attacher
        self._folder = settings.now.home.jobs.with_name("output")

    async def prepare(
        self, job: Job, run: Run, report: str, uow: UnitOfWork, role: Role | None = None
    ) -> list[Outgoing]:
        """Return the messages to commit with the run's end, and note on `run` what cannot be delivered.

        The files that the report names are attached with the rights of `role`, which is the run's.
        """
        problems = []
        if run.error:
            report = "" if self._was_announced(run) else f'The job "{job.title}" failed. {run.error}'
        if not report:
            return []
        try:
            await asyncio.to_thread(self._save, run, report)
        except OSError as error:
            problems.append(f"The report is not saved: {error}.")
        chats: list[Address] = []
        for target in job.targets:
            try:
                chats += await self._resolve(job, target, uow)
            except Undeliverable as error:
                problems.append(str(error))
        run.delivery_error = " ".join(problems)
        if problems:
            log.error(f"A report was not delivered. {run.delivery_error}", job=job.id)
            self._faults.report(
                f"cron:{job.id}", f'The job "{job.title}" cannot report. {run.delivery_error}'
            )
        else:
            self._faults.clear(f"cron:{job.id}")
        time_of_run = format_time(run.started_at, zone_of(self._settings.now))
        heading = f'[The scheduled job "{job.title}" ({job.id}) ran at {time_of_run}.]'
        chats = list(dict.fromkeys(chats))
        for chat in chats:
            # hermes-agent's jobs name a Discord thread both as the chat and as the thread.
            address = Address(chat.platform, chat.chat_id) if chat.thread_id == chat.chat_id else chat
            uow.stage(*cron.add_report(str(address), self._database.new_id(), heading, report[:EXCERPT]))
        uow.stage(cron.forget_reports(_oldest_id()))
        scope = uow.scope
        messages = [
            Outgoing(to, report, "cron", session_id=scope.session_id, turn_id=scope.turn_id) for to in chats
        ]
        if role is None or run.error or not may_have_markers(report):
            return messages
        return await self._attacher.attach(job, run, role, uow, messages)

    def recap(self, turn: Turn) -> None:
        """Before a message from a chat, add the reports that its conversation has not seen yet."""
        reader, session, source = self._database.reader, turn.session, turn.source
        seen = max(state.get(reader, "cron.seen", session.row.key.text) or 0, _oldest_id())
        chats = [f"{source.platform}:{name}" for name in (*source.chat_ids, *source.thread_names)]
        found = cron.reports(reader, chats, seen)
        for _, heading, text in found:
            # A report is added as a pair of messages, since models want the two sides to take turns.
            session.append(turn.uow, Message("user", heading))
            session.append(turn.uow, Message("assistant", text))
        if found:
            turn.uow.stage(state.put("cron.seen", session.row.key.text, found[-1][0]))

    def last_saved(self, job_id: str) -> str:
        """Return the start of the job's latest saved report, or an empty string. It reads from disk."""
        saved = self._saved(job_id)
        return saved[-1].read_text(errors="replace")[:EXCERPT] if saved else ""

    def _was_announced(self, run: Run) -> bool:
        """Return whether the job's previous run failed in the same way a short while ago."""
        last = cron.last_ended(self._database.reader, run.job_id)
        return bool(last and last.error == run.error and abs(run.due_at - last.due_at) < QUIET_SECONDS)

    async def _resolve(self, job: Job, target: str, uow: UnitOfWork) -> list[Address]:
        if (word := target.lower()) == "local":
            return []
        if word == "all" and (homes := self._messenger.home_channels()):
            return homes
        if word == "origin" and job.origin and job.origin.chat_id:
            await self._messenger.resolve(str(job.origin.address))  # Its platform may be gone.
            return [job.origin.address]
        if Address.parse(target).channel_name is not None:
            return [await self._channel_named(target, uow)]
        return [await self._messenger.resolve("" if word in ("origin", "all") else target)]

    async def _channel_named(self, target: str, uow: UnitOfWork) -> Address:
        """Ask the platform for the channel that a target names with `#`.

        While the platform is down, its last answer is used. If there is none, the report waits.
        """
        failures = 0
        while True:
            try:
                chat = await self._messenger.resolve(target)
            except Undeliverable as error:
                cause = error.__context__
                platform_failed = isinstance(cause, PlatformError | TimeoutError)
                if not platform_failed or isinstance(cause, Refused | Misconfigured):
                    raise
                if known := state.get(self._database.reader, "cron.channels", target):
                    return Address(**known)
                failures += 1
                if failures.bit_count() == 1:  # Only the 1st, 2nd, 4th, 8th and so on are logged.
                    log.warning(f"A report waits. {error}")
                await asyncio.sleep(backoff(failures, 1, self._settings.now.gateway.max_retry_delay))
            else:
                uow.stage(state.put("cron.channels", target, chat))
                return chat

    def _saved(self, job_id: str) -> list[Path]:
        """Return the job's saved reports, oldest first.

        Those of this gateway end in `Z` and come last. They are named for run ids, which rise even if the
        clock is set back.
        """
        return sorted((self._folder / job_id).glob("*.md"), key=lambda path: (path.stem.endswith("Z"), path))

    def _save(self, run: Run, report: str) -> None:
        (folder := self._folder / run.job_id).mkdir(mode=0o700, parents=True, exist_ok=True)
        name = datetime.fromtimestamp(run.id / 1e6, UTC).strftime("%Y-%m-%d_%H-%M-%S.%fZ")
        (folder / f"{name}.md").write_text(report, encoding="utf-8")
        # Files that another program named are not ours to delete.
        for old in [path for path in self._saved(run.job_id) if path.stem.endswith("Z")][:-KEPT_FILES]:
            old.unlink()


def _oldest_id() -> int:
    """Return the lowest id of a report that is still shown. Ids are microseconds since the epoch."""
    return int((time.time() - RECAP_SECONDS) * 1e6)
