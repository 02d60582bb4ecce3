"""Each job's status, from jobs.json and gateway.db together. Nothing here changes either of them."""

import contextlib
import time
from datetime import tzinfo
from typing import Any

import msgspec

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.job_fields import notes_on
from hermes_gateway.cron.jobs_file import Entry, job_from
from hermes_gateway.cron.progress import JobProgress, is_complete, progress_of
from hermes_gateway.cron.schedule import format_time
from hermes_gateway.store import cron, state
from hermes_gateway.store.cron import PROGRESS
from hermes_gateway.store.schema import connect
from hermes_gateway.store.sqlite.connection import Connection


def stored_progress(connection: Connection) -> dict[str, JobProgress]:
    return msgspec.convert(state.get_all(connection, PROGRESS), dict[str, JobProgress])


def current_progress(settings: Settings, job: Job) -> JobProgress:
    """Return the job's progress as of now. It blocks while it reads the database."""
    known = None
    if settings.home.database.exists():
        with contextlib.closing(connect(settings.home.database)) as store:
            known = msgspec.convert(state.get(store, PROGRESS, job.id), JobProgress | None)
    return progress_of(job, known, zone_of(settings), time.time())


def status_fields(job: Job, progress: JobProgress, last: cron.Run | None, zone: tzinfo) -> dict[str, Any]:
    """Return the job's state, its next time and its last run's result, under the keys of jobs.json."""
    is_over, zone = is_complete(job, progress), job.schedule.zone_or(zone)
    state_unless_over = "paused" if job.is_paused else "scheduled"
    return {
        "state": "completed" if is_over else state_unless_over,
        "repeat": {"times": job.repeat.times, "completed": progress.completed},
        "next_run_at": format_time(progress.next_at, zone) or None,
        "last_run_at": (format_time(last.started_at, zone) if last else job.last_run_at) or None,
        "last_status": (last.status if last else job.last_status.strip().lower()) or None,
        "last_error": (last.error if last else job.last_error) or None,
        "last_delivery_error": (last and last.delivery_error) or None,
    }


def describe(settings: Settings, entries: list[Entry]) -> list[dict[str, Any]]:
    """Return a description of each entry, valid or not. It blocks while it reads the database."""
    home, zone, now, described = settings.home, zone_of(settings), time.time(), []
    with contextlib.ExitStack() as stack:
        store = home.database.exists() and stack.enter_context(contextlib.closing(connect(home.database)))
        known = stored_progress(store) if store else {}
        running = {run.job_id: run for run in cron.running_runs(store)} if store else {}
        for entry in entries:
            about = {"id": entry["id"], "name": str(entry.get("name") or "")}
            try:
                job = job_from(entry, home.jobs)
            except ConfigError as error:
                described.append(about | {"state": "invalid", "last_error": str(error)})
                continue
            last = running.get(job.id) or (cron.last_ended(store, job.id) if store else None)
            about |= {"name": job.title, "schedule": job.schedule.display, "deliver": ",".join(job.targets)}
            about |= {"prompt": job.prompt, "script": job.script}
            if notes := notes_on(entry, job, settings):
                about["note"] = " ".join(notes)
            described.append(
                about | status_fields(job, progress_of(job, known.get(job.id), zone, now), last, zone)
            )
    return described


def has_failed(job: dict[str, Any]) -> bool:
    """Return whether the last run of a job from `describe` failed, or could not report."""
    return job.get("last_status") in ("error", "interrupted") or any(
        job.get(key) for key in ("last_error", "last_delivery_error")
    )


def is_current(job: dict[str, Any]) -> bool:
    """Return False for a job from `describe` that is over and ended well, which listings leave out."""
    return job["state"] != "completed" or job["last_status"] == "running" or has_failed(job)
