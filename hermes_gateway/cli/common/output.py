"""What commands share: options, and putting figures and others' text on a terminal."""

import contextlib
import json
import re
import time
from collections.abc import Iterator, Sequence
from typing import Any

import click

from hermes_gateway.service.control.abridged import TELLING
from hermes_gateway.system.printable import printable

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_COLOURS = {
    **dict.fromkeys(("ok", "loaded", "answered"), "green"),
    **dict.fromkeys(("error", "timeout", "broken", "failed", "problem"), "red"),
    **dict.fromkeys(("disabled", "note"), "cyan"),
}


def period(_ctx: click.Context, _param: click.Parameter, text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhd])", text.strip().lower())):
        raise click.BadParameter("write a number and a unit, such as 90s, 30m, 1h or 7d")
    return float(match[1]) * _UNITS[match[2]]


@contextlib.contextmanager
def mistakes_explained() -> Iterator[None]:
    from hermes_gateway.workbench.samples import Mistake

    try:
        yield
    except Mistake as error:
        raise click.ClickException(printable(str(error))) from None


def one_line(text: object, limit: int | None = 1000) -> str:
    shown = printable(" ".join(str(text).split()))
    return shown if limit is None or len(shown) <= limit else f"{shown[: limit - 1]}…"


def as_literal(value: Any) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def indented(text: str, prefix: str = "    ") -> str:
    """Every line, so that none of them can pass for the command's own."""
    return "\n".join(prefix + line for line in printable(text).split("\n"))


def coloured(state: str) -> str:
    return click.style(state, fg=_COLOURS.get(state, "yellow"))


def duration(ms: float | None) -> str:
    if ms is None:
        return "-"
    return f"{ms / 1000:.1f} s" if ms >= 1000 else f"{ms:.{0 if ms >= 100 else 1 if ms >= 1 else 2}f} ms"


def clock(at: float, *, seconds: bool = True) -> str:
    return time.strftime("%Y-%m-%d %H:%M" + ":%S" * seconds, time.localtime(at))


def age(at: float) -> str:
    """In the largest unit of which two have passed."""
    seconds = max(0, time.time() - at)
    units = ((86400, "d"), (3600, "h"), (60, "min"))
    size, unit = next((each for each in units if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds // size:.0f} {unit}"


def table(rows: Sequence[Sequence[str]], right: Sequence[int] = ()) -> str:
    """The first row is the heading. `right` numbers the columns that hold figures."""
    widths = [max(len(click.unstyle(cell)) for cell in column) for column in zip(*rows, strict=True)]

    def padded(at: int, cell: str) -> str:
        gap = " " * (widths[at] - len(click.unstyle(cell)))
        return gap + cell if at in right else cell + gap

    heading, *lines = ("  ".join(padded(*each) for each in enumerate(row)).rstrip() for row in rows)
    return "\n".join([click.style(heading, bold=True), *lines])


def gist(payload: dict[str, Any]) -> str:
    return " ".join(f"{key}={one_line(as_literal(payload[key]), 80)}" for key in TELLING if payload.get(key))
