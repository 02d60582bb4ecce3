"""Cron expressions as hermes-agent reads them, put into the stricter form that cronsim takes."""

import functools
import re

from cronsim.cronsim import Field

NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_VALUES = {
    Field.MINUTE: range(60),
    Field.HOUR: range(24),
    Field.DAY: range(1, 32),
    Field.MONTH: range(1, 13),
    Field.DOW: range(7),
}


@functools.lru_cache(maxsize=1024)
def standard_form(expr: str, either_day: bool = False) -> str:
    """Return the expression in five fields. Raises `CronSimError` or ValueError.

    `either_day` is as in `Schedule`.
    """
    fields = NICKNAMES.get(expr.strip().lower(), expr).upper().split()
    # A sixth field is seconds, which hermes-agent ignores, since it looks at its jobs once a minute.
    if len(fields) == 6 or fields[6:] == ["*"]:
        del fields[5:]
    if len(fields) != 5:
        raise ValueError(f"{len(fields)} fields")
    minute, hour, day, month, weekday = (
        ",".join(_unwrapped(term, field) for term in text.split(","))
        for text, field in zip(fields, _VALUES, strict=True)
    )
    day, weekday = day.replace("?", "*"), re.sub(r"L(\d)", r"\1L", weekday.replace("?", "*"))
    if either_day and "*" not in (day, weekday):
        # After a leading star, cronsim asks for both to match.
        day, weekday = day.replace("*", "1-31"), weekday.replace("*", "0-6")
    return " ".join((minute, hour, day, month, weekday))


def _unwrapped(term: str, field: Field) -> str:
    """Turn a range that wraps around, such as 22-2 or FRI-MON, into a list. Other terms stay as they are."""
    if not (match := re.fullmatch(r"(\w+)-(\w+)(?:/([1-9]\d?))?", term)):
        return term
    first, last, values = field.int(match[1]), field.int(match[2]), _VALUES[field]
    if first <= last:
        return term
    around = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, around[:: int(match[3] or 1)]))
