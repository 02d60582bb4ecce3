"""`hermes usage`: reporting the tokens used."""

import sys
from datetime import date, timedelta

import click
import msgspec

from hermes_gateway.agent.budget import today
from hermes_gateway.cli.common.output import json_option
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.store import sessions
from hermes_gateway.store import usage as stored
from hermes_gateway.store.schema import connect
from hermes_gateway.store.turns import up_to
from hermes_gateway.system.printable import printable


@click.command()
@click.option("--days", type=click.IntRange(1, 36500), default=7, show_default=True, help="Days to show.")
@click.option(
    "--turns", type=click.IntRange(1, 1_000_000), metavar="N", help="Show the last N turns instead."
)
@json_option
def usage(days: int, turns: int | None, as_json: bool) -> None:
    """Show the tokens used, by day and person."""
    home = Home.current()
    connection = connect(home.database)
    rows: list[sessions.TurnRow] | list[stored.DailyUsage]
    if turns:
        rows = up_to(connection, sys.maxsize, turns)[::-1]
        labels = [(f"{turn.id:x}", f"{turn.platform}:{turn.user_id}".rstrip(":")) for turn in rows]
    else:
        first = date.fromisoformat(today(load_settings(home))) - timedelta(days - 1)
        rows = stored.since(connection, first.isoformat())
        labels = [(spent.day, spent.account) for spent in rows]
    if as_json:
        click.echo(msgspec.json.encode(rows))
        return
    counts = [(row.model_calls, row.prompt_tokens, row.output_tokens) for row in rows]
    if not counts:
        click.echo("No tokens were used in that time.")
        return
    width = max(4, *(len(who) for _, who in labels))
    click.echo(
        f"{'TURN' if turns else 'DAY':13}  {'USER':{width}} {'CALLS':>7} {'TOKENS IN':>13} {'OUT':>11}"
    )
    totals = tuple(map(sum, zip(*counts, strict=True)))
    for (when, who), (calls, read, written) in zip([*labels, ("total", "")], [*counts, totals], strict=True):
        click.echo(f"{when:13}  {printable(who):{width}} {calls:7,} {read:13,} {written:11,}")
