"""What is filled into a skill when it is read: its folder, its session and its settings."""

import os
import re
from typing import Any

from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import ToolContext
from hermes_gateway.tools.skills.front_matter import Skill

_INLINE_COMMAND = re.compile(r"!`([^`\n]+)`")


def with_placeholders_filled(text: str, folder: str, context: ToolContext) -> str:
    if not context.settings.skills.template_vars:
        return text
    return text.replace("${HERMES_SKILL_DIR}", folder).replace("${HERMES_SESSION_ID}", context.session_id)


def with_inline_commands_explained(text: str, folder: str) -> str:
    """Tell the model to run the skill's inline commands, if it has any.

    It runs them itself, so that roles, hooks and approvals judge them like any other command.
    """
    if not _INLINE_COMMAND.search(text):
        return text
    return (
        f"[First run each !`command` below with the terminal tool, in the workdir {folder}. "
        f"Read its output in its place.]\n\n{text}"
    )


def setup_of(skill: Skill, settings: Settings) -> dict[str, object]:
    """Return the skill's settings and what it still lacks, as fields of the tool's result, if any."""
    required = (name for name, is_required in skill.variables.items() if is_required)
    variables = [name for name in required if not settings.environment.get(name)]
    credentials = [name for name in skill.credential_files if not os.path.exists(settings.home.root / name)]
    fields = {
        "config": {key: _configured(key, default, settings) for key, default in skill.config.items()},
        "setup_needed": bool(variables or credentials),
        "missing_required_environment_variables": variables,
        "missing_credential_files": credentials,
    }
    return {name: value for name, value in fields.items() if value}


def _configured(key: str, default: str, settings: Settings) -> object:
    value: Any = settings.skills.config
    for part in key.split("."):
        value = value.get(part) if isinstance(value, dict) else None
    if value is None or value == "":
        value = default
    return os.path.expanduser(value) if isinstance(value, str) else value
