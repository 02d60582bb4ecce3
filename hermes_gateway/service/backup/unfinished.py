"""Keeping a restored gateway from doing again what it did after the backup was made.

A backup cannot know what happened after it. So all work that was open then, or fell due since, is held
back and listed, and the operator decides what to run.
"""

import contextlib
import json
import time
from datetime import tzinfo
from pathlib import Path

import msgspec
from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.jobs_file import Entry, job_from, read_entries
from hermes_gateway.cron.overview import stored_progress
from hermes_gateway.cron.progress import JobProgress, is_complete, open_request, past_due_time, progress_of
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.platforms.registry import SPECS
from hermes_gateway.store import cron, inbox, outbox, restoring, state
from hermes_gateway.store.cron import PROGRESS, Run
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.sqlite.connection import Connection

#: Of each kind of work, this many get a line of their own.
_MAX_LINES = 20
_SKIPPED = "It was due after the backup was made, and may have run before the restore."


def hold_back(
    database: Path, jobs_file: Path, zone: tzinfo, replaced: restoring.ReplacedDatabase
) -> list[str]:
    """Change the unpacked `database`, and return a line for each piece of unfinished work."""
    with contextlib.closing(connect(database)) as connection:
        lines = _capped(
            [
                f"message {item.id} from {item.body.message.source.address}: "
                f"{_preview(item.body.message.text)}"
                for item in inbox.items(connection)
                if item.body
            ]
        )
        transact(connection, restoring.close_questions())
        lines += _capped(
            [
                f"reply {item.id} to {item.body.to}: {_preview(item.body.text)}"
                for item in outbox.items(connection)
            ]
        )
        if lines:
            lines.append("These are parked. See `hermes outbox list`, then `hermes outbox retry` or `drop`.")
        writes = restoring.park_everything(connection)
        present = {name: spec.position_at(time.time()) for name, spec in SPECS.items() if spec.position_at}
        writes += restoring.continue_after(connection, replaced, present)

        for run in cron.running_runs(connection):
            error = "It was running when the backup was made, and is not repeated."
            writes.append(cron.save([replace(run, status="interrupted", ended_at=time.time(), error=error)]))
            lines.append(f"job {run.job_id}: was running when the backup was made, and is not repeated")
        lines += skip_due_jobs(connection, jobs_file, zone, _SKIPPED)
        lines += _keep_finished_jobs(connection, jobs_file, zone, replaced)
        lines += [
            f"durable hook {name}: gets up to {count} events that it may have had, with the same event_id"
            for name, count in restoring.events_owed(connection)
        ]
        transact(connection, writes)
    return lines


def skip_due_jobs(connection: Connection, jobs_file: Path, zone: tzinfo, reason: str) -> list[str]:
    """Record each run that is due by now as missed for this `reason`, and return lines that list them."""
    known, now = stored_progress(connection), time.time()
    lines, writes = [], []
    for job in _jobs(jobs_file, state.get_all(connection, cron.JOBS)):
        due, progress = _skip_to(now, job, progress_of(job, known.get(job.id), zone, now), zone)
        if due is not None:
            writes.append(state.put(PROGRESS, job.id, progress_of(job, progress, zone, now)))
            writes.append(cron.save([Run(job.id, int(now * 1e6), due, "missed", error=reason)]))
            lines.append(f"job {job.id} ({job.title}): was due at {format_time(due, zone)}")
    transact(connection, writes)
    if not lines:
        return []
    return [*_capped(lines), "These runs are not made up for. `hermes cron run ID` runs a job now."]


def _keep_finished_jobs(
    connection: Connection, jobs_file: Path, zone: tzinfo, replaced: restoring.ReplacedDatabase
) -> list[str]:
    """Keep jobs finished that had their last run after the backup, and return lines that list them.

    If the clock was set back, only the replaced database shows that they have run.
    """
    known, now, lines = stored_progress(connection), time.time(), []
    for job in _jobs(jobs_file, state.get_all(connection, cron.JOBS)):
        if is_complete(job, progress := progress_of(job, known.get(job.id), zone, now)):
            continue
        with contextlib.suppress(msgspec.ValidationError):
            later = msgspec.convert(replaced.job_progress.get(job.id), JobProgress)
            if later.schedule == progress.schedule and is_complete(job, later):
                later = replace(later, last_request=progress.last_request)
                transact(connection, [state.put(PROGRESS, job.id, later)])
                lines.append(f"job {job.id} ({job.title}): has had its last run since the backup was made")
    return _capped(lines)


def _capped(lines: list[str]) -> list[str]:
    return lines if len(lines) <= _MAX_LINES else [*lines[:_MAX_LINES], f"and {len(lines) - _MAX_LINES} more"]


def _preview(text: str) -> str:
    return " ".join(text[:200].split())[:60]


def _jobs(path: Path, stored: dict[str, Entry]) -> list[Job]:
    """Return the jobs as the scheduler will see them. One that is not valid has its last valid form."""
    try:
        entries = read_entries(path)
    except ConfigError:
        entries = []
    jobs: dict[str, Job] = {}
    for entry in (*entries, *stored.values()):
        with contextlib.suppress(ConfigError):
            jobs.setdefault(entry["id"], job_from(entry, path))
    return list(jobs.values())


def _skip_to(now: float, job: Job, progress: JobProgress, zone: tzinfo) -> tuple[float | None, JobProgress]:
    """Return when the job was first due up to `now`, if it was, and its progress past all such times."""
    first = progress.next_at if progress.next_at is not None and progress.next_at <= now else None
    while progress.next_at is not None and progress.next_at <= now and not is_complete(job, progress):
        # A job that runs only so many times may have used them up, so each of its times is counted.
        due = progress.next_at if (job.repeat.times or 0) > 0 or job.schedule.kind == "once" else now
        progress = replace(past_due_time(job, progress, due, zone, now), completed=progress.completed + 1)
    if asked := open_request(job, progress):
        first, progress = first or asked, replace(progress, last_request=asked)
    return first, progress


def jobs_file_from(database: Path) -> str:
    """Return the text of a jobs.json with the scheduler's own copies of the jobs, or "" if it has none."""
    with contextlib.closing(connect(database)) as connection:
        entries = list(state.get_all(connection, cron.JOBS).values())
    return json.dumps({"jobs": entries}, indent=2, ensure_ascii=False) + "\n" if entries else ""
