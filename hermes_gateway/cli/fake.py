"""`hermes fake`: talking to a running gateway without a chat platform."""

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client


@click.group()
def fake() -> None:
    """Talk to a running gateway through the fake platform."""


@fake.command(context_settings={"ignore_unknown_options": True})
@click.argument("text")
@click.option("--user", default="owner", show_default=True, help="Who writes.")
@click.option("--chat", default="", help="A group to write in, in place of the user's direct chat.")
def say(text: str, user: str, chat: str) -> None:
    """Send TEXT and print the reply."""
    for reply in control_client.stream(Home.current(), "fake.say", text=text, user=user, chat=chat):
        click.echo(reply)
