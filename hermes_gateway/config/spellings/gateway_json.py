"""gateway.json, in which early releases of hermes-agent kept their settings."""

from pathlib import Path
from typing import Any

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.text_file import read_text

NAME = "gateway.json"


def older_platforms(home: Path) -> dict[str, dict[str, Any]]:
    """Return the settings of each platform in gateway.json, with the keys under its `extra` merged in."""
    if not (home / NAME).exists():
        return {}
    try:
        document = outside_json.decode(read_text(home / NAME))
    except (ConfigError, msgspec.DecodeError):
        return {}  # hermes-agent ignores an unreadable file too.
    platforms = _section(_section(document).get("platforms"))
    return {name: _section(it) | _section(_section(it).get("extra")) for name, it in platforms.items()}


def _section(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
