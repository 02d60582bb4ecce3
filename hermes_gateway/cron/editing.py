"""What the command line and the `cronjob` tool do to jobs. Failures are `ConfigError`s or ValueErrors."""

import os
import time
import unicodedata
from collections.abc import Callable
from datetime import datetime, tzinfo
from typing import Any

import msgspec

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.timezone import zone_of
from hermes_gateway.cron.job_fields import repeat_of, zone_named_in
from hermes_gateway.cron.jobs_file import Entry, change_entries, job_from
from hermes_gateway.cron.overview import current_progress
from hermes_gateway.cron.progress import open_request
from hermes_gateway.cron.schedule import format_time, parse_schedule, parse_time

MAX_JOBS = 500
#: How many *spent* jobs, which ran once and are over, are kept when a new job is made.
KEPT_SPENT = 50
#: Is given an entry that is about to be saved and all the others, under the file's lock. It may raise.
Check = Callable[[Entry, list[Entry]], None]


def find(entries: list[Entry], wanted: str) -> Entry:
    """Return the entry with this id, or else the only one with this name."""
    wanted = wanted.strip()
    found = [entry for entry in entries if entry["id"] == wanted] or [
        entry for entry in entries if wanted and _folded(entry.get("name")) == _folded(wanted)
    ]
    if not found:
        raise ValueError(f'There is no job "{wanted}". List the jobs to see their ids.')
    if len(found) > 1:
        raise ValueError(f'"{wanted}" could be {" or ".join(each["id"] for each in found)}. Give one id.')
    return found[0]


def _folded(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name or "")).strip().casefold()


def revised(settings: Settings, entry: Entry | None, changes: dict[str, Any]) -> Entry:
    """Return a checked copy of the entry with `changes`, or a new entry if `entry` is None.

    In `changes`, `schedule` is text as a person writes it, and `repeat` is a number.
    """
    zone, now, changes = zone_of(settings), time.time(), dict(changes)
    if entry is None:
        entry = {"id": os.urandom(6).hex(), "name": "", "enabled": True, "created_at": format_time(now, zone)}
        changes.setdefault("schedule", "")
    elif "schedule" in changes:
        changes["rescheduled_at"] = format_time(now, zone)
    repeat = {"times": None, "completed": 0} | repeat_of(entry)
    if "repeat" in changes:
        repeat["times"] = max(changes["repeat"], 0) or None
    if "schedule" in changes:
        schedule = parse_schedule(changes["schedule"], zone, now, _own_zone(settings, entry))
        changes |= {
            "schedule": msgspec.to_builtins(schedule) | {"display": schedule.display},
            "schedule_display": schedule.display,
            "next_run_at": format_time(schedule.after(now, zone), schedule.zone_or(zone)),
        }
        if entry.get("state", "completed") == "completed":
            changes |= {"state": "scheduled", "enabled": True}
        repeat["completed"] = 0
    entry = entry | changes | {"repeat": repeat}
    job = job_from(entry, settings.home.jobs)
    if job.script and "script" in changes:
        job.script_path(settings.home)
    return entry | {"name": job.name or job.title}


def _own_zone(settings: Settings, entry: Entry) -> str:
    try:
        return job_from(entry, settings.home.jobs).schedule.tz
    except ConfigError:
        return zone_named_in(entry)


def _asked_to_run(settings: Settings, entry: Entry) -> Entry:
    """Return the entry with a request to run that is later than the last one, whatever the clock says."""
    job = job_from(entry, settings.home.jobs)
    progress = current_progress(settings, job)
    last = open_request(job, progress) or progress.last_request or 0
    requested = datetime.fromtimestamp(max(time.time(), last + 0.001), zone_of(settings))
    return revised(settings, entry, {"run_requested_at": requested.isoformat()})


def is_spent(entry: Entry, zone: tzinfo) -> bool:
    """Return whether the job ran once and is over."""
    # Its time is checked too, since a person may write a new one and leave the state as it is.
    try:
        return (
            entry["state"] == "completed" and parse_time(str(entry["schedule"]["run_at"]), zone) < time.time()
        )
    except (ValueError, LookupError, TypeError):
        return False


def create(settings: Settings, fields: dict[str, Any], check: Check | None = None) -> Entry:
    zone = zone_of(settings)

    def add(entries: list[Entry]) -> Entry:
        for spent in [entry for entry in entries if is_spent(entry, zone)][:-KEPT_SPENT]:
            entries.remove(spent)
        if len(entries) >= MAX_JOBS:
            raise ValueError(f"There are {MAX_JOBS} jobs already, which is the limit. Remove some.")
        entry = revised(settings, None, fields)
        if check:
            check(entry, entries)
        entries.append(entry)
        return entry

    return change_entries(settings.home.jobs, add, zone)


def apply_action(
    settings: Settings,
    action: str,
    wanted: str,
    changes: dict[str, Any] | None = None,
    check: Check | None = None,
) -> Entry:
    """Do `update`, `pause`, `resume`, `run` or `remove` to a job, and return its entry.

    A job that is not valid can still be corrected or removed.
    """
    zone = zone_of(settings)
    effects: dict[str, Callable[[Entry], Entry]] = {
        "update": lambda entry: revised(settings, entry, changes or {}),
        "pause": lambda _: {"enabled": False, "state": "paused", "next_run_at": None},
        "resume": lambda _: {"enabled": True, "state": "scheduled"},
        "run": lambda entry: _asked_to_run(settings, entry),
    }

    def change(entries: list[Entry]) -> Entry:
        entry = find(entries, wanted)
        if action == "remove":
            entries.remove(entry)
        else:
            entry.update(effects[action](entry))
            if check:
                check(entry, [other for other in entries if other is not entry])
        return entry

    return change_entries(settings.home.jobs, change, zone)
