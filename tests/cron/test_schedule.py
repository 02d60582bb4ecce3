import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from hermes_gateway.cron.job import Job
from hermes_gateway.cron.progress import progress_of
from hermes_gateway.cron.schedule import Schedule, format_time, parse_schedule, parse_time

SHANGHAI = ZoneInfo("Asia/Shanghai")
NOW = parse_time("2030-01-10T12:00", SHANGHAI)
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Africa/Cairo"]


@pytest.mark.parametrize(
    ("text", "shown", "first"),
    [
        ("30m", "once at 2030-01-10T12:30:00+08:00", "2030-01-10T12:30"),
        ("in 2 Hours", "once at 2030-01-10T14:00:00+08:00", "2030-01-10T14:00"),
        ("2030-01-11 09:00", "once at 2030-01-11 09:00", "2030-01-11T09:00"),
        ("2030-01-11T09:00Z", "once at 2030-01-11T09:00Z", "2030-01-11T17:00"),
        ("Every 90 min", "every 90m", "2030-01-10T13:30"),
        ("every day", "every 1d", "2030-01-11T12:00"),
        (" 30  14 * * * ", "30 14 * * *", "2030-01-10T14:30"),
        ("0 9 * * mon", "0 9 * * mon", "2030-01-14T09:00"),
        ("@daily", "0 0 * * *", "2030-01-11T00:00"),
    ],
)
def test_schedules_as_people_type_them(text, shown, first):
    schedule = parse_schedule(text, SHANGHAI, NOW)
    assert (str(schedule), schedule.after(NOW, SHANGHAI)) == (shown, parse_time(first, SHANGHAI))


@pytest.mark.parametrize(
    "text", ["", "soon", "every 0m", "every 99999d", "0 9 * * * *", "61 * * * *", "0 0 30 2 *", "2029-01-01"]
)
def test_a_schedule_that_cannot_work_is_refused(text):
    with pytest.raises(ValueError, match=r"Write|interval is|in the past"):
        parse_schedule(text, SHANGHAI, NOW)


def clock_changes(zone, year):
    hours = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in range(365 * 24)]
    offsets = [hour.astimezone(zone).utcoffset() for hour in hours]
    return [hours[at].timestamp() for at in range(1, len(hours)) if offsets[at] != offsets[at - 1]]


def times_between(schedule, zone, start, end):
    found = []
    while (start := schedule.after(start, zone)) <= end:
        found.append(start)
    return found


@pytest.mark.parametrize("name", ZONES)
def test_across_a_change_of_the_clocks_no_time_is_lost_or_repeated(name):
    zone, chance = ZoneInfo(name), random.Random(name)
    changes = clock_changes(zone, chance.randrange(2027, 2036))
    assert len(changes) == 2
    for change in changes:
        start, end = change - 2 * 86400 - 1, change + 2 * 86400
        minutes = range(int(start) + 1, int(end) + 1, 60)
        clock = [(at, datetime.fromtimestamp(at, zone).replace(tzinfo=None)) for at in minutes]
        for _ in range(15):
            hour, minute = chance.choice([23, 0, 1, 2, 3, chance.randrange(24)]), chance.randrange(60)
            daily = Schedule("cron", expr=f"{minute} {hour} * * *")
            # On each day, the first moment at which the clock has reached that time.
            wanted = sorted({shown.replace(hour=hour, minute=minute) for _, shown in clock})
            expected = [
                next(at for at, shown in clock if shown >= time)
                for time in wanted
                if clock[0][1] <= time <= clock[-1][1]
            ]
            assert times_between(daily, zone, start, end) == expected
            # A gateway that starts at any moment, the repeated hour included, agrees with one that ran on.
            restart = change + chance.uniform(-7200, 7200)
            assert daily.after(restart, zone) == next(at for at in expected if at > restart)
        step = chance.choice([5, 10, 15, 30])
        frequent = times_between(Schedule("cron", expr=f"*/{step} * * * *"), zone, start, end)
        assert frequent == list(minutes)[::step]


@pytest.mark.parametrize(
    ("zone", "next_run"),
    [("Europe/Berlin", "2030-01-11T14:30:00+01:00"), ("Asia/Tokyo", "2030-01-11T14:30:00+09:00")],
)
def test_a_change_of_zone_does_not_repeat_the_days_run(zone, next_run):
    job, zone = Job(id="a", prompt="x", schedule=Schedule("cron", expr="30 14 * * *")), ZoneInfo(zone)
    before = progress_of(job, None, SHANGHAI, NOW)
    due = before.next_at
    assert format_time(due, UTC) == "2030-01-10T06:30:00+00:00"
    assert progress_of(job, before, SHANGHAI, due - 1) == before
    ran = replace(before, last_due=format_time(due, SHANGHAI), next_at=due + 86400)
    assert format_time(progress_of(job, ran, zone, due + 60).next_at, zone) == next_run


def test_a_time_that_was_missed_in_the_old_zone_is_run_once_in_the_new():
    job, berlin = Job(id="a", prompt="x", schedule=Schedule("cron", expr="30 14 * * *")), ZoneInfo(ZONES[0])
    before = progress_of(job, None, SHANGHAI, NOW)
    after = progress_of(job, before, berlin, before.next_at + 60)
    assert format_time(after.next_at, berlin) == "2030-01-10T14:30:00+01:00"
