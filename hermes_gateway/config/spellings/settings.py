"""Rewriting the other locations and values that hermes-agent accepts for a setting into our own.

A value that has a meaning there gets that meaning. A value that is simply wrong is left for the converter
to refuse. Sections are copied before they are changed, because extensions read the file as it was written.
"""

import re
from typing import Any

from hermes_gateway.config.convert import Keys, is_blank, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.settings import QuickCommand

#: What `agent.max_turns: unlimited` becomes.
UNLIMITED_TURNS = 1_000_000

#: Each of these also counts under `gateway`, unless it is written at the top.
_UNDER_GATEWAY = (
    "session_reset",
    "quick_commands",
    "stt",
    "streaming",
    "group_sessions_per_user",
    "thread_sessions_per_user",
    "unauthorized_dm_behavior",
)
#: For each setting, patterns of values that hermes-agent accepts, each with ours. None means the default.
_VALUE_ALIASES: dict[Keys, dict[str, Any]] = {
    ("agent", "max_turns"): {r"0|-\d+|none|unlimited|\.?inf|infinite|infinity|∞": UNLIMITED_TURNS},
    ("agent", "gateway_timeout"): {r"-[\d.]+": 0},
    ("agent", "api_max_retries"): {r"-\d+": 0},
    ("agent", "reasoning_effort"): {"disabled": "none", "default|auto|true": None},
    ("delegation", "reasoning_effort"): {"disabled": "none", "default|auto|inherit|true": None},
    ("approvals", "cron_mode"): {"allow|yes|off": "approve", "false|no|block|manual|smart|ask": "deny"},
    ("session_reset", "mode"): {"never|disabled|manual": "none"},
    ("auxiliary", "vision", "timeout"): {r"0|-\d+": None},
    ("tts", "speed"): {"0": None},
    ("tool_output", "max_bytes"): {r"0|-\d+": None},
    ("logging", "level"): {"warn": "WARNING", "fatal": "CRITICAL"},
    ("logging", "max_size_mb"): {"0": None},
    ("logging", "backup_count"): {"0": None},
}
#: hermes-agent ignores these when they hold a list of names, or text, in place of a section.
_SECTIONS: tuple[Keys, ...] = (
    *((name,) for name in ("platforms", "skills", "context", "quick_commands", "mcp_servers")),
    *((name,) for name in ("providers", "custom_providers", "fallback_providers", "fallback_model")),
    *(("stt", name) for name in ("local", "openai", "providers")),
    ("tts",),
    *(("tts", name) for name in ("edge", "openai", "elevenlabs", "providers")),
    ("voice",),
    ("gateway", "platforms"),
    ("display", "platforms"),
)
#: Settings that limit the agent in hermes-agent. Whoever wrote one must know that it does not here.
_UNSUPPORTED: dict[Keys, str] = {
    ("security", "website_blocklist", "enabled"): "those sites can be fetched",
    ("memory", "write_approval"): "notes are saved unasked",
}
_VARIABLE_NAME = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+|(https?|all|no)_proxy")


def variables_in(config: YamlFile) -> dict[str, str]:
    """Return the top-level keys that are named like variables. hermes-agent's `config set` writes them."""
    return {
        key: config.convert(str, key)
        for key, value in config.data.items()
        if _VARIABLE_NAME.fullmatch(key) and isinstance(value, str | int | float) and "\0" not in str(value)
    }


def respell(config: YamlFile) -> None:
    """Rewrite `config.data` into the keys and values that `Settings` has, and warn of what is ignored."""
    for name in _UNDER_GATEWAY:
        _move(config, ("gateway", name), (name,))
    _move(config, ("max_turns",), ("agent", "max_turns"))
    _move(config, ("require_mention",), ("telegram", "require_mention"))
    if isinstance(names := config.data.get("plugins"), list) and names:
        # Ignoring the list would switch on every plugin, or switch off one that guards.
        config.data["plugins"] = {"enabled": names}
    for keys in _SECTIONS:
        _drop_if_no_section(config, keys)
    for keys, meanings in _VALUE_ALIASES.items():
        word = str(_get(config, keys)).strip().lower()
        for pattern, meaning in meanings.items():
            if _get(config, keys) is not None and re.fullmatch(pattern, word):
                _put(config, keys, meaning)
    _drop_foreign_urls(config)
    _drop_unused_reset_times(config)
    _drop_broken_quick_commands(config)
    _respell_streaming(config)
    if isinstance(toolsets := config.data.get("platform_toolsets"), dict):
        # A platform with nothing after its colon has the usual tools, and only one with `[]` has none.
        config.data["platform_toolsets"] = {key: it for key, it in toolsets.items() if not is_blank(it)}
    for keys, consequence in _UNSUPPORTED.items():
        if _get(config, keys):
            name = ".".join(map(str, keys))
            config.warnings.append(f"{config.location_of(*keys)}: {name} is not supported, so {consequence}.")


