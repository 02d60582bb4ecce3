"""`hermes hooks failed` and `hermes hooks retry`. They work with or without a running gateway."""

import json

import click
import msgspec

from hermes_gateway.cli.common.output import clock, json_option
from hermes_gateway.config.paths import Home
from hermes_gateway.store import cursors
from hermes_gateway.store.cursors import DeadLetter
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.system.printable import printable

_hook = click.argument("hook", required=False)
_event_ids = click.option(
    "--event", "event_ids", type=int, multiple=True, help="Only the event with this id."
)


def _chosen(hook: str | None, event_ids: tuple[int, ...]) -> list[DeadLetter]:
    """Return the set-aside events that the command line names, which by default are all."""
    letters = cursors.dead_letters(connect(Home.current().database))
    if hook and letters and all(each.hook != hook for each in letters):
        known = ", ".join(dict.fromkeys(each.hook for each in letters))
        raise click.ClickException(f"No events of {hook} are set aside. These hooks have some: {known}.")
    return [
        each
        for each in letters
        if hook in (None, each.hook) and (not event_ids or each.event_id in event_ids)
    ]


@click.command()
@_hook
@_event_ids
@json_option
@click.option("--discard", is_flag=True, help="Give these events up for good.")
def failed(hook: str | None, event_ids: tuple[int, ...], as_json: bool, discard: bool) -> None:
    """Show the events that durable hooks and webhooks set aside."""
    letters = _chosen(hook, event_ids)
    if discard:
        transact(connect(Home.current().database), [cursors.remove_dead_letters(letters)])
        click.echo(f"Discarded: {len(letters)}.")
    elif as_json:
        click.echo(json.dumps(msgspec.to_builtins(letters), indent=2))
    elif not letters:
        click.echo("No events are set aside.")
    else:
        for each in letters:
            when = clock(each.failed_at)
            waiting = "  (to be retried)" if each.retry else ""
            click.echo(
                printable(f"{each.hook}  {each.event_id}  {each.event}  {when}{waiting}  {each.error}")
            )


@click.command()
@_hook
@_event_ids
def retry(hook: str | None, event_ids: tuple[int, ...]) -> None:
    """Try the events that were set aside once more, oldest first."""
    letters = _chosen(hook, event_ids)
    transact(connect(Home.current().database), [cursors.set_retry(letters, True)])
    click.echo(
        f"To be retried: {len(letters)}. Those that fail again stay in `hermes hooks failed`."
        if letters
        else "No events are set aside."
    )
