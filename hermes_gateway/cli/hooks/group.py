"""`hermes hooks`. Each command is imported when it runs, so that those which only read answer at once."""

import json
import sys
from typing import Any

import click

from hermes_gateway.cli.common.lazy_group import LazyGroup
from hermes_gateway.cli.common.output import coloured, indented, json_option, one_line
from hermes_gateway.config.paths import Home
from hermes_gateway.service.control import client as control_client

_COMMANDS = {
    "check": ("hooks.trying:check", "Find what would never fire."),
    "doctor": ("hooks.trying:check", "Another name for `check`."),
    "events": ("hooks.writing:events", "Show when each event fires, its keys, and what to return."),
    "failed": ("hooks.dead_letters:failed", "List the events that durable hooks have set aside."),
    "list": ("hooks.group:list_", "Show every extension as loaded or broken, and why."),
    "new": ("hooks.writing:new_hook", "Make a hook, with its own test."),
    "reload": ("hooks.group:reload", "Have the running gateway look for changes now."),
    "replay": ("hooks.trying:replay", "Feed recorded events to one extension."),
    "retry": ("hooks.dead_letters:retry", "Deliver events that were set aside once more."),
    "stats": ("hooks.watching:stats", "Show each extension's calls, failures and times."),
    "tail": ("hooks.watching:tail", "Show events and handler calls as they happen."),
    "test": ("hooks.trying:test", "Fire one event at the extensions, and show what they do."),
}


@click.group(cls=LazyGroup, table=_COMMANDS)
def hooks() -> None:
    """Write, check, try and watch hooks, plugins, shell hooks and webhooks."""


def describe_extensions() -> list[dict[str, Any]]:
    """Describe the running gateway's extensions. Without a gateway, load them here and describe those."""
    try:
        running: list[dict[str, Any]] = control_client.call(Home.current(), "status")["extensions"]
    except control_client.NotRunning:
        # This loads the whole agent, which asking a running gateway does not need.
        from hermes_gateway.cli.common.standalone import load_extensions

        return load_extensions()
    return running


@click.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show every extension as loaded or broken, and why."""
    extensions = describe_extensions()
    if as_json:
        click.echo(json.dumps(extensions, indent=2))
        return
    for each in extensions:
        name = click.style(one_line(each["name"]), bold=True)
        click.echo(f"{name}  {coloured(each['state'])}  {each['kind']}  {one_line(each['path'])}")
        for line in filter(None, (each["description"], ", ".join(each["events"]), *each["problems"])):
            click.echo(indented(line))
        if durable := each["durable"]:
            click.echo(f"    durable: {durable['lag']} events behind, {durable['dead_letters']} set aside")


@click.command()
def reload() -> None:
    """Have the running gateway look for changes now. Saving a file does that by itself."""
    changes = control_client.call(Home.current(), "reload")
    lines = [one_line(f"{what.capitalize()}: {', '.join(names)}") for what, names in changes.items() if names]
    click.echo("\n".join(lines) or "Nothing changed.")
    if changes["failed"]:
        sys.exit("`hermes hooks list` says why.")
