"""Skills: instructions in `SKILL.md` files that the prompt only names, and the model reads on demand."""

import dataclasses
import os
import re
from pathlib import Path

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools.base import Tool, ToolError
from hermes_gateway.tools.registry import Toolbox
from hermes_gateway.tools.skills.folders import FoundSkills, find_skills, read_skill
from hermes_gateway.tools.skills.front_matter import Skill, one_line
from hermes_gateway.tools.skills.secrets import SkillSecrets
from hermes_gateway.tools.skills.skill_view import skill_view_tool

MAX_PROMPT_CHARS = 2000


class SkillLibrary:
    """The skills on disk and those that plugins add.

    `reload`, `register` and `unregister` may be called from any thread. The first two read files.
    """

    def __init__(self, settings: LiveSettings) -> None:
        self._settings = settings
        self._found = FoundSkills()
        self._registered: dict[str, Skill] = {}
        self._prompts: dict[tuple[str, ...], str] = {}
        self.secrets = SkillSecrets()
        self._view_tool = skill_view_tool(self, self.secrets)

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

    def paths_elsewhere(self) -> list[Path]:
        """Return what skills are read from apart from the configured folders: links, and plugins' skills."""
        files = [skill.path for skill in list(self._registered.values())]
        return [*self._found.links, *files, *(path.parent for path in files if path.name == "SKILL.md")]

    def tools(self) -> list[Tool]:
        """Return `skill_view`, or nothing while there are no skills."""
        has_any = self._found.by_alias or self._registered
        return [self._view_tool] if has_any else []

    @property
    def bundled(self) -> set[str]:
        """The names of the skills that hermes-agent copied into the home folder."""
        return self._found.bundled

    def listed(self, platform: str) -> list[Skill]:
        """Return the skills sorted by name, except those switched off or meant for other machines."""
        skills = sorted((self._found.by_name | self._registered).values(), key=lambda skill: skill.name)
        disabled = self._disabled(platform)
        suited = (skill for skill in skills if skill.suits_this_system and skill.suits_this_environment)
        return [skill for skill in suited if skill.name not in disabled]

    def named(self, name: str, platform: str) -> Skill:
        """Return a skill by its name or alias. Raises `ToolError` if it is missing or switched off."""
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
        """Return the skill that a slash command names, ignoring letter case and punctuation."""
        wanted = _command_name(command)
        return next((skill for skill in self.listed(platform) if _command_name(skill.name) == wanted), None)

    def prompt(self, platform: str, toolbox: Toolbox) -> str:
        """Return the system prompt's list of skills. The same skills and tools give the same bytes."""
        if "skill_view" not in toolbox.tools:
            return ""
        prompts, key = self._prompts, (platform, *toolbox.tools)
        if key not in prompts:
            if len(prompts) >= 64:
                prompts.clear()
            prompts[key] = _listing(_usable_with(toolbox, self.listed(platform)), self.bundled)
        return prompts[key]

    def _disabled(self, platform: str) -> set[str]:
        section = self._settings.now.skills
        return {name.strip() for name in (*section.disabled, *section.platform_disabled.get(platform, ()))}


def _command_name(name: str) -> str:
    return "-".join(re.findall(r"[^\W_]+", name.lower()))


def _usable_with(toolbox: Toolbox, skills: list[Skill]) -> list[Skill]:
    """Return the skills whose required tools are offered, and that are no fallback for an offered tool."""
    offered = {*toolbox.tools, *(tool.toolset for tool in toolbox.tools.values())}
    # A fallback for `web` is a way to search, and our `web` toolset only fetches pages.
    replacing = offered if "web_search" in offered else offered - {"web"}
    return [
        each for each in skills if offered >= set(each.requires) and replacing.isdisjoint(each.fallback_for)
    ]


def _listing(skills: list[Skill], bundled: set[str]) -> str:
    """Return the prompt's list of skills, within `MAX_PROMPT_CHARS`.

    To fit, bundled skills lose their descriptions first, then all skills do, and then the last names go.
    """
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
