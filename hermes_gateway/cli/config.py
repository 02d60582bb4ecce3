"""`hermes config`: look at the settings and change them."""

import re
import sys
from pathlib import Path
from typing import Any

import click
import msgspec
import yaml

from hermes_gateway.config.convert import near_miss
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files import edit
from hermes_gateway.config.files.env_file import EnvFile
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.internal_limits import InternalLimits
from hermes_gateway.config.loader import DERIVED
from hermes_gateway.config.paths import Home
from hermes_gateway.config.secrets import Secrets, without_secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.platforms.registry import load_settings

_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*")
_ABSENT = object()


@click.group()
def config() -> None:
    """Show and change config.yaml and .env."""


@config.command()
@click.option("--env", is_flag=True, help="The path of .env instead.")
def path(env: bool) -> None:
    """Print the path of config.yaml."""
    home = Home.current()
    click.echo(home.env if env else home.config)


@config.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of YAML.")
def show(as_json: bool) -> None:
    """Print the settings that the files amount to, defaults included and secrets masked."""
    settings = load_settings(Home.current())
    for warning in settings.warnings:
        click.echo(warning, err=True)
    variables = EnvFile(settings.home.env, read_text(settings.home.env, missing_ok=True), {}).values
    shown = _effective_settings(settings) | {".env": {name: settings.environment[name] for name in variables}}
    _print(without_secrets(shown, Secrets(settings)), as_json)


@config.command()
@click.argument("key")
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of YAML.")
def get(key: str, as_json: bool) -> None:
    """Print one setting, such as model.default, or one variable. Secrets are masked."""
    settings = load_settings(Home.current())
    secrets = Secrets(settings)
    for source in (_effective_settings(settings), settings.raw, settings.environment):
        value = without_secrets(source, secrets)
        for name in key.split("."):
            value = value.get(name, _ABSENT) if isinstance(value, dict) else _ABSENT
        if value is not _ABSENT:
            return _print(value, as_json)
    meant = near_miss(key, _dotted_keys(_effective_settings(settings)))
    hint = f'Did you mean "{meant}"?' if meant else "`hermes config show` lists the settings."
    raise click.ClickException(f"{key} is not set. {hint}")


@config.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value", required=False)
def set_(key: str, value: str | None) -> None:
    """Change one setting, keeping comments and everything else.

    A KEY in capitals goes to .env, and any other to config.yaml. VALUE is a number, true or false,
    a [list], a {section} or text. Leave it out to type a secret unseen, or to pipe it in.
    """
    home = Home.current()
    if not all(keys := key.split(".")) or "=" in key:
        raise click.UsageError("Write the key and the value apart: hermes config set model.default NAME")
    if value is None:
        value = click.prompt(key, hide_input=True) if sys.stdin.isatty() else sys.stdin.read().strip()
        if not value:
            raise click.UsageError('There is no value on standard input. To empty a setting, pass "".')
    if _VARIABLE.fullmatch(key):
        edit.set_env(home, key, value, load_settings)
    else:
        edit.set_config(home, keys, _parse_value(value), load_settings)
    click.echo(f"Saved {key} in {home.env if _VARIABLE.fullmatch(key) else home.config}.")
    for warning in load_settings(home).warnings:
        click.echo(warning, err=True)


def _parse_value(text: str) -> Any:
    """Return the YAML value that `text` stands for, or else the text itself.

    A number is parsed only if it reads back exactly as typed, so 1.10 and 007 keep their zeros.
    """
    try:
        value = YamlFile(Path("VALUE"), f"value: {text}").data["value"]
    except ConfigError:
        return text
    if text.startswith(("[", "{")) or (isinstance(value, int | float) and str(value).lower() == text.lower()):
        return value
    return text


def _effective_settings(settings: Settings) -> dict[str, Any]:
    """Return the settings as plain data with the keys of config.yaml, defaults included."""
    names = [name for name in settings.__struct_fields__ if name not in DERIVED]
    # That section is for tests, so only somebody who has changed it is shown it.
    if settings.internal_limits == InternalLimits():
        names.remove("internal_limits")
    shown = msgspec.json.decode(msgspec.json.encode({name: getattr(settings, name) for name in names}))
    for name, platform in shown["platforms"].items():
        del platform["name"], platform["locations"]
        for key in platform:
            if isinstance(ids := getattr(settings.platforms[name], key), frozenset):
                platform[key] = sorted(ids)
    return dict(shown)


def _dotted_keys(section: dict[str, Any], prefix: str = "") -> list[str]:
    """Return the name of every key at any depth, such as `model.default`."""
    inner = (
        _dotted_keys(value, f"{prefix}{key}.") for key, value in section.items() if isinstance(value, dict)
    )
    return [prefix + key for key in section] + [name for names in inner for name in names]


def _print(value: Any, as_json: bool) -> None:
    if isinstance(value, dict | list) and not as_json:
        click.echo(yaml.safe_dump(value, sort_keys=False, allow_unicode=True), nl=False)
    else:
        click.echo(value if isinstance(value, str) and not as_json else msgspec.json.encode(value))
