"""What is filled into a skill when it is read: its folder, the output of commands, and its settings."""

import os
import re
from typing import Any

from hermes_gateway.children import run_child
from hermes_gateway.config.settings import Settings
from hermes_gateway.tools.base import Concern, ToolContext
from hermes_gateway.tools.skill_header import Skill

MAX_INLINE_OUTPUT = 4000
_INLINE_COMMAND = re.compile(r"!`([^`\n]+)`")


def with_placeholders_filled(text: str, folder: str, context: ToolContext) -> str:
    if not context.settings.skills.template_vars:
        return text
    return text.replace("${HERMES_SKILL_DIR}", folder).replace("${HERMES_SESSION_ID}", context.session_id)


def review_inline_commands(text: str, folder: str, context: ToolContext) -> list[Concern]:
    """They are judged like the model's own commands, since the model may have written the skill."""
    from hermes_gateway.tools.policy.review import review_command

    concerns = (review_command(command, folder, context) for command in _INLINE_COMMAND.findall(text))
    return [concern for concern in concerns if concern]


async def with_inline_commands_run(text: str, folder: str, settings: Settings) -> str:
    from hermes_gateway.tools.terminal import command_environment

    pieces, timeout = _INLINE_COMMAND.split(text), settings.skills.inline_shell_timeout or 10
    for index in range(1, len(pieces), 2):
        finished = await run_child(
            ("bash", "-c", "--", pieces[index]),
            env=command_environment(settings),
            cwd=folder,
            timeout=timeout,
            max_bytes=MAX_INLINE_OUTPUT,
        )
        output = finished.stdout.rstrip("\n") or finished.stderr.rstrip("\n")
        pieces[index] = (
            f"[`{pieces[index]}` was killed after {timeout:g} s]" if finished.timed_out else output
        )
    return "".join(pieces)


def setup_of(skill: Skill, settings: Settings) -> dict[str, object]:
    """The skill's settings and what it still lacks, as fields of the tool's result. None is empty."""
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
