"""When jobs run while the clock is set back and forward, with the clock as a plain number."""

import random
import time
from datetime import UTC
from zoneinfo import ZoneInfo

import msgspec
import pytest
from msgspec.structs import replace

from hermes_gateway.config.paths import Home
from hermes_gateway.cron import editing
from hermes_gateway.cron.job import Job
from hermes_gateway.cron.jobs_file import job_from
from hermes_gateway.cron.progress import JobProgress, open_request, past_due_time, progress_of
from hermes_gateway.cron.schedule import format_time, parse_schedule, parse_time
from hermes_gateway.platforms.registry import load_settings

START = parse_time("2030-01-10T08:58", UTC)
MINUTE, HOUR, DAY = 60, 3600, 86400


class Timeline:
    """One job under a clock, with its progress stored and read back as across a restart."""

    def __init__(self, schedule, zone=UTC, start=START):
        self.job = Job(id="a", prompt="x", schedule=parse_schedule(schedule, zone, start))
        self.zone, self.now, self.progress = zone, start, None
        self.set(0)

    def set(self, step):
        """Move the clock at once. Returns the time of the run that this causes, if any."""
        self.now += step
        stored = msgspec.json.decode(msgspec.json.encode(self.progress), type=JobProgress | None)
        self.progress = progress_of(self.job, stored, self.zone, self.now)
        if self.progress.next_at is None or self.progress.next_at > self.now:
            return []
        due = self.now if self.now - self.progress.next_at > MINUTE else self.progress.next_at
        self.progress = past_due_time(self.job, self.progress, due, self.zone, self.now)
        self.progress = progress_of(self.job, self.progress, self.zone, self.now)
        return [format_time(self.now, UTC)[5:16]]

    def wait(self, seconds):
        """Let time pass. Returns the times of the runs."""
        end, runs = self.now + seconds, []
        while self.now < end:
            runs += self.set(min(self.progress.next_at or end, end) - self.now)
        return runs


@pytest.mark.parametrize(
    ("schedule", "step", "next_run"),
    [
        ("0 9 * * *", 61, "01-11T09:00"),
        ("0 9 * * *", 2 * HOUR, "01-11T09:00"),
        ("0 9 * * *", 8 * HOUR, "01-10T09:00"),
        ("0 9 * * *", 5 * DAY, "01-06T09:00"),
        ("0 * * * *", 40 * MINUTE, "01-10T10:00"),
        ("0 * * * *", 2 * HOUR, "01-10T08:00"),
        ("* * * * *", 3 * MINUTE, "01-10T09:02"),
        ("* * * * *", HOUR, "01-10T08:02"),
        ("every 2m", 8 * HOUR, "01-10T01:03"),
    ],
)
def test_a_small_step_back_repeats_no_run_and_a_large_one_is_followed(schedule, step, next_run):
    timeline = Timeline(schedule)
    assert "01-10T09:00" in timeline.wait(3 * MINUTE)
    assert timeline.set(-step) == []
    assert format_time(timeline.progress.next_at, UTC)[5:16] == next_run


def test_a_job_that_was_made_under_a_clock_far_ahead_runs_under_the_right_one():
    timeline = Timeline("0 9 * * *")
    timeline.set(-400 * DAY)
    assert timeline.wait(HOUR) == ["12-06T09:00"]


@pytest.mark.parametrize("schedule", ["0 9 * * *", "every 1d", "every 7d", "3d", "2030-01-12T10:00"])
def test_a_boot_with_a_clock_that_is_years_behind_changes_nothing(schedule):
    steady, booted = Timeline(schedule), Timeline(schedule)
    assert steady.wait(HOUR) == booted.wait(HOUR)
    assert booted.set(-3000 * DAY) + booted.wait(30) + booted.set(3000 * DAY - 30) == []
    assert booted.wait(8 * DAY) == steady.wait(8 * DAY) != []


def test_a_reminder_in_so_many_minutes_does_not_wait_for_the_clock_to_catch_up():
    timeline = Timeline("20m")
    timeline.set(-8 * HOUR)
    assert timeline.wait(2 * DAY) == ["01-10T01:18"]


