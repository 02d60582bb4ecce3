"""`hermes hooks tail` and `hermes hooks stats`."""

import contextlib
import json
import time
from fnmatch import fnmatchcase
from typing import Any

import click

from hermes_gateway.cli.common import output
from hermes_gateway.cli.common.output import coloured, duration, one_line
from hermes_gateway.cli.hooks.group import describe_extensions
from hermes_gateway.config.paths import Home
from hermes_gateway.hooks import catalog
from hermes_gateway.service.control import client as control_client


@click.command()
@click.argument("pattern", default="*")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def tail(pattern: str, as_json: bool) -> None:
    """Show events and handler calls as they happen. PATTERN is a glob for events or extensions."""
    home = Home.current()
    names = [each["name"] for each in control_client.call(home, "status")["extensions"]]
    is_extension = any(name == pattern or fnmatchcase(name, pattern) for name in names)
    if not is_extension and (why := catalog.why_never_fires(pattern)):
        raise click.ClickException(one_line(f"No extension has that name, and {why}"))
    with contextlib.suppress(KeyboardInterrupt):
        for batch in control_client.stream(home, "hooks.tail", pattern=pattern):
            if not batch:
                click.echo(f"Watching {one_line(pattern)}. Ctrl-C ends it.", err=True)
            for item in batch:
                click.echo(json.dumps(item) if as_json else _line(item))


def _line(item: dict[str, Any]) -> str:
    """Format one item of the stream: an event, a handler's call, or a count of missed items."""
    at = time.strftime("%H:%M:%S", time.localtime(item["at"])) + f".{int(item['at'] % 1 * 1000):03}"
    if item["type"] == "missed":
        return f"{at}  {item['count']} lines were left out, because this viewer fell behind"
    start = f"{click.style(at, dim=True)}  {item['turn'] or '-':13}"
    if item["type"] == "event":
        name = click.style(one_line(item["event"]), bold=True)
        return f"{start}  {name}  {output.payload_summary(item['payload'])}"
    parts = (one_line(item["hook"]), f"({one_line(item['event'])})", duration(item["ms"]))
    return f"{start}    -> {'  '.join(parts)}  {coloured(item['result'])}  {one_line(item['error'])}".rstrip()


@click.command()
@click.option("--since", default="24h", show_default=True, callback=output.parse_period, help="At most 7d.")
@output.json_option
def stats(since: float, as_json: bool) -> None:
    """Show each extension's calls, errors, timeouts and times, and when it last fired."""
    # These load sqlite3, which `hermes hooks tail` does without.
    from hermes_gateway.store.schema import connect
    from hermes_gateway.workbench.stats import stats as extension_stats

    home, failures = Home.current(), {}
    with contextlib.suppress(control_client.NotRunning):
        failures = control_client.call(home, "hooks.flush")
    found = extension_stats(connect(home.database), describe_extensions(), failures, since)
    if as_json:
        click.echo(json.dumps(found, indent=2))
        return
    rows = [
        (
            one_line(each["name"], 40),
            each["kind"],
            coloured(each["state"]),
            *(str(each[key]) for key in ("calls", "errors", "timeouts")),
            duration(each["p50_ms"]),
            duration(each["p99_ms"]),
            _ago(each["last_fired"]),
        )
        for each in found
    ]
    heading = ("NAME", "KIND", "STATE", "CALLS", "ERRORS", "TIMEOUTS", "P50", "P99", "LAST FIRED")
    click.echo(output.table([heading, *rows], right=range(3, 8)))


def _ago(at: float | None) -> str:
    return click.style("never", fg="yellow") if at is None else f"{output.age(at)} ago"
