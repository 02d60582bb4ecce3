"""How far a job has come, and when it is due next, whatever happens to its zone or to the clock.

When the clock is set back, a job goes by the new time, except that a small correction repeats no run.
When it is set forward, that is taken for time that has passed, so one run makes up for those missed.
"""

from datetime import UTC, datetime, tzinfo

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.cron.job import Job
from hermes_gateway.cron.schedule import Schedule, format_time, parse_time

#: A step back is small if it is shorter than the time between the job's runs, kept within these seconds.
SMALL_STEP = (5 * 60, 3 * 3600)
#: A job that is later than this was not reached by a running clock.
LATE_SECONDS = 60


class JobProgress(Struct, frozen=True, kw_only=True):
    """What gateway.db knows of a job. It takes precedence over the copy in jobs.json."""

    #: The schedule and the zone from which `next_at` was worked out.
    schedule: str
    zone: str
    next_at: float | None = None
    #: `next_at` as the clock of `zone` shows it.
    next_shown: str = ""
    #: When `next_at` was worked out. A clock that shows an earlier time has been set back.
    planned_at: float = 0
    #: What `next_at` was before the clock was set back, in case the clock returns before the next run.
    former_next_at: float | None = None
    #: The last scheduled time that was dealt with, as the clock showed it then.
    last_due: str = ""
    last_started: float = 0
    #: The last `run_requested_at` that was dealt with. Older records have only `last_started`.
    last_request: float | None = None
    completed: int = 0


def progress_of(job: Job, known: JobProgress | None, zone: tzinfo, now: float) -> JobProgress:
    """Return `known`, brought into line with a job, a zone and a clock that may have changed since."""
    schedule, zone = job.schedule, job.schedule.zone_or(zone)
    known = known or _imported(job, zone, now)
    last_request = known.last_started if known.last_request is None else known.last_request
    if known.schedule != str(schedule):
        known = JobProgress(
            schedule=str(schedule),
            zone=str(zone),
            planned_at=_scheduled_at(job, zone),
            last_started=known.last_started,
        )
    if job.is_paused or is_complete(job, known):
        known = replace(known, next_at=None, former_next_at=None)
    else:
        known = _follow_clock(schedule, _follow_zone(schedule, known, zone, now), zone, now)
    return replace(
        known, zone=str(zone), next_shown=format_time(known.next_at, zone), last_request=last_request
    )


def past_due_time(job: Job, progress: JobProgress, due: float, zone: tzinfo, now: float) -> JobProgress:
    """Return the progress once the time `due` has been dealt with."""
    following, last_due = job.schedule.after(due, zone), format_time(due, job.schedule.zone_or(zone))
    return replace(progress, next_at=following, former_next_at=None, last_due=last_due, planned_at=now)


def open_request(job: Job, progress: JobProgress) -> float | None:
    """Return the job's `run_requested_at` unless it has been dealt with. The clock plays no part in that."""
    requested = parse_time(job.run_requested_at, UTC) if job.run_requested_at else 0
    return requested if requested > (progress.last_request or 0) else None


def is_complete(job: Job, progress: JobProgress) -> bool:
    if job.schedule.kind == "once":
        return bool(progress.last_due)
    return 0 < (job.repeat.times or 0) <= progress.completed


def _follow_zone(schedule: Schedule, known: JobProgress, zone: tzinfo, now: float) -> JobProgress:
    """Move the next time if the zone has changed, and give a first time to a job that has none."""
    has_moved = known.zone != str(zone)
    if schedule.kind == "once":
        if known.next_at is None or (has_moved and known.former_next_at is None):
            planned_at = max(known.planned_at, now)
            return replace(known, next_at=parse_time(schedule.run_at, zone), planned_at=planned_at)
    elif known.next_at is None or (has_moved and schedule.kind == "cron" and known.next_at > now):
        return replace(known, next_at=_first_to_come(schedule, known, zone, now), planned_at=now)
    elif has_moved and schedule.names_hours and known.next_shown:
        # A 14:30 that was missed may not be made up for when it is still to come.
        return replace(known, next_at=_same_wall_time(known.next_shown, zone))
    return known


def _follow_clock(schedule: Schedule, known: JobProgress, zone: tzinfo, now: float) -> JobProgress:
    """Bring the next time forward if the clock was set back, and undo that if the clock has returned."""
    next_at, former = known.next_at, known.former_next_at
    planned_at = known.planned_at or known.last_started or now
    if next_at is None:
        return known
    if now < planned_at:
        planned_at = now
        if (sooner := _first_to_come(schedule, known, zone, now) or next_at) < next_at:
            next_at, former = sooner, former or next_at
    elif former and next_at < now - LATE_SECONDS:
        has_returned = (_first_to_come(schedule, known, zone, now) or former) >= former
        if has_returned:
            next_at, former, planned_at = former, None, now
    return replace(known, next_at=next_at, former_next_at=former, planned_at=planned_at)


def _first_to_come(schedule: Schedule, known: JobProgress, zone: tzinfo, now: float) -> float | None:
    """Return the first time after `now` that would not repeat the last run."""
    if schedule.kind == "once" and schedule.minutes:
        return now + schedule.minutes * 60
    if schedule.kind == "cron" and known.last_due:
        last = parse_time(known.last_due, zone)
        gap = (schedule.after(last, zone) or last) - last
        if last - now <= min(max(gap, SMALL_STEP[0]), SMALL_STEP[1]):
            # Further west, today's 14:30 comes again, and must not be run again.
            now = max(now, last, _same_wall_time(known.last_due, zone) if schedule.names_hours else last)
    return schedule.after(now, zone)


def _same_wall_time(shown: str, zone: tzinfo) -> float:
    """Return when the clock of `zone` shows the date and time of `shown`, whose offset is ignored."""
    return datetime.fromisoformat(shown).replace(tzinfo=zone).timestamp()


def _scheduled_at(job: Job, zone: tzinfo) -> float:
    """Return when the job was given its schedule, or 0 if the file does not say."""
    written = job.rescheduled_at or job.created_at
    return parse_time(written, zone) if written else 0


def _imported(job: Job, zone: tzinfo, now: float) -> JobProgress:
    """Work out the progress of a job that gateway.db does not know from its entry in jobs.json."""
    kind = job.schedule.kind
    next_at = parse_time(job.next_run_at, zone) if job.next_run_at else None
    last_started = parse_time(job.last_run_at, zone) if job.last_run_at else 0
    # The file has whole seconds.
    run_until = last_started and last_started + 1
    is_over = False
    if kind == "once":
        has_run = job.state.lower() == "completed" or job.repeat.completed > 0
        # A copy of a spent job that was given a new time is still to run.
        is_over = parse_time(job.schedule.run_at, zone) <= max(run_until, now if has_run else 0)
    return JobProgress(
        schedule=str(job.schedule),
        zone=str(zone),
        # A time to come may have been worked out for another zone.
        next_at=None if kind == "once" or (kind == "cron" and (next_at or 0) > now) else next_at,
        planned_at=max(_scheduled_at(job, zone), last_started),
        last_due=job.schedule.run_at if is_over else "",
        last_started=last_started,
        last_request=run_until,
        completed=job.repeat.completed,
    )
