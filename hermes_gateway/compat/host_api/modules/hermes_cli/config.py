"""Reading config.yaml and the environment."""

import copy
import os
from pathlib import Path
from typing import Any

import msgspec

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.config.paths import Home


def get_hermes_home() -> Path:
    return Home.current().root


def load_config() -> dict[str, Any]:
    """Return a copy of config.yaml, with its variables expanded and the defaults filled in."""
    settings = host().settings.now
    config = copy.deepcopy(settings.raw)
    sections = msgspec.structs.asdict(settings)
    # These are no settings for users, so an extension that saves its copy must not write their defaults.
    del sections["internal_limits"]
    for name, section in sections.items():
        if isinstance(section, msgspec.Struct) and isinstance(written := config.get(name) or {}, dict):
            known = msgspec.json.decode(msgspec.json.encode(section))
            config[name] = known | {key: value for key, value in written.items() if value is not None}
    return config


def get_env_value(key: str) -> str | None:
    return os.environ.get(key)


def cfg_get(config: Any, *keys: str, default: Any = None) -> Any:
    for key in keys:
        if not isinstance(config, dict) or key not in config:
            return default
        config = config[key]
    return config
