"""Which secret variables a skill may hand to commands.

The model may have written the skill, so declaring a variable only makes it possible to ask for it.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from hermes_gateway.config.secrets import scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.providers import PROVIDERS
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.skills.front_matter import Skill

#: How many sessions are remembered with the variables of the skills that they have read.
MAX_SESSIONS = 1000


class SkillSecrets:
    """Remembers which secret variables the commands of each session may see."""

    def __init__(self) -> None:
        #: The variables of the skills that each session has read, and whether a call for each was approved.
        self._variables_by_session: dict[str, dict[str, bool]] = {}

    def passing_variables(self, terminal: Tool) -> Tool:
        """Return the tool, with the secrets that its session's skills may use let through to its commands."""

        async def run(arguments: Arguments, context: ToolContext) -> str:
            if passed := self.passed(context):
                section = context.settings.terminal
                section = replace(section, env_passthrough=(*section.env_passthrough, *passed))
                context = replace(context, settings=replace(context.settings, terminal=section))
            return await terminal.run(arguments, context)

        return replace(terminal, run=run)

    def passed(self, context: ToolContext) -> list[str]:
        """Return the names of the secrets that this session's commands see."""
        declared = self._variables_by_session.get(context.session_id, {})
        allowed = [name for name, once in declared.items() if once or is_granted(name, context)]
        return passable(allowed, context.settings)

    def remember(self, skill: Skill, approved: tuple[str, ...], context: ToolContext) -> None:
        """Record that the session has read a skill, in a call that was approved for these variables."""
        if not skill.variables:
            return
        sessions = self._variables_by_session
        declared = sessions[context.session_id] = sessions.pop(context.session_id, {})
        for name in skill.variables:
            # What rests on a standing approval must end when that is revoked.
            once = name in approved and not is_granted(name, context)
            declared[name] = once or declared.get(name, False)
        if len(sessions) > MAX_SESSIONS:
            del sessions[next(iter(sessions))]


def is_granted(variable: str, context: ToolContext) -> bool:
    return f"env:{variable}" in context.allowed


def passable(variables: Collection[str], settings: Settings) -> list[str]:
    """Return the variables that are set, are kept from commands, and are not the gateway's own keys."""
    if not variables:
        return []
    withheld = settings.environment.keys() - scrubbed_environment(settings).keys()
    return [name for name in variables if name in withheld and not _is_the_gateways_own(name, settings)]


def review(skill: Skill, asked_for: Sequence[str], context: ToolContext) -> Concern | None:
    """Return the question about the secrets that a call asks for, or None if all are granted."""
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
