"""Which secret variables a skill may hand to commands.

The model may have written the skill, so declaring a variable only makes it possible to ask for it.
"""

from collections.abc import Collection, Sequence

from hermes_gateway.config.secrets import scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.providers import PROVIDERS
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.skills.front_matter import Skill


def is_granted(variable: str, context: ToolContext) -> bool:
    return f"env:{variable}" in (*context.granted, *context.settings.command_allowlist)


def passable(variables: Collection[str], settings: Settings) -> list[str]:
    """Those that are set, are kept from commands, and are not the gateway's own keys."""
    if not variables:
        return []
    withheld = settings.environment.keys() - scrubbed_environment(settings).keys()
    return [name for name in variables if name in withheld and not _is_the_gateways_own(name, settings)]


def review(skill: Skill, asked_for: Sequence[str], context: ToolContext) -> Concern | None:
    if undeclared := [name for name in asked_for if name not in skill.variables]:
        raise ToolError(f"The skill {skill.name} does not declare {', '.join(undeclared)}.")
    if not (names := [name for name in dict.fromkeys(asked_for) if not is_granted(name, context)]):
        return None
    return Concern(
        f"let this conversation's commands see {', '.join(names)}",
        f"the skill {skill.name} asks for secrets",
        tuple(f"env:{name}" for name in names),
    )


def _is_the_gateways_own(variable: str, settings: Settings) -> bool:
    """Whether it is a key of a model, a platform or anything else that config.yaml sets up."""
    elsewhere = settings.raw.keys() - {"skills", "command_allowlist", variable}
    written = str([settings.raw[section] for section in elsewhere])
    return (
        any(variable in provider.key_envs for provider in PROVIDERS.values())
        or variable.lower().startswith(tuple(f"{platform}_" for platform in settings.platforms))
        or variable in written
        or settings.environment[variable] in written
    )
