"""What is filled into a skill when it is read: its folder, its session and its settings."""

import os
from typing import Any

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.skills.front_matter import Skill


def with_placeholders_filled(text: str, folder: str, context: ToolContext) -> str:
    if not context.settings.skills.template_vars:
        return text
    return text.replace("${HERMES_SKILL_DIR}", folder).replace("${HERMES_SESSION_ID}", context.session_id)


def setup_of(skill: Skill, settings: Settings) -> dict[str, object]:
    """Return the skill's settings and what it still lacks, as fields of the tool's result, if any."""
    required = (name for name, is_required in skill.variables.items() if is_required)
    variables = [name for name in required if not settings.environment.get(name)]
    credentials = [name for name in skill.credential_files if not os.path.exists(settings.home.root / name)]
    cures = [f"Put {it}=... in {settings.home.env}. {skill.variable_help.get(it, '')}" for it in variables]
    cures += [f"Create {settings.home.root / name}." for name in credentials]
    fields = {
        "config": {key: _configured(key, default, settings) for key, default in skill.config.items()},
        "setup_needed": bool(variables or credentials),
        "missing_required_environment_variables": variables,
        "missing_credential_files": credentials,
        "setup_steps_for_the_user": [cure.strip() for cure in cures],
    }
    return {name: value for name, value in fields.items() if value}


def _configured(key: str, default: str, settings: Settings) -> object:
    value: Any = settings.skills.config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if value is None or value == "":
        value = default
    return os.path.expanduser(value) if isinstance(value, str) else value
