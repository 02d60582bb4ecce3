"""How many jobs a person may have and how often they may run, so that guests cannot crowd out the owner."""

import json
from datetime import UTC
from itertools import pairwise

from msgspec.structs import replace

from hermes_gateway.config.roles import OWNER, Role
from hermes_gateway.config.text_file import MAX_BYTES
from hermes_gateway.cron.editing import MAX_JOBS
from hermes_gateway.cron.jobs_file import Entry
from hermes_gateway.cron.schedule import Schedule

#: All who are not owners share half of the jobs, and half of the file.
SHARED_JOBS, SHARED_BYTES = MAX_JOBS // 2, MAX_BYTES // 2
#: The longest prompt of someone who is not an owner, in characters.
MAX_PROMPT = 2000
#: A cron expression's shortest gap shows within this many of its times, and within this many seconds.
_SAMPLED_TIMES, _SAMPLED_SECONDS = 200, 400 * 86400


def shortest_gap(schedule: Schedule, now: float) -> float:
    """Return the fewest minutes between two runs, which is infinite for a job that runs once."""
    if schedule.kind != "cron":
        return schedule.minutes if schedule.kind == "interval" else float("inf")
    # In UTC, no change of the clock makes one day shorter than the others.
    steady, times = replace(schedule, tz=""), list[float]()
    while len(times) < _SAMPLED_TIMES and (at := steady.after(times[-1] if times else now, UTC)):
        times.append(at)
        if at > times[0] + _SAMPLED_SECONDS:
            break
    return min((later - earlier for earlier, later in pairwise(times)), default=float("inf")) / 60


def check_frequency(schedule: Schedule, role: Role, now: float) -> None:
    """Raise ValueError if the schedule repeats more often than the role allows."""
    least = max(role.min_job_minutes, 1)
    if (least > 1 or schedule.kind == "interval") and shortest_gap(schedule, now) < least:
        often = "once a minute" if least == 1 else f"once every {least} minutes"
        raise ValueError(f"A job can repeat at most {often}.")


def check_count(held: int, role: Role) -> None:
    """Raise ValueError if a person who has `held` jobs may not have one more."""
    if role.max_jobs and held >= role.max_jobs:
        raise ValueError(f"You have {role.max_jobs} jobs already, which is the limit. Remove some.")


def check_share(entry: Entry, others: list[Entry]) -> None:
    """Raise ValueError if there is no room among `others` for this job of someone who is not an owner."""
    shared = [each for each in (*others, entry) if each.get("role") not in (None, "", OWNER.name)]
    size = len(json.dumps({"jobs": shared}, indent=2, ensure_ascii=False).encode(errors="replace"))
    if len(shared) > SHARED_JOBS or size > SHARED_BYTES:
        raise ValueError("This bot has no room for more jobs of its guests. Its owner can remove some.")
