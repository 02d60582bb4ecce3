"""`hermes hooks new`, `hermes hooks events` and `hermes plugins new`."""

import json
from typing import Any

import click
import msgspec

from hermes_gateway.cli.common.output import as_literal, json_option, one_line, table, workbench_errors_shown
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.hooks import catalog, reference
from hermes_gateway.workbench import samples, scaffold


@click.command("new")
@click.argument("name")
@click.option("--event", default="agent:end", show_default=True, help="What it handles.")
def new_hook(name: str, event: str) -> None:
    """Make a working, typed hook with its own test. A running gateway loads it at once."""
    with workbench_errors_shown():
        files = scaffold.new_hook(Home.current().hooks, name, event)
    click.echo("\n".join(f"Made {path}" for path in files))
    click.echo(f"Try it: hermes hooks test {event} --hook {name}")


@click.command("new")
@click.argument("name")
def new_plugin(name: str) -> None:
    """Make a working, typed plugin with its own test. A running gateway loads it at once."""
    with workbench_errors_shown():
        files = scaffold.new_plugin(Home.current().plugins, name)
    click.echo("\n".join(f"Made {path}" for path in files))
    click.echo(f"Try it: hermes hooks test pre_tool_call --hook {name} --set 'args.command=git push --force'")


@click.command()
@click.argument("name", default="")
@json_option
def events(name: str, as_json: bool) -> None:
    """Show when each event fires. With a NAME or a glob: its keys, and what a return value does."""
    names = [each for each in catalog.EVENTS if not name or catalog.matches(name, each)]
    with workbench_errors_shown():
        described = list(map(_describe, names or [samples.event_called(name).name]))
    if as_json:
        click.echo(json.dumps(described, indent=2))
    elif name:
        click.echo("\n\n".join(map(_in_full, described)))
    else:
        rows = [(it["name"], it["kind"], it["description"].split("\n")[0]) for it in described]
        click.echo(table([("EVENT", "KIND", "FIRES"), *rows]))
        click.echo("\n`hermes hooks events NAME` gives the keys, and what a return value does.")


def _describe(name: str) -> dict[str, Any]:
    event = catalog.EVENTS[name]
    return {
        "name": name,
        "aliases": event.aliases,
        "kind": event.kind,
        "description": reference.description_of(event),
        "returns": reference.KINDS[event.kind][1],
        "keys": reference.keys_of(event),
        "sample": msgspec.to_builtins(samples.sample(name, Source("telegram", "1001", "1001"))),
    }


def _in_full(event: dict[str, Any]) -> str:
    title = click.style(" or ".join([event["name"], *event["aliases"]]), bold=True)
    rows = [
        (key, kind, one_line(as_literal(event["sample"][key]), 70)) for key, kind in event["keys"].items()
    ]
    return (
        f"{title} ({event['kind']}: a return value {event['returns']})\n{event['description']}\n\n"
        + table([("KEY", "TYPE", "FOR EXAMPLE"), *rows])
    )
