"""Reads config.yaml and .env into `Settings`. A new field of `Settings` needs no code here."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hermes_gateway.config.convert import Keys, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.env_file import REFERENCE, EnvFile, expand
from hermes_gateway.config.files.repeated_keys import loses_no_rule
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.mcp import load_mcp_servers
from hermes_gateway.config.paths import Home
from hermes_gateway.config.platform_loader import load_platforms
from hermes_gateway.config.platforms import KnownPlatform
from hermes_gateway.config.roles import members
from hermes_gateway.config.settings import Agent, Settings
from hermes_gateway.config.spellings import gateway_json
from hermes_gateway.config.spellings.models import MODEL_KEYS_AT_TOP, custom_providers, respell_models
from hermes_gateway.config.spellings.settings import respell, variables_in
from hermes_gateway.config.text_file import read_text

#: The fields of `Settings` that are not keys of config.yaml.
DERIVED = ("home", "workspace", "environment", "raw", "warnings", "platform_traits")
#: Top-level keys that have code of their own to read them. The name of each chat service is one too.
SPECIAL_KEYS = ("platforms", "custom_providers", "unauthorized_dm_behavior")
#: These are not passed on to children as they stand. systemd sets the first four for the gateway's own
#: process, and the last is written afresh for each child (see extensions/child_causes.py).
_NOT_INHERITED = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID", "JOURNAL_STREAM", "HERMES_CAUSED_BY")

#: For each variable that `apply_environment` has set, what the process had before.
_shadowed: dict[str, str | None] = {}


def read_settings(
    home: Home, known: Sequence[KnownPlatform], *, config_text: str | None = None, env_text: str | None = None
) -> Settings:
    """Read the settings, and change nothing. A text that is given stands in for its file.

    `known` describes the built-in platforms. `platforms.registry.load_settings` passes them in.
    """
    chat_services = {each.name: each for each in known if each.is_chat_service}
    if env_text is None:
        env_text = read_text(home.env, missing_ok=True)
    if config_text is None:
        config_text = read_text(home.config, missing_ok=True)
    env = EnvFile(home.env, env_text, inherited_environment())
    config = YamlFile(home.config, config_text, may_repeat=loses_no_rule)
    raw = _expanded(config.data, (), config, {"HERMES_HOME": str(home.root)} | env.environment)
    config.data = dict(raw)
    for name, value in variables_in(config).items():
        env.environment.setdefault(name, value)
    _normalize_top_level_keys(config, (*SPECIAL_KEYS, *chat_services))
    respell(config)
    respell_models(config)

    fields = config.converter.fields(Settings, config.data, (), skip=(*DERIVED, "platforms", "mcp_servers"))
    fields["mcp_servers"] = load_mcp_servers(config)
    fields["providers"] = custom_providers(config) | fields.get("providers", {})
    _check_timezone(fields.get("timezone", ""), config)
    try:
        members(fields.get("roles", {}))
    except ValueError as error:
        raise ConfigError(f"{config.location_of('roles')}: {error}") from None
    _withhold_unisolated_tools(fields, config, env)
    if os.path.exists(older := home.root / gateway_json.NAME):
        config.warnings.append(
            f"{older} is not read, except for restrictions. Move its settings to config.yaml, and delete it."
        )
    platforms = load_platforms(config, env, chat_services)
    return Settings(
        home=home,
        workspace=_workspace(home, fields["terminal"].cwd if "terminal" in fields else ""),
        environment=env.environment,
        raw=raw,
        warnings=tuple(dict.fromkeys(env.warnings + config.warnings)),
        platforms=platforms,
        platform_traits={each.name: each.traits for each in known},
        **fields,
    )


def inherited_environment() -> dict[str, str]:
    """Return the process's environment as it would be without `apply_environment`."""
    variables = {**os.environ, **_shadowed}.items()
    return {name: value for name, value in variables if value is not None and name not in _NOT_INHERITED}


