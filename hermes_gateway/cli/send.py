"""`hermes send`."""

import os
import sys

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.hooks import CAUSE_VARIABLE
from hermes_gateway.service.control import client as control_client


@click.command()
@click.argument("text", required=False)
@click.option(
    "-t",
    "--to",
    "target",
    default="",
    help="PLATFORM[:CHAT[:THREAD]] or PLATFORM:#name. Default: the home channel.",
)
@click.option("-l", "--list", "list_targets", is_flag=True, help="List the known targets.")
def send(text: str | None, target: str, list_targets: bool) -> None:
    """Send TEXT, or standard input, through the running gateway. It returns once the message is stored."""
    home = Home.current()
    if list_targets:
        click.echo("\n".join(control_client.call(home, "targets")))
        return
    if text is None and sys.stdin.isatty():
        raise click.UsageError("Give the text, or pipe it in.")
    text, caused_by = text or sys.stdin.read(), os.environ.get(CAUSE_VARIABLE, "")
    sent = control_client.call(home, "send", target=target, text=text, origin="cli", caused_by=caused_by)
    click.echo(f"Queued for {sent['platform']}:{sent['chat_id']}.")
