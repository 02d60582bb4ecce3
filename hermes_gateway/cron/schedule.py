"""When a job is due. Times are epoch seconds, and the zone gives wall-clock times their meaning."""

import functools
import re
from datetime import UTC, datetime, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError
from msgspec import Struct

from hermes_gateway.cron.expression import NICKNAMES, standard_form

FORMS = "Write 30m, 2h, 1d or 2030-01-31T09:00 for once, `every 30m`, or five cron fields such as 0 9 * * *."
MAX_MINUTES = 10 * 366 * 24 * 60
_DURATION = re.compile(
    r"(?P<lead>every|in)?\s*(?P<count>\d{1,9}(\.\d+)?)?\s*"
    r"(?P<unit>[smhdw]|(sec|second|min|minute|hr|hour|day|week)s?)"
)
_MINUTES = {"s": 1 / 60, "m": 1, "h": 60, "d": 1440, "w": 10080}
_ZONE_PREFIX = re.compile(r"(?:CRON_)?TZ=(\S+) ", re.IGNORECASE)
#: Models and shell scripts write these where they mean JSON's null.
_NO_VALUE = ("", "null", "none", "nil", "undefined", "n/a")


def means_no_value(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip().lower() in _NO_VALUE)


@functools.lru_cache(maxsize=1024)
def _check_expression(expr: str) -> None:
    try:
        next(CronSim(standard_form(expr), datetime.now(UTC)))
    except ValueError:
        raise ValueError(f'"{expr[:60]}" is not a schedule. {FORMS}') from None
    except (CronSimError, StopIteration) as error:
        raise ValueError(f'"{expr[:60]}": {str(error) or "No such day"}. {FORMS}') from None


def _zone_called(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ValueError(
            f'there is no time zone "{name[:60]}". Write one like Europe/Berlin, in that letter case.'
        ) from None


class Schedule(Struct, frozen=True, omit_defaults=True):
    """When a job is due: once at `run_at`, every so many `minutes`, or by the cron expression `expr`."""

    kind: Literal["once", "interval", "cron"]
    run_at: str = ""
    #: The interval, or the delay of a one-time job that was asked for like `30m`.
    minutes: float = 0
    expr: str = ""
    #: The name of the job's own time zone.
    tz: str = ""
    #: The day of the month or the weekday is enough even if one begins with a star, as in hermes-agent.
    either_day: bool = False

    def __post_init__(self) -> None:
        self.zone_or(UTC)
        if self.kind == "once":
            parse_time(self.run_at, UTC)
        elif self.kind == "interval" and not 1 / 60 <= self.minutes <= MAX_MINUTES:
            raise ValueError("an interval is between a second and ten years.")
        elif self.kind == "cron":
            _check_expression(self.expr)

    def __str__(self) -> str:
        """A job starts afresh when this text changes. It omits the zone, so a new zone repeats no run."""
        if self.kind != "interval":
            return self.expr if self.kind == "cron" else f"once at {self.run_at}"
        unit = next((unit for unit in "dhm" if self.minutes % _MINUTES[unit] == 0), "s")
        return f"every {self.minutes / _MINUTES[unit]:g}{unit}"

    @property
    def display(self) -> str:
        return f"{self} ({self.tz})" if self.tz else str(self)

    def zone_or(self, default: tzinfo) -> tzinfo:
        return _zone_called(self.tz) if self.tz else default

    @property
    def names_hours(self) -> bool:
        return self.kind == "cron" and not standard_form(self.expr).split()[1].startswith("*")

    def after(self, time: float, zone: tzinfo) -> float | None:
        """Return the next due time after `time`, or None if there is none. An interval counts from `time`."""
        zone = self.zone_or(zone)
        if self.kind == "interval":
            return time + self.minutes * 60
        if self.kind == "once":
            return at if (at := parse_time(self.run_at, zone)) > time else None
        # In the hour that repeats, the next time on the clock may be one that has passed.
        start = datetime.fromtimestamp(time, zone)
        times = (each.timestamp() for each in CronSim(standard_form(self.expr, self.either_day), start))
        return next((at for at in times if at > time), None)


def parse_schedule(text: str, zone: tzinfo, now: float | None, tz: str = "") -> Schedule:
    """Read a schedule as a person writes it. Raises ValueError.

    Without `now`, as in a file, there is nothing that `30m` could count from.
    `tz` is the job's own zone, unless the text begins with another, as in `TZ=Asia/Tokyo 0 9 * * *`.
    """
    text = " ".join(text.split())
    if prefix := _ZONE_PREFIX.match(text):
        text, tz = text[prefix.end() :], "" if means_no_value(prefix[1]) else prefix[1]
    zone = _zone_called(tz) if tz else zone
    if (match := _DURATION.fullmatch(text.lower())) and (match["count"] or match["lead"] == "every"):
        minutes = float(match["count"] or 1) * _MINUTES[match["unit"][0]]
        interval = Schedule("interval", minutes=minutes, tz=tz)
        if match["lead"] == "every":
            return interval
        if now is None:
            raise ValueError(
                f'"{text}" could mean once or repeatedly. Write `every ...`, or a date and time.'
            )
        return Schedule("once", run_at=format_time(now + minutes * 60, zone), minutes=minutes, tz=tz)
    if re.match(r"\d{4}-\d\d-\d\d", text):
        if parse_time(text, zone) < (now or 0):
            raise ValueError(f"{text} is in the past. It is now {format_time(now, zone)}.")
        return Schedule("once", run_at=text, tz=tz)
    # Programs disagree on whether a sixth field comes first or last, so a person is asked to do without.
    if len(text.split()) > 5 and now is not None:
        raise ValueError(f'"{text[:60]}" is not a schedule. {FORMS}')
    return Schedule("cron", expr=NICKNAMES.get(text.lower(), text), tz=tz)


def parse_time(text: str, zone: tzinfo) -> float:
    """Return an ISO time in epoch seconds. One without an offset is in `zone`. Raises ValueError."""
    try:
        time = datetime.fromisoformat(text.strip().upper())
        if not 1970 <= time.year < 9000:
            raise ValueError
    except ValueError:
        raise ValueError(f'"{text[:60]}" is not a time. Write it like 2030-01-31T09:00.') from None
    return time.replace(tzinfo=time.tzinfo or zone).timestamp()


def is_time(text: str) -> bool:
    try:
        parse_time(text, UTC)
    except ValueError:
        return False
    return True


def format_time(time: float | None, zone: tzinfo) -> str:
    return "" if time is None else datetime.fromtimestamp(time, zone).isoformat(timespec="seconds")
