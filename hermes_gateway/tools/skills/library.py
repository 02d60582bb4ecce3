"""Skills: instructions in `SKILL.md` files that the prompt only names, and the model reads on demand."""

import asyncio
import dataclasses
import os
import re
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.tools import files
from hermes_gateway.tools.base import Arguments, Concern, Tool, ToolContext, ToolError
from hermes_gateway.tools.builtin.catalog import SKILL_VIEW
from hermes_gateway.tools.calls import parse, result
from hermes_gateway.tools.policy.path_rule import resolve, within
from hermes_gateway.tools.registry import Toolbox
from hermes_gateway.tools.skills import placeholders, secrets
from hermes_gateway.tools.skills.folders import FoundSkills, as_text, find_skills, linked_files, read_skill
from hermes_gateway.tools.skills.front_matter import Skill, one_line

MAX_PROMPT_CHARS = 2000
#: How many sessions are remembered with the variables of the skills that they have read.
MAX_SESSIONS = 1000


class Call(Struct):
    name: str = ""
    file_path: str = ""
    #: Secret variables that the skill declares, and that this conversation's commands are to see.
    secrets: tuple[str, ...] = ()


class SkillLibrary:
    """`reload`, `register` and `unregister` may be called from any thread; the first two read files."""

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._found = FoundSkills()
        self._registered: dict[str, Skill] = {}
        self._prompts: dict[tuple[str, ...], str] = {}
        #: The variables of the skills that each session has read, and whether a call for each was approved.
        self._variables_by_session: dict[str, dict[str, bool]] = {}

    def reload(self) -> None:
        self._found = find_skills(self._settings.now)
        self._prompts = {}

    def register(self, name: str, path: Path | str, description: str = "") -> None:
        """Add a plugin's SKILL.md, or its folder, under a full name such as `plugin:skill`."""
        path = Path(path, "SKILL.md") if os.path.isdir(path) else Path(path)
        if not path.is_file():
            raise FileNotFoundError(f"The skill {name} has no file at {path}.")
        skill = read_skill(path.absolute(), self._settings.now)
        description = one_line(description) or skill.description
        self._registered[name] = dataclasses.replace(skill, name=name, description=description)
        self._prompts = {}

    def unregister(self, name: str) -> None:
        self._registered.pop(name, None)
        self._prompts = {}

    def tools(self) -> list[Tool]:
        has_any = self._found.by_alias or self._registered
        return [Tool(SKILL_VIEW, "skills", self._view, self._review)] if has_any else []

    @property
    def bundled(self) -> set[str]:
        return self._found.bundled

    def listed(self, platform: str) -> list[Skill]:
        """By name, without those that are switched off or meant for another kind of machine."""
        skills = sorted((self._found.by_name | self._registered).values(), key=lambda skill: skill.name)
        disabled = self._disabled(platform)
        suited = (skill for skill in skills if skill.suits_this_system and skill.suits_this_environment)
        return [skill for skill in suited if skill.name not in disabled]

    def named(self, name: str, platform: str) -> Skill:
        """Raises `ToolError` if there is no such skill, or it is switched off."""
        name = name.strip()
        alias = os.path.expanduser(name.replace("\0", "")).rstrip("/").removesuffix("/SKILL.md")
        skill = (
            self._registered.get(name)
            or self._found.by_name.get(name)
            or self._found.by_alias.get(alias)
            or self._found.by_alias.get(alias.replace(":", "/", 1))
        )
        if skill is None:
            raise ToolError(f"There is no skill called {name!r}. Leave out the name to list them.")
        if skill.name in self._disabled(platform):
            raise ToolError(f"The skill {name!r} is switched off under `skills` in config.yaml.")
        return skill

    def called_by(self, command: str, platform: str) -> Skill | None:
        """The skill that a slash command names. Letter case and the signs between words do not count."""
        wanted = _command_name(command)
        return next((skill for skill in self.listed(platform) if _command_name(skill.name) == wanted), None)

    def prompt(self, platform: str, toolbox: Toolbox) -> str:
        """Empty without skills. The same skills and tools always give the same bytes."""
        if "skill_view" not in toolbox.tools:
            return ""
        prompts, key = self._prompts, (platform, *toolbox.tools)
        if key not in prompts:
            if len(prompts) >= 64:
                prompts.clear()
            prompts[key] = _listing(_usable_with(toolbox, self.listed(platform)), self.bundled)
        return prompts[key]

    def passing_variables(self, terminal: Tool) -> Tool:
        """The tool, with the secrets that its session's skills may use let through to its commands."""

        async def run(arguments: Arguments, context: ToolContext) -> str:
            if passed := self._passed(context):
                section = context.settings.terminal
                section = replace(section, env_passthrough=(*section.env_passthrough, *passed))
                context = replace(context, settings=replace(context.settings, terminal=section))
            return await terminal.run(arguments, context)

        return replace(terminal, run=run)

    def _passed(self, context: ToolContext) -> list[str]:
        declared = self._variables_by_session.get(context.session_id, {})
        allowed = [name for name, once in declared.items() if once or secrets.is_granted(name, context)]
        return secrets.passable(allowed, context.settings)

    def _disabled(self, platform: str) -> set[str]:
        section = self._settings.now.skills
        return {name.strip() for name in (*section.disabled, *section.platform_disabled.get(platform, ()))}

    def _locate(self, call: Call, context: ToolContext) -> tuple[Skill, str, str]:
        """The skill, its folder, and the file that is asked for."""
        skill = self.named(call.name, context.source.platform)
        folder = resolve(str(skill.path.parent))
        path = resolve(os.path.join(folder, call.file_path.replace("\0", "") or skill.path.name))
        if call.file_path and not within(path, folder):
            raise ToolError("file_path must lie in the skill's folder.")
        return skill, folder, path

    def _review(self, arguments: Arguments, context: ToolContext) -> Concern | None:
        call = parse(arguments, Call)
        if not call.name:
            return None
        skill, _, path = self._locate(call, context)
        concerns = [files.judge_read(path, context), secrets.review(skill, call.secrets, context)]
        return files.join_concerns("\n".join(each.action for each in concerns if each), concerns)

    async def _view(self, arguments: Arguments, context: ToolContext) -> str:
        call, settings = parse(arguments, Call), context.settings
        if not call.name:
            skills = self.listed(context.source.platform)
            return result(skills={skill.name: skill.description[:300] for skill in skills})
        skill, folder, path = self._locate(call, context)
        text, truncated = await asyncio.to_thread(_read, path, settings)
        if call.file_path:
            return result(name=call.name, skill_dir=folder, content=text, truncated=truncated)
        text = placeholders.with_placeholders_filled(text, folder, context)
        if settings.skills.inline_shell:
            text = placeholders.with_inline_commands_explained(text, folder)
        self._remember_variables(skill, call.secrets, context)
        more = placeholders.setup_of(skill, settings)
        passable = secrets.passable(skill.variables, settings)
        if withheld := sorted(set(passable).difference(self._passed(context))):
            more["withheld_secrets"] = withheld
            more["note"] = "Commands do not see these yet. Call skill_view again with them in `secrets`."
        if linked := await asyncio.to_thread(linked_files, folder):
            more["linked_files"] = linked
        return result(name=call.name, skill_dir=folder, content=text, truncated=truncated, **more)

    def _remember_variables(self, skill: Skill, approved: tuple[str, ...], context: ToolContext) -> None:
        if not skill.variables:
            return
        sessions = self._variables_by_session
        declared = sessions[context.session_id] = sessions.pop(context.session_id, {})
        for name in skill.variables:
            # What rests on a standing approval must end when that is revoked.
            once = name in approved and not secrets.is_granted(name, context)
            declared[name] = once or declared.get(name, False)
        if len(sessions) > MAX_SESSIONS:
            del sessions[next(iter(sessions))]


