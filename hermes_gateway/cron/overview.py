"""Where each job stands, from jobs.json and gateway.db together. It changes neither."""

from __future__ import annotations

import contextlib
import time
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

import msgspec

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.job_fields import notes_on
from hermes_gateway.cron.jobs_file import Entry, job_from
from hermes_gateway.cron.progress import JobProgress, is_complete, progress_of
from hermes_gateway.cron.schedule import iso
from hermes_gateway.store import cron, state
from hermes_gateway.store.cron import PROGRESS
from hermes_gateway.store.schema import connect

if TYPE_CHECKING:
    import sqlite3


def stored_progress(connection: sqlite3.Connection) -> dict[str, JobProgress]:
    return msgspec.convert(state.get_all(connection, PROGRESS), dict[str, JobProgress])


def current_progress(settings: Settings, job: Job) -> JobProgress:
    """Blocks."""
    known = None
    if settings.home.database.exists():
        with contextlib.closing(connect(settings.home.database)) as store:
            known = msgspec.convert(state.get(store, PROGRESS, job.id), JobProgress | None)
    return progress_of(job, known, zone_of(settings), time.time())


def standing(job: Job, progress: JobProgress, last: cron.Run | None, zone: tzinfo) -> dict[str, Any]:
    """Under the keys of jobs.json."""
    is_over, zone = is_complete(job, progress), job.schedule.zone_or(zone)
    return {
        "state": "completed" if is_over else "paused" if job.is_paused else "scheduled",
        "repeat": {"times": job.repeat.times, "completed": progress.completed},
        "next_run_at": iso(progress.next_at, zone) or None,
        "last_run_at": (iso(last.started_at, zone) if last else job.last_run_at) or None,
        "last_status": (last.status if last else job.last_status.strip().lower()) or None,
        "last_error": (last.error if last else job.last_error) or None,
        "last_delivery_error": (last and last.delivery_error) or None,
    }


def describe(settings: Settings, entries: list[Entry]) -> list[dict[str, Any]]:
    """Blocks."""
    home, zone, now, described = settings.home, zone_of(settings), time.time(), []
    with contextlib.ExitStack() as stack:
        store = home.database.exists() and stack.enter_context(contextlib.closing(connect(home.database)))
        known = stored_progress(store) if store else {}
        running = {run.job_id: run for run in cron.still_open(store)} if store else {}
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
                about | standing(job, progress_of(job, known.get(job.id), zone, now), last, zone)
            )
    return described


def has_failed(job: dict[str, Any]) -> bool:
    """Of a described job, as below."""
    return job.get("last_status") in ("error", "interrupted") or any(
        job.get(key) for key in ("last_error", "last_delivery_error")
    )


def is_current(job: dict[str, Any]) -> bool:
    return job["state"] != "completed" or job["last_status"] == "running" or has_failed(job)
