"""Which of the files that a job's report names with `MEDIA:` are attached, and with whose rights."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hermes_gateway.agent.session import Session
from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.outbound.media import NEEDS_THE_TOOL, MediaAttacher
from hermes_gateway.chat.outbound.media_markers import MARKER
from hermes_gateway.config.roles import Role
from hermes_gateway.config.settings import Settings
from hermes_gateway.cron.job import Job
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store.cron import Run
from hermes_gateway.store.outbox import Outgoing
from hermes_gateway.store.sessions import SessionRow, transcript
from hermes_gateway.tools.files import user_home

if TYPE_CHECKING:
    from hermes_gateway.app.core import Core
    from hermes_gateway.chat.outbound.outbox import Outbox

_PASSED_ON = f"The script may only be passing the marker on: it has no `{MARKER}` and did not write the file."


async def attach_files(
    core: Core, outbox: Outbox, job: Job, run: Run, role: Role, uow: UnitOfWork, messages: Sequence[Outgoing]
) -> list[Outgoing]:
    """A model that can read files may name any of them. Otherwise only the job's script can name one."""
    settings, turn = core.settings.now, _unattended_turn(core, job, role, uow)
    tools = core.tools.offered(job.toolset_platform, job.toolsets(settings), job.tool_limit).tools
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

    return await MediaAttacher(core.settings, core.agent, outbox).attach(turn, messages, objection)


def _unattended_turn(core: Core, job: Job, role: Role, uow: UnitOfWork) -> Turn:
    """It calls no model, and so also serves a job that is only a script."""
    source = uow.scope.source or Source("cron", job.id)
    uow.scope.role = role
    row = SessionRow(uow.scope.session_id, SessionKey.headless("cron", job.id), source, time.time())
    return Turn(
        id=uow.scope.turn_id or core.database.new_id(),
        uow=uow,
        source=source,
        session=Session(row, transcript(core.database.reader, row.id)),
        role=role,
        text="",
        tools=tuple(core.tools.offered(job.toolset_platform).tools),
        unguarded=core.settings.now.approvals.cron_mode == "approve" and role.approves,
    )


def _is_the_scripts_own(settings: Settings, job: Job, run: Run, path: str) -> bool:
    """A script may print what it fetched, such as a feed, and a marker in that is not its own."""
    file = Path(user_home(settings) + path[1:] if path.startswith("~") else path)
    with contextlib.suppress(OSError, ValueError):
        if MARKER.encode() in job.script_path(settings.home).read_bytes():
            return True
        # A file's time comes from a coarser clock than ours.
        return file.stat().st_mtime >= (run.started_at or run.due_at) - 1
    return False
