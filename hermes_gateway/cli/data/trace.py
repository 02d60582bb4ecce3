"""`hermes trace`: showing where the time of one turn went."""

import contextlib
import json
from typing import Any

import click

from hermes_gateway.cli.common import output
from hermes_gateway.cli.common.output import clock, coloured, duration, one_line
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.service.control import client as control_client
from hermes_gateway.store.schema import connect
from hermes_gateway.workbench import history

BAR_WIDTH = 32
_COLOURS = {"hook": "magenta", "model": "blue", "tool": "yellow", "child": "cyan", "delivery": "green"}


@click.command()
@click.argument("turn", default="")
@click.option("--list", "as_list", is_flag=True, help="List the 20 latest turns, or those before TURN.")
@output.json_option
def trace(turn: str, as_list: bool, as_json: bool) -> None:
    """Show one turn as a waterfall of hooks, model calls, tools and delivery.

    TURN is the id in the log and in `hermes hooks tail`. Without it, the latest turn is shown.
    A child of `delegate_task` is a turn too, and its row gives its id.
    """
    home = Home.current()
    with contextlib.suppress(control_client.NotRunning):
        control_client.call(home, "hooks.flush")
    log, show = connect(home.database), LiveSettings(load_settings(home)).shown
    with output.workbench_errors_shown():
        found: Any = history.turn_page(log, turn, show, 20) if as_list else history.trace(log, turn, show)
    if as_json:
        click.echo(json.dumps(found, indent=2))
    else:
        click.echo(_list(found) if as_list else _waterfall(found))


def _list(turns: list[dict[str, Any]]) -> str:
    rows = [
        (
            it["turn"],
            clock(it["started_at"]),
            one_line(it["platform"]),
            duration(it["duration_ms"]),
            coloured(it["outcome"]),
            one_line(it["message"], 50),
        )
        for it in turns
    ]
    return output.table([("TURN", "STARTED", "PLATFORM", "TOOK", "OUTCOME", "MESSAGE"), *rows], right=[3])


def _waterfall(turn: dict[str, Any]) -> str:
    scale, rows = BAR_WIDTH / max(turn["total_ms"], 0.001), []
    for span in turn["spans"]:
        left = min(int(span["start_ms"] * scale), BAR_WIDTH - 1)
        width = min(round(span["ms"] * scale), BAR_WIDTH - left)
        bar = " " * left + click.style("█" * width or "▏", fg=_COLOURS.get(span["kind"]))
        result = "" if span["result"] == "ok" else f"{coloured(span['result'])} "
        times = duration(span["start_ms"]), duration(span["ms"]) if span["kind"] != "event" else ""
        rows.append(
            (*times, span["kind"], one_line(span["name"], 28), bar, result + one_line(span["detail"], 60))
        )
    who = one_line(":".join(filter(None, (turn["platform"], turn["user_id"]))))
    return (
        f"Turn {turn['turn']}  {clock(turn['started_at'])}  {who}  {coloured(turn['outcome'])}  "
        f"{duration(turn['total_ms'])}\n> {one_line(turn['message'], 100)}\n\n"
        + output.table([("AT", "TOOK", "KIND", "NAME", "", ""), *rows], right=[0, 1])
    )