def apply_environment(settings: Settings) -> None:
    """Put .env into `os.environ`, where extensions look for it, and undo variables that have left it."""
    inherited = inherited_environment()
    overrides = {name: value for name, value in settings.environment.items() if inherited.get(name) != value}
    for name in _shadowed.keys() - overrides.keys():
        if (before := _shadowed.pop(name)) is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = before
    _shadowed.update({name: inherited.get(name) for name in overrides})
    os.environ.update(overrides)


def _expanded(value: Any, keys: Keys, config: YamlFile, environment: dict[str, str]) -> Any:
    """Return a copy of `value` with `${VAR}` expanded in every string."""
    if isinstance(value, dict):
        return {key: _expanded(entry, (*keys, key), config, environment) for key, entry in value.items()}
    if isinstance(value, list):
        return [_expanded(entry, (*keys, at), config, environment) for at, entry in enumerate(value)]
    if not isinstance(value, str) or "${" not in value:
        return value
    text = expand(value, environment, config.location_of(*keys))
    if text == value and REFERENCE.fullmatch(text):
        config.warnings.append(f"{config.location_of(*keys)}: {text} is not set. Add it to .env.")
    return text


def _normalize_top_level_keys(config: YamlFile, special_keys: Sequence[str]) -> None:
    """Rename top-level keys that differ from ours only in case or hyphens, and warn of unknown ones."""
    keys_of_settings = [name for name in Settings.__struct_fields__ if name not in DERIVED]
    section = ""
    for key in list(config.data):
        name = plain_key(key)
        if key in (*MODEL_KEYS_AT_TOP, "max_turns"):
            continue
        if name not in (*special_keys, *keys_of_settings):
            config.converter.warn_if_misspelt((key,), special_keys)
            _warn_of_lost_indent(config, key, section)
            continue
        section = name
        if name not in config.data:
            config.rename(key, name)
        elif name != key:
            raise ConfigError(f"{config.location_of(key)}: {key} is also written as {name}. Join the two.")


def _warn_of_lost_indent(config: YamlFile, key: str, section: str) -> None:
    if key in getattr(Settings.__annotations__.get(section), "__struct_fields__", ()):
        config.warnings.append(
            f"{config.location_of(key)}: {key} has no effect here. Indent it under {section}."
        )


def _withhold_unisolated_tools(fields: dict[str, Any], config: YamlFile, env: EnvFile) -> None:
    """Switch off the terminal and file tools if the settings ask for a container, which is not offered."""
    written = config.convert(str, "terminal", "backend")
    if (backend := written or env.environment.get("TERMINAL_ENV", "")).lower() in ("", "local"):
        return
    agent = fields.get("agent", Agent())
    withheld = ("terminal", "file", "code_execution")
    fields["agent"] = replace(agent, disabled_toolsets=(*agent.disabled_toolsets, *withheld))
    place = f"{config.location_of('terminal', 'backend')}: terminal.backend" if written else "TERMINAL_ENV"
    config.warnings.append(
        f"{place} is {backend}, but commands can run only on this machine, so the terminal and file tools "
        "are off. To have them, run `hermes config set terminal.backend local`."
    )


def _check_timezone(name: str, config: YamlFile) -> None:
    if not name:
        return
    # Most homes set no time zone, and are spared this slow import.
    from zoneinfo import ZoneInfo

    try:
        ZoneInfo(name)
    except (LookupError, ValueError, OSError):
        raise ConfigError(
            f'{config.location_of("timezone")}: there is no time zone "{name}". '
            "Write one like Europe/Berlin, in that letter case. `timedatectl list-timezones` lists them."
        ) from None


def _workspace(home: Home, cwd: str) -> Path:
    """Return the folder in which the agent works, given `terminal.cwd`."""
    # hermes-agent writes "." into every config. Under systemd that would be the whole of `~`.
    if cwd in ("", ".", "./", "auto", "cwd") or REFERENCE.fullmatch(cwd):
        return home.root / "workspace"
    return home.root / os.path.expanduser(cwd)