def _get(config: YamlFile, keys: Keys) -> Any:
    value: Any = config.data
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _is_unset(config: YamlFile, keys: Keys) -> bool:
    """Return whether a value can be put at `keys` without replacing one, however its key is spelt."""
    section = _get(config, keys[:-1])
    if not isinstance(section, dict):
        return is_blank(section)
    return all(
        is_blank(value) and key == keys[-1] for key, value in section.items() if plain_key(key) == keys[-1]
    )


def _put(config: YamlFile, keys: Keys, value: Any) -> None:
    """Set a value, and copy each section on the way so that the original stays unchanged."""
    section: Any = config.data
    for key in keys[:-1]:
        section[key] = dict(section.get(key) or {})
        section = section[key]
    section[keys[-1]] = value


def _move(config: YamlFile, source: Keys, target: Keys) -> None:
    """Copy the value at `source` to `target`, unless `target` is set."""
    if not is_blank(value := _get(config, source)) and _is_unset(config, target):
        _put(config, target, value)
        config.copy_lines(source, target)


def _drop_if_no_section(config: YamlFile, keys: Keys) -> None:
    """Ignore, with a warning, a list of names or a text that stands where a section should."""
    value = _get(config, keys)
    is_names = isinstance(value, list) and all(isinstance(each, str) for each in value)
    # hermes-agent's `config set` stores JSON as text. Other text is refused, so that our `config set`
    # cannot wipe out a section.
    takes_text = keys[0] in ("skills", "fallback_model", "fallback_providers", "stt", "tts", "voice")
    is_text = isinstance(value, str) and (takes_text or value.startswith(("[", "{")))
    # A section that is written as JSON text may hold restrictions, which must not be dropped.
    if is_text and value.startswith("{") and keys[0] in ("platforms", "gateway", "skills"):
        return
    is_switch = isinstance(value, bool) and keys[0] in ("stt", "tts", "voice")
    if is_switch or (value and (is_names or is_text)):
        _put(config, keys, None)
        config.warnings.append(
            f"{config.location_of(*keys)}: {'.'.join(map(str, keys))} has no effect as it is written. "
            "It takes indented `key: value` lines."
        )


def _drop_foreign_urls(config: YamlFile) -> None:
    """Ignore a top-level URL if the model has a named provider.

    The URL may belong to an extension, and must not be sent the model's key.
    """
    if str(_get(config, ("model", "provider")) or "").strip().lower() not in ("", "auto", "custom"):
        for key in ("base_url", "api_base"):
            config.data.pop(key, None)


def _drop_unused_reset_times(config: YamlFile) -> None:
    """Ignore a 0 or -1 with which someone has switched off the time that their reset mode does not use."""
    mode = _get(config, ("session_reset", "mode"))
    for key, other_mode, off in (("idle_minutes", "daily", (0, -1)), ("at_hour", "idle", (-1,))):
        if mode in ("none", "off", False, other_mode) and _get(config, ("session_reset", key)) in off:
            _put(config, ("session_reset", key), None)


def _drop_broken_quick_commands(config: YamlFile) -> None:
    """Ignore each invalid quick command with a warning, so that it does not stop the gateway."""
    if isinstance(written := config.data.get("quick_commands"), dict):
        usable = {}
        for name, entry in written.items():
            try:
                config.converter.convert(QuickCommand, entry, ("quick_commands", name))
                usable[name] = entry
            except ConfigError as error:
                config.warnings.append(f"{error} Until then there is no /{name}.")
        config.data["quick_commands"] = usable


def _respell_streaming(config: YamlFile) -> None:
    mode, transport = (_get(config, ("streaming", key)) for key in ("mode", "transport"))
    if str(mode if transport is None else transport).lower() in ("off", "false"):
        _put(config, ("streaming", "enabled"), False)
    elif mode is not None and _is_unset(config, ("streaming", "enabled")):
        _put(config, ("streaming", "enabled"), True)
