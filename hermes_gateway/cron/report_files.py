"""Which of the files that a job's report names with `MEDIA:` are attached, and with whose rights."""

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path

from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound.media import NEEDS_THE_TOOL, MediaAttacher
from hermes_gateway.chat.outbound.media_markers import MARKER
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.roles import Role
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.job import Job
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store.cron import Run
from hermes_gateway.store.database import Database
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.store.sessions import SessionRow, transcript
from hermes_gateway.tools.files import user_home
from hermes_gateway.tools.registry import ToolRegistry

_PASSED_ON = f"The script may only be passing the marker on: it has no `{MARKER}` and did not write the file."


class ReportAttacher:
    """Attaches the files that a report names, as far as the job's tools and role would let it send them."""

    def __init__(
        self, settings: LiveSettings, database: Database, tools: ToolRegistry, media: MediaAttacher
    ) -> None:
        self._settings = settings
        self._database = database
        self._tools = tools
        self._media = media

    async def attach(
        self, job: Job, run: Run, role: Role, uow: UnitOfWork, messages: Sequence[Outgoing]
    ) -> list[Outgoing]:
        """Return the messages with their files.

        A model that can read files may name any of them. Otherwise only the job's script can name one.
        """
        settings, turn = self._settings.now, self._unattended_turn(job, role, uow)
        tools = self._tools.offered(job.toolset_platform, job.toolsets(settings), job.tool_limit).tools
        # hermes-agent's jobs attach files with the `terminal` toolset alone.
        model_reads_files = not job.no_agent and ("send_file" in tools or "terminal" in tools)
        # The request holds the script's output.
        request = "".join(each.content or "" for each in turn.session.messages[:1])

        def objection(path: str) -> str:
            if model_reads_files:
                return ""
            if not (job.script and (job.no_agent or path in request)):
                return NEEDS_THE_TOOL
            return "" if path in job.prompt or _is_the_scripts_own(settings, job, run, path) else _PASSED_ON

        return await self._media.attach(turn, messages, objection)

    def _unattended_turn(self, job: Job, role: Role, uow: UnitOfWork) -> Turn:
        """Return a turn in which `send_file` can run. It calls no model, so it serves a script's job too."""
        source = uow.scope.source or Source("cron", job.id)
        uow.scope.role = role
        row = SessionRow(uow.scope.session_id, SessionKey.headless("cron", job.id), source, time.time())
        return Turn(
            id=uow.scope.turn_id or self._database.new_id(),
            uow=uow,
            source=source,
            session=Session(row, transcript(self._database.reader, row.id)),
            role=role,
            text="",
            tools=tuple(self._tools.offered(job.toolset_platform).tools),
            unguarded=self._settings.now.approvals.cron_mode == "approve" and role.approves,
        )


def _is_the_scripts_own(settings: Settings, job: Job, run: Run, path: str) -> bool:
    """Return whether the script's source has a marker, or the file was written during this run.

    A script may print what it fetched, such as a feed, and a marker in that is not its own.
    """
    file = Path(user_home(settings) + path[1:] if path.startswith("~") else path)
    with contextlib.suppress(OSError, ValueError):
        if MARKER.encode() in job.script_path(settings.home).read_bytes():
            return True
        # A file's time comes from a coarser clock than ours.
        return file.stat().st_mtime >= (run.started_at or run.due_at) - 1
    return False
