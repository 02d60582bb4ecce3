"""Options and formatting that commands share.

Text that other people or extensions wrote goes through `printable`, so that it cannot control the terminal.
"""

import contextlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from hermes_gateway.service.control.abridged import SUMMARY_KEYS
from hermes_gateway.system.printable import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_COLOURS = {
    **dict.fromkeys(("ok", "loaded", "answered"), "green"),
    **dict.fromkeys(("error", "timeout", "broken", "failed", "problem"), "red"),
    **dict.fromkeys(("disabled", "note"), "cyan"),
}


def parse_period(_ctx: click.Context, _param: click.Parameter, text: str) -> float:
    """Return the seconds in a period such as `30m`. This is a callback for click options."""
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower())):
        raise click.BadParameter("write a number and a unit, such as 90s, 30m, 1h or 7d")
    return float(match[1]) * _UNITS[match[2]]


@contextlib.contextmanager
def workbench_errors_shown() -> Iterator[None]:
    """Show an error from the workbench as the command's error message, without a traceback."""
    # The workbench loads msgspec and the event catalog, which `hermes gateway status` does without.
    from hermes_gateway.workbench.samples import WorkbenchError

    try:
        yield
    except WorkbenchError as error:
        raise click.ClickException(printable(str(error))) from None


def one_line(text: object, limit: int | None = 1000) -> str:
    """Return `text` as one printable line of at most `limit` characters."""
    shown = printable(" ".join(str(text).split()))
    return shown if limit is None or len(shown) <= limit else f"{shown[: limit - 1]}…"


def as_literal(value: Any) -> str:
    """Return `value` as printable JSON."""
    return printable(json.dumps(value, ensure_ascii=False))


def indented(text: str, prefix: str = "    ") -> str:
    """Indent every line of `text`, so that none can be mistaken for the command's own output."""
    return "\n".join(prefix + line for line in printable(text).split("\n"))


def coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state, "yellow"))


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    if ms >= 1000:
        return f"{ms / 1000:.1f} s"
    if ms >= 100:
        return f"{ms:.0f} ms"
    return f"{ms:.1f} ms" if ms >= 1 else f"{ms:.2f} ms"


def clock(at: float, *, seconds: bool = True) -> str:
    """Return a Unix time as the local date and time."""
    return time.strftime("%Y-%m-%d %H:%M:%S" if seconds else "%Y-%m-%d %H:%M", time.localtime(at))


def age(at: float) -> str:
    """Return the time that has passed since `at`, in the largest unit of which there are at least two."""
    seconds = max(0, time.time() - at)
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """Lay out rows in columns. The first row is the heading, and the columns in `right` are right-aligned."""
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)]

    def padded(column_index: int, cell: str) -> str:
        gap = " " * (widths[column_index] - len(click.unstyle(cell)))
        return gap + cell if column_index in right else cell + gap

    heading, *lines = ("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)
    return "\n".join([click.style(heading, bold=True), *lines])


def payload_summary(payload: dict[str, Any]) -> str:
    """Return the most informative keys of an event's payload as one line of `key=value`."""
    return " ".join(
        f"{key}={one_line(as_literal(payload[key]), 80)}" for key in SUMMARY_KEYS if payload.get(key)
    )
