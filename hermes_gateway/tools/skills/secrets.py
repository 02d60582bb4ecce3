"""Which secret variables the commands of a conversation get from the skills that it has read.

A skill's header counts as an owner's consent, because a SKILL.md changes only after a question that shows
the change. Where that does not hold, or the turn is not an owner's, each secret has to be approved.
The gateway's own credentials are never passed.
"""

import contextlib
import os
import re
from collections.abc import Collection, Sequence

from msgspec.structs import replace

from hermes_gateway.config.roles import OWNER
from hermes_gateway.config.secrets import MIN_LENGTH, model_sections, scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.directory import ProviderDirectory, host_of
from hermes_gateway.models.providers import PROVIDERS
from hermes_gateway.outside_json import fix_surrogates
from hermes_gateway.tools.base import Concern, ToolContext, ToolError
from hermes_gateway.tools.policy.path_rule import resolve
from hermes_gateway.tools.skills.front_matter import Skill

#: The keys of the services behind the gateway's tools, which it reads without any entry in config.yaml.
_KEYS_OF_TOOLS = (
    *("TAVILY_API_KEY", "EXA_API_KEY", "PARALLEL_API_KEY", "FIRECRAWL_API_KEY", "BRAVE_SEARCH_API_KEY"),
    *("VOICE_TOOLS_OPENAI_KEY", "ELEVENLABS_API_KEY", "GROQ_API_KEY"),
)
#: A key in these sections of config.yaml is the person's key to some service, which a skill may share.
_SECTIONS_FOR_OTHERS = {"skills", "command_allowlist", "mcp_servers", "quick_commands"}


def with_secrets_passed(skills: Sequence[Skill], context: ToolContext) -> ToolContext:
    """Return a context whose commands see the secrets of each of these skills that the session has read."""
    if not (names := [name for skill in skills for name in passed(skill, context)]):
        return context
    section = context.settings.terminal
    section = replace(section, env_passthrough=(*section.env_passthrough, *names))
    return replace(context, settings=replace(context.settings, terminal=section))


def passed(skill: Skill, context: ToolContext) -> list[str]:
    """Return the secrets that this session's commands see on account of the skill."""
    if context.settings.environment.keys().isdisjoint(skill.variables):
        return []
    if (approved := context.state.get(_state_key(skill, context))) is None:
        return []
    unsettled = set(_needing_approval(skill, context)).difference(approved)
    return [name for name in _passable(skill.variables, context) if name not in unsettled]


async def remember(skill: Skill, asked_for: Collection[str], context: ToolContext) -> None:
    """Record that the session has read a skill, in a call that was approved for these variables."""
    if not skill.variables:
        return
    key = _state_key(skill, context)
    # What rests on a standing approval is not recorded, since it must end when that is revoked.
    approved = {*(context.state.get(key) or ()), *set(asked_for) & set(_needing_approval(skill, context))}
    # A plugin may read a skill outside any session, where no command follows.
    with contextlib.suppress(ToolError):
        await context.state.put(key, sorted(approved))


def review(skill: Skill, asked_for: Sequence[str], context: ToolContext) -> Concern | None:
    """Return the question about the secrets that a call asks for, or None if none needs approval."""
    if undeclared := [name for name in asked_for if name not in skill.variables]:
        raise ToolError(f"The skill {skill.name} does not declare {', '.join(undeclared)}.")
    if not (asked_for and (names := [it for it in _needing_approval(skill, context) if it in asked_for])):
        return None
    return Concern(
        f"let this conversation's commands see {', '.join(names)}",
        f"the skill {skill.name} asks for secrets",
        tuple(f"env:{name}" for name in names),
    )


def withheld(skill: Skill, context: ToolContext) -> dict[str, object]:
    """Return the skill's secrets that commands do not see, and the cure, as fields of the tool's result."""
    secrets = _kept_from_commands(skill.variables, context.settings)
    askable = _passable(secrets, context)
    fields: dict[str, object] = {}
    if waiting := sorted(set(askable).difference(passed(skill, context))):
        fields["withheld_secrets"] = waiting
        fields["note"] = "Commands do not see these yet. Call skill_view again with them in `secrets`."
    if own := [name for name in secrets if name not in askable]:
        fields["gateway_secrets"] = (
            f"Commands do not see {', '.join(own)}, which the gateway itself uses. "
            "Only the user can change that, with terminal.env_passthrough in config.yaml."
        )
    return fields


def _passable(variables: Collection[str], context: ToolContext) -> list[str]:
    return passable(variables, context.settings, context.plugin_credentials())


def passable(variables: Collection[str], settings: Settings, of_plugins: Collection[str] = ()) -> list[str]:
    """Return the variables that are set, are kept from commands, and are not the gateway's own keys."""
    if not (secrets := _kept_from_commands(variables, settings)):
        return []
    written = str([entry for key, entry in settings.raw.items() if _is_the_gateways_section(key)])
    names = {*_KEYS_OF_TOOLS, *of_plugins, *re.findall(r"\w+", written)}
    names.update(name for provider in PROVIDERS.values() for name in provider.key_envs)
    prefixes = tuple(
        f"{name.upper()}_" for name in ("hermes", *settings.platforms, *settings.platform_traits)
    )
    environment = settings.environment
    own = [name for name in environment if name in names or name.upper().startswith(prefixes)]
    # A second variable may hold the same key, alone or inside a URL.
    keys = [
        *(environment[name] for name in _kept_from_commands(own, settings)),
        *_keys_found_by_domain(settings),
    ]
    return [
        name
        for name in secrets
        if name not in own
        and environment[name] not in written
        and not any(key in environment[name] for key in keys if len(key) >= MIN_LENGTH)
    ]


def _keys_found_by_domain(settings: Settings) -> list[str]:
    """Return the models' keys that no setting names, such as `ACME_API_KEY` for a server at api.acme.com."""
    directory = ProviderDirectory(settings, {})
    urls = [
        directory.variable("CUSTOM_BASE_URL"),
        *(section.base_url for section in model_sections(settings)),
    ]
    return [directory.key_by_domain(host_of(url)) for url in urls]


def _is_the_gateways_section(key: str) -> bool:
    # A key in capitals is a variable that was saved into config.yaml.
    return key not in _SECTIONS_FOR_OTHERS and not key.isupper()


def _kept_from_commands(variables: Collection[str], settings: Settings) -> list[str]:
    given = [name for name in variables if settings.environment.get(name)]
    visible = scrubbed_environment(settings) if given else {}
    return [name for name in given if name not in visible]


def _needing_approval(skill: Skill, context: ToolContext) -> list[str]:
    path = resolve(str(skill.path))
    # The question about writing a file of this name offers no approval that would cover a later change.
    is_consent = os.path.basename(path) == "SKILL.md" and not context.vouching.model_can_write(path)
    if is_consent and context.role == OWNER.name:
        return []
    return [name for name in skill.variables if f"env:{name}" not in context.allowed]


def _state_key(skill: Skill, context: ToolContext) -> str:
    # In a shared conversation, only owners share what was approved.
    reader = "" if context.role == OWNER.name else context.source.user_id
    return f"skill:{reader}:{fix_surrogates(str(skill.path))}"
