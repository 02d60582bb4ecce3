"""`hermes plugins`: listing, switching, installing and removing plugins."""

from __future__ import annotations

import contextlib
import json
import sys
from typing import TYPE_CHECKING, Any

import click

from hermes_gateway.cli.common.output import coloured, json_option
from hermes_gateway.cli.hooks.group import describe_extensions
from hermes_gateway.cli.hooks.writing import new_plugin
from hermes_gateway.config.convert import Keys
from hermes_gateway.config.files.edit import Changes
from hermes_gateway.config.paths import Home
from hermes_gateway.platforms.registry import load_settings
from hermes_gateway.plugins import installing
from hermes_gateway.plugins.discovery import discover
from hermes_gateway.service.control import client as control_client
from hermes_gateway.system.printable import printable

if TYPE_CHECKING:
    from hermes_gateway.plugins.manifest import FoundPlugin


@click.group()
def plugins() -> None:
    """List, switch and install plugins."""


plugins.add_command(new_plugin)


def _on_disk() -> list[FoundPlugin]:
    return discover(load_settings(Home.current()), everything=True)


def _named(name: str) -> FoundPlugin:
    everything = _on_disk()
    for found in reversed(everything):
        if found.is_called(name):
            return found
    known = ", ".join(found.manifest.key for found in everything) or "none"
    raise click.ClickException(f'There is no plugin called "{name}". There is: {known}.')


def _describe(wanted: list[FoundPlugin]) -> list[dict[str, Any]]:
    """Return what is on disk of each plugin, together with its state once loaded."""
    loaded = {it["id"]: it for it in describe_extensions() if it["kind"] == "plugin"} if wanted else {}
    described = []
    for found in wanted:
        declared, manifest = found.declared, found.manifest
        why = declared.disabled or "the running gateway has not seen it. Run `hermes hooks reload`."
        unloaded = {"state": "disabled", "events": [], "provides": {}, "problems": [why]}
        about = {"name": manifest.key, "version": manifest.version, "source": found.origin}
        known = {"description": declared.description, "path": declared.path}
        described.append(known | loaded.get(declared.id, unloaded) | about)
    return described


def _heading(plugin: dict[str, Any]) -> str:
    name = click.style(printable(plugin["name"]), bold=True)
    return "  ".join(filter(None, (name, printable(plugin["version"]), coloured(plugin["state"]))))


@plugins.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show every plugin as loaded, disabled or broken, and why."""
    described = _describe(_on_disk())
    if as_json:
        click.echo(json.dumps(described, indent=2))
        return
    for plugin in described:
        click.echo(_heading(plugin))
        for line in filter(None, (plugin["description"], *plugin["problems"])):
            click.echo(f"    {printable(line)}")
    if not described:
        click.echo(f"There are no plugins in {Home.current().plugins}, and none is installed.")


@plugins.command()
@click.argument("name")
def info(name: str) -> None:
    """Show what a plugin provides, and what is wrong with it."""
    [plugin] = _describe([_named(name)])
    click.echo(_heading(plugin))
    rows = [
        *((key, plugin.get(key)) for key in ("description", "source", "path")),
        ("events", ", ".join(plugin["events"])),
        *((sort.replace("_", " "), ", ".join(names)) for sort, names in plugin["provides"].items()),
        *(("problem", text) for text in plugin["problems"]),
        ("failures", plugin.get("failures")),
        ("last error", plugin.get("last_error")),
    ]
    for label, value in rows:
        if value:
            click.echo(f"    {label}: {printable(str(value))}")


def _switch(found: FoundPlugin, on: bool | None) -> None:
    """Put the plugin on `plugins.enabled` or `plugins.disabled`. With None, take it off both lists."""
    settings = load_settings(home := Home.current())
    lists, key = settings.plugins, found.manifest.key
    changes: dict[Keys, Any] = {}
    disabled = [name for name in lists.disabled if not found.is_called(name)]
    if on is False:
        disabled.append(key)
    if disabled != list(lists.disabled):
        changes["plugins", "disabled"] = disabled
    if lists.enabled is not None:
        enabled = [name for name in lists.enabled if not found.is_called(name)]
        changes["plugins", "enabled"] = [*enabled, key] if on else enabled
    elif on:
        # Writing the list ends the rule that every plugin in the home is on, so those must stay on by name.
        others = [it.manifest.key for it in _on_disk() if it.is_on_by_default]
        changes["plugins", "enabled"] = list(dict.fromkeys([*others, key]))
    if on and found.overrides.get("enabled") is False:
        changes["plugins", "entries", found.entry_key, "enabled"] = True
    if changes:
        Changes(config=changes).save(home, load_settings)


def _reload_gateway(method: str = "reload") -> list[str]:
    """Have a running gateway catch up, and return the extensions that it could not load."""
    with contextlib.suppress(control_client.NotRunning):
        return list(control_client.call(Home.current(), method)["failed"])
    return []


def _confirm_running(found: FoundPlugin, done: str) -> None:
    """Print `done`, or exit with an error if the plugin does not load."""
    now = _named(found.manifest.key).declared
    if f"{now.kind} {now.name}" in _reload_gateway() or (now.error and not now.disabled):
        sys.exit(f"{done}, but it does not load. `hermes plugins info {found.manifest.key}` says why.")
    click.echo(f"{done}. It is off: {now.disabled}" if now.disabled else f"{done}.")


@plugins.command()
@click.argument("name")
def enable(name: str) -> None:
    """Switch a plugin on."""
    _switch(found := _named(name), True)
    _confirm_running(found, f"Enabled {found.manifest.key}")


@plugins.command()
@click.argument("name")
def disable(name: str) -> None:
    """Switch a plugin off."""
    _switch(found := _named(name), False)
    _reload_gateway()
    click.echo(f"Disabled {found.manifest.key}.")


@plugins.command()
@click.argument("source")
@click.option("--enable/--no-enable", default=False, help="Switch it on at once.")
def install(source: str, enable: bool) -> None:
    """Install from a git URL, GitHub's OWNER/REPO, or a folder. It stays off until you enable it."""
    home = Home.current()
    with installing.fetched(home, source) as found:
        key = found.manifest.key
        if (home.plugins / key).exists() or any(it.is_called(key) for it in _on_disk()):
            raise click.ClickException(f"{key} is already there. Use `hermes plugins update` or `remove`.")
        # It is switched before its files arrive, since a running gateway would load them at once.
        _switch(found, enable)
        installing.put_in_place(found, home.plugins / key)
    _confirm_running(found, f"Installed {key}")


@plugins.command()
@click.argument("name")
def update(name: str) -> None:
    """Pull the newest version of a plugin that was installed from git."""
    installing.pull(found := _named(name))
    _confirm_running(found, f"Updated {found.manifest.key}")


@plugins.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a plugin's folder. Its settings and state are kept."""
    installing.delete(found := _named(name))
    _switch(found, None)
    _reload_gateway()
    click.echo(f"Removed {found.manifest.key}.")


@plugins.command("add-library")
@click.argument("requirements", nargs=-1, required=True)
def add_library(requirements: tuple[str, ...]) -> None:
    """Install Python libraries for hooks, plugins and jobs' scripts. They outlast upgrades of the gateway."""
    installing.add_libraries(home := Home.current(), requirements)
    _reload_gateway("libraries.added")
    click.echo(f"Installed in {home.libraries}.")