def _read(path: str, settings: Settings) -> tuple[str, bool]:
    """The text, and whether it was cut short."""
    limit = settings.file_read_max_chars
    with files.explained(path):
        content = files.read_start(path, settings.home, 4 * limit + 1)  # A character has up to 4 bytes.
    if b"\0" in content:
        raise ToolError(f"{path} is not a UTF-8 text file.")
    text = as_text(content)
    return text[:limit], len(text) > limit


def _command_name(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.lower()))


def _usable_with(toolbox: Toolbox, skills: list[Skill]) -> list[Skill]:
    offered = {*toolbox.tools, *(tool.toolset for tool in toolbox.tools.values())}
    # A fallback for `web` is a way to search, and our `web` toolset only fetches pages.
    replacing = offered if "web_search" in offered else offered - {"web"}
    return [
        each for each in skills if offered >= set(each.requires) and replacing.isdisjoint(each.fallback_for)
    ]


def _listing(skills: list[Skill], bundled: set[str]) -> str:
    """To fit, bundled skills lose their descriptions first, then all do, and then the last names go."""
    own = [skill for skill in skills if skill.name not in bundled]
    stock = [skill for skill in skills if skill.name in bundled]
    for described, named in ((skills, []), (own, stock), ([], own + stock)):
        lines = [f"- {skill.name}: {skill.description[:100]}".rstrip(": ") for skill in described]
        listing = "\n".join([*lines, ", ".join(skill.name for skill in named)]).rstrip()
        if len(listing) <= MAX_PROMPT_CHARS:
            break
    else:
        listing = listing[:MAX_PROMPT_CHARS].rpartition(", ")[0] + ", and more"
    return listing and f"Skills. When one fits the task, read it first with skill_view.\n{listing}"