@pytest.mark.parametrize("seed", range(10))
def test_whatever_the_clock_does_no_job_falls_silent_and_none_that_is_for_once_runs_twice(seed):
    chance = random.Random(seed)
    steps = [chance.choice([-1, 1]) * chance.choice([2, 200, HOUR, 8 * HOUR, 400 * DAY]) for _ in range(15)]
    for schedule, period in (("*/10 * * * *", 600), ("every 10m", 600), ("30 9 * * *", DAY)):
        timeline = Timeline(schedule, ZoneInfo("Asia/Tokyo"))
        for step in steps:
            timeline.set(step)
            assert timeline.wait(period + min(period, 3 * HOUR))
            timeline.wait(chance.randrange(period))
    for schedule in ("1h", "2030-01-10T12:00"):
        timeline = Timeline(schedule)
        runs = [run for step in (*steps, 9000 * DAY) for run in timeline.set(step) + timeline.wait(900)]
        assert len(runs) == 1


def test_a_record_of_an_earlier_version_repeats_no_request_and_follows_the_clock():
    schedule, ahead = parse_schedule("every 1h", UTC, START), START + 8 * HOUR
    job = Job(id="a", prompt="x", schedule=schedule, run_requested_at=format_time(ahead - 1, UTC))
    stored = {"schedule": "every 1h", "zone": "UTC", "next_at": ahead + HOUR, "last_started": ahead}
    progress = progress_of(job, msgspec.convert(stored, JobProgress), UTC, START)
    assert (progress.next_at, open_request(job, progress)) == (START + HOUR, None)


def test_a_reminder_that_only_the_file_says_has_run_stays_over_under_an_earlier_clock():
    schedule = parse_schedule("2030-01-10T12:00", UTC, START)
    job = Job(id="a", prompt="x", schedule=schedule, last_run_at="2030-01-10T12:00:00+00:00")
    assert progress_of(job, None, UTC, START).next_at is None


def test_a_job_with_its_own_zone_follows_that_zones_summer_time():
    timeline = Timeline(
        "TZ=America/New_York 0 9 * * *", ZoneInfo("Asia/Tokyo"), parse_time("2030-03-09", UTC)
    )
    assert timeline.wait(3 * DAY) == ["03-09T14:00", "03-10T13:00", "03-11T13:00"]
    timeline.zone = ZoneInfo("Europe/Berlin")
    assert timeline.wait(DAY) == ["03-12T13:00"]


@pytest.mark.parametrize(("schedule", "later"), [("0 9 * * *", ["01-11T14:00"]), ("2030-01-10T09:00", [])])
def test_giving_a_job_a_zone_does_not_repeat_its_run(schedule, later):
    timeline = Timeline(schedule)
    assert timeline.wait(HOUR) == ["01-10T09:00"]
    timeline.job = replace(timeline.job, schedule=replace(timeline.job.schedule, tz="America/New_York"))
    assert timeline.set(0) + timeline.wait(30 * HOUR) == later


@pytest.mark.parametrize("schedule", ["0 9 * * *", "every 7d", "3d"])
def test_two_boots_in_a_row_with_a_clock_that_is_years_behind_change_nothing(schedule):
    steady, booted = Timeline(schedule), Timeline(schedule)
    assert steady.wait(HOUR) == booted.wait(HOUR)
    assert booted.set(-3000 * DAY) + booted.set(-DAY) + booted.set(3001 * DAY) == []
    assert booted.wait(8 * DAY) == steady.wait(8 * DAY) != []


@pytest.mark.parametrize("text", ["20m", "every 20m"])
@pytest.mark.parametrize("is_edited", [False, True])
def test_a_job_that_no_gateway_saw_before_the_clock_was_set_back(tmp_path, text, is_edited):
    settings = load_settings(Home(tmp_path))
    entry = editing.revised(settings, None, {"schedule": "every 1d" if is_edited else text, "prompt": "x"})
    known = None
    if is_edited:
        entry["created_at"] = format_time(time.time() - DAY, UTC)
        known = progress_of(job_from(entry, tmp_path), None, UTC, time.time() - DAY)
        entry = editing.revised(settings, entry, {"schedule": text})
    now = time.time() - 8 * HOUR
    assert progress_of(job_from(entry, tmp_path), known, UTC, now).next_at == now + 20 * MINUTE
