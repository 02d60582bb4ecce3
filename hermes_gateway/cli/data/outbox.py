"""`hermes outbox`: listing, retrying and dropping parked messages."""

import json
from typing import Any

import click

from hermes_gateway.cli.common.output import clock
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client
from hermes_gateway.store import inbox as incoming
from hermes_gateway.store import outbox as outgoing
from hermes_gateway.store import restoring
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.system.printable import printable


@click.group()
def outbox() -> None:
    """Parked messages: those that could not be sent, and those that could not be answered."""


def _parked() -> list[dict[str, Any]]:
    """Describe every parked message, the outgoing ones first."""
    connection = connect(Home.current().database)
    out = [
        {
            "id": item.id,
            "direction": "out",
            "chat": str(item.body.to),
            "reason": item.parked,
            "text": item.body.text,
        }
        for item in outgoing.items(connection, parked=True)
    ]
    restored = restoring.parked_by_restore(connection)
    return out + [
        {
            "id": item.id,
            "direction": "in",
            "chat": str(item.body.message.source.address),
            "reason": restoring.PARKED_REASON
            if item.id in restored
            else f"the gateway stopped {item.interruptions} times while handling it",
            "text": item.body.message.text,
        }
        for item in incoming.items(connection, parked=True)
        if item.body
    ]


def _chosen(ids: tuple[int, ...], everything: bool) -> list[dict[str, Any]]:
    """Return the parked messages that the command line names."""
    parked = {each["id"]: each for each in _parked()}
    if not ids and not everything:
        raise click.UsageError("Name the ids, or give --all.")
    if unknown := [str(each) for each in ids if each not in parked]:
        raise click.ClickException(f"Not parked: {', '.join(unknown)}. `hermes outbox list` shows what is.")
    return [parked[each] for each in ids or parked]


@outbox.command("list")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, with each whole text.")
def list_(as_json: bool) -> None:
    """Show them, and why each is parked."""
    parked = _parked()
    if as_json:
        click.echo(json.dumps(parked, indent=2, ensure_ascii=False).encode())
        return
    for each in parked:
        when, way = clock(each["id"] / 1e6, seconds=False), "to" if each["direction"] == "out" else "from"
        click.echo(printable(f"{each['id']}  {when}  {way} {each['chat']}"))
        click.echo(printable(f"    {each['reason']}\n    {' '.join(each['text'].split())[:100]}"))
    if not parked:
        click.echo("Nothing is parked.")


@outbox.command()
@click.argument("ids", nargs=-1, type=int)
@click.option("--all", "everything", is_flag=True, help="Every parked message.")
def retry(ids: tuple[int, ...], everything: bool) -> None:
    """Have the running gateway try IDS again. An incoming message starts its turn afresh."""
    if chosen := _chosen(ids, everything):
        control_client.call(Home.current(), "outbox.retry", ids=[each["id"] for each in chosen])
    click.echo(f"Trying {len(chosen)} again.")


@outbox.command()
@click.argument("ids", nargs=-1, type=int)
@click.option("--all", "everything", is_flag=True, help="Every parked message.")
def drop(ids: tuple[int, ...], everything: bool) -> None:
    """Delete IDS for good."""
    chosen, removal = _chosen(ids, everything), {"out": outgoing.remove, "in": incoming.finish}
    transact(connect(Home.current().database), [removal[each["direction"]](each["id"]) for each in chosen])
    click.echo(f"Dropped {len(chosen)}.")
