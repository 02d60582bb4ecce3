"""`hermes sessions`: reading, searching, exporting and deleting stored conversations."""

import itertools
import json
from typing import Any

import click
import msgspec

from hermes_gateway.cli.common.output import clock, json_option, one_line
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.store import archive
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.search import transcript_scan, transcript_search
from hermes_gateway.store.sessions import SessionRow
from hermes_gateway.system.printable import printable


@click.group()
def sessions() -> None:
    """Stored conversations. An ID may be cut short while it stays unique."""


@sessions.command("list")
@click.option("--platform", default="", help="Only this platform's, or `cli`, `cron` or `boot`.")
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1))
@json_option
def list_(platform: str, limit: int, as_json: bool) -> None:
    """List the most recent."""
    rows = archive.recent(connect(Home.current().database), platform.lower(), limit)
    if as_json:
        click.echo(json.dumps([_described(row) for row in rows], indent=2, ensure_ascii=False).encode())
        return
    for row in rows:
        state = "ended" if row.ended_at else "open "
        line = f"{row.id}  {_when(row.active_at)}  {state}  {row.next_seq:>4} messages  {row.source.address}"
        click.echo(printable(f"{line}  {row.title}".rstrip()))
    if not rows:
        click.echo("There are no conversations yet.")


@sessions.command()
@click.argument("id")
def show(id: str) -> None:
    """Print one conversation."""
    for at, message in archive.timed_transcript(connect(Home.current().database), _find(id).id):
        click.secho(f"{_when(at)}  {message.role}", bold=True)
        calls = [f"{call.function.name} {call.function.arguments}" for call in message.tool_calls]
        click.echo(printable("\n".join(filter(None, (message.content, *calls)))) + "\n")


@sessions.command()
@click.argument("words", nargs=-1, required=True)
@click.option("-n", "--limit", default=20, show_default=True, type=click.IntRange(1))
def search(words: tuple[str, ...], limit: int) -> None:
    """Find the newest messages that hold all of WORDS, whatever their case and accents."""
    hits = transcript_scan.containing_all(connect(Home.current().database), " ".join(words))
    found = list(itertools.islice(hits, limit))
    for hit in found:
        click.echo(f"{hit.session_id}  {_when(hit.at)}  {hit.role}: {one_line(hit.excerpt)}")
    if not found:
        raise click.ClickException("No message holds these words.")


@sessions.command()
@click.argument("ids", nargs=-1)
def export(ids: tuple[str, ...]) -> None:
    """Print the conversations IDS, or all, as one line of JSON each."""
    connection = connect(Home.current().database)
    for row in [_find(each) for each in ids] or archive.recent(connection, "", -1):
        messages = msgspec.Raw(archive.transcript_as_json(connection, row.id))
        click.echo(msgspec.json.encode(_described(row) | {"messages": messages}))


@sessions.command()
@click.argument("id")
@click.option("-y", "--yes", is_flag=True, help="Do not ask.")
def delete(id: str, yes: bool) -> None:
    """Delete a conversation with its events. If a turn is running in it, that ends first."""
    home, row = Home.current(), _find(id)
    if not yes:
        click.confirm(f"Delete {row.id}, with {row.next_seq} messages?", abort=True)
    connection = connect(home.database)
    try:
        control_client.call(home, "sessions.delete", timeout=None, session_id=row.id, key=row.key.text)
    except control_client.NotRunning:
        transact(connection, archive.deletion(connection, row.id))
    transcript_search.forget_deleted(connection, home.root)
    if not connection.empty_wal(timeout=2):
        click.echo(f"The database is busy, so {home.database}-wal may hold the text until a stop.", err=True)
    click.echo(f"Deleted {row.id}.")


def _find(prefix: str) -> SessionRow:
    """Return the session with this id, or the only one whose id begins with it."""
    rows = archive.starting_with(connect(Home.current().database), prefix) if prefix else []
    if rows and (len(rows) == 1 or rows[0].id == prefix):
        return rows[0]
    if rows:
        raise click.ClickException(f"Several ids begin with {prefix}: {', '.join(row.id for row in rows)}.")
    raise click.ClickException(f"There is no session {prefix}. `hermes sessions list` shows them.")


def _described(row: SessionRow) -> dict[str, Any]:
    described: dict[str, Any] = msgspec.to_builtins(row)
    described["message_count"] = described.pop("next_seq")
    return described


def _when(at: float) -> str:
    return clock(at, seconds=False)
