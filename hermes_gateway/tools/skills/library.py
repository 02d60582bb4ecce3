"""Skills: instructions in `SKILL.md` files that the prompt only names, and the model reads on demand."""

import dataclasses
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.tools.base import ToolError
from hermes_gateway.tools.registry import SECOND_TOOLSETS, Toolbox
from hermes_gateway.tools.skills.folders import FoundSkills, find_skills, read_skill
from hermes_gateway.tools.skills.front_matter import Skill, one_line
from hermes_gateway.tools.skills.index import index_of
from hermes_gateway.tools.word_search import best_matches

MAX_SUGGESTED = 8


@dataclasses.dataclass
class _Views:
    """What has been worked out from one state of the library."""

    #: By platform and the names of the turn's tools.
    prompts: dict[tuple[str, ...], str] = dataclasses.field(default_factory=dict)
    by_command: dict[str, Skill] | None = None
    declaring: list[Skill] | None = None


class SkillLibrary:
    """The skills on disk and those that plugins add.

    `reload` blocks, so call it on a thread, and then `on_change` on the loop.
    """

    def __init__(self, settings: LiveSettings, on_change: Callable[[], None] = lambda: None) -> None:
        self._settings = settings
        self.on_change = on_change
        self._found = FoundSkills()
        self._registered: dict[str, Skill] = {}
        self._views = _Views()
        #: A search that began before a skill was saved must not replace the result of a later one.
        self._reloading = threading.Lock()

    def reload(self, only: Skill | None = None) -> None:
        """Search the folders again. With `only`, the other skills that are known are not read again."""
        with self._reloading:
            unchanged = [it for it in self._found.by_name.values() if it.path != only.path] if only else []
            self._found = find_skills(self._settings.now, unchanged)
            self._views = _Views()

    def register(self, name: str, path: Path | str, description: str = "") -> None:
        """Add a plugin's SKILL.md, or its folder, under a full name such as `plugin:skill`."""
        path = Path(path, "SKILL.md") if os.path.isdir(path) else Path(path)
        if not path.is_file():
            raise FileNotFoundError(f"The skill {name} has no file at {path}.")
        skill = read_skill(path.absolute(), self._settings.now)
        description = one_line(description) or skill.description
        self._registered = self._registered | {
            name: dataclasses.replace(skill, name=name, description=description)
        }
        self._views = _Views()
        self.on_change()

    def unregister(self, name: str) -> None:
        self._registered = {key: skill for key, skill in self._registered.items() if key != name}
        self._views = _Views()
        self.on_change()

    def paths_elsewhere(self) -> list[Path]:
        """Return what skills are read from apart from the configured folders: links, and plugins' skills."""
        files = [skill.path for skill in self._registered.values()]
        return [*self._found.links, *files, *(path.parent for path in files if path.name == "SKILL.md")]

    @property
    def is_empty(self) -> bool:
        return not (self._found.by_alias or self._registered)

    @property
    def bundled(self) -> set[str]:
        """The names of the skills that hermes-agent copied into the home folder."""
        return self._found.bundled

    def is_from_plugin(self, skill: Skill) -> bool:
        return skill.name in self._registered

    def listed(self, platform: str) -> list[Skill]:
        """Return the skills sorted by name, except those switched off or meant for other machines."""
        skills = sorted((self._found.by_name | self._registered).values(), key=lambda skill: skill.name)
        disabled = self._disabled(platform)
        suited = (skill for skill in skills if skill.suits_this_system and skill.suits_this_environment)
        return [skill for skill in suited if skill.name not in disabled]

    def search(self, query: str, platform: str) -> list[Skill]:
        """Return the listed skills that have a word of the query, the best first."""
        skills = {skill.name: skill for skill in self.listed(platform)}
        texts = {name: " ".join((it.description, it.category, *it.tags)) for name, it in skills.items()}
        return [skills[name] for name in best_matches(query, texts)]

    def find(self, name: str) -> Skill | None:
        """Return a skill by its name or alias, even if it is switched off."""
        name = name.strip()
        alias = os.path.expanduser(name.replace("\0", "")).rstrip("/").removesuffix("/SKILL.md")
        return (
            self._registered.get(name)
            or self._found.by_name.get(name)
            or self._found.by_alias.get(alias)
            or self._found.by_alias.get(alias.replace(":", "/", 1))
            or self._by_command().get(command_name(name))
        )

    def named(self, name: str, platform: str) -> Skill:
        """Return a skill by its name or alias. Raises `ToolError` if it is missing or switched off."""
        if (skill := self.find(name)) is None:
            similar = ", ".join(each.name for each in self.search(name[:200], platform)[:MAX_SUGGESTED])
            cure = f"These are similar: {similar}." if similar else "skills_list lists them."
            raise ToolError(f"There is no skill called {name[:200]!r}. {cure}")
        if skill.name in self._disabled(platform):
            raise ToolError(f"The skill {name!r} is switched off under `skills` in config.yaml.")
        return skill

    def called_by(self, command: str, platform: str) -> Skill | None:
        """Return the skill that a slash command names, ignoring letter case and punctuation."""
        skill = self._by_command().get(command_name(command))
        return skill if skill and skill.name not in self._disabled(platform) else None

    def declaring_variables(self, platform: str) -> list[Skill]:
        """Return the skills that declare environment variables, except those switched off."""
        if (views := self._views).declaring is None:
            every = (
                *self._found.by_name.values(),
                *self._found.by_alias.values(),
                *self._registered.values(),
            )
            views.declaring = list({skill.path: skill for skill in every if skill.variables}.values())
        disabled = self._disabled(platform)
        return [skill for skill in views.declaring if skill.name not in disabled]

    def prompt(self, platform: str, toolbox: Toolbox) -> str:
        """Return the system prompt's list of skills. The same skills and tools give the same bytes."""
        if "skill_view" not in toolbox.tools:
            return ""
        prompts, key = self._views.prompts, (platform, *toolbox.tools)
        if key not in prompts:
            if len(prompts) >= 64:
                prompts.clear()
            usable = _usable_with(toolbox, self.listed(platform))
            prompts[key] = index_of(usable, self.bundled, "skills_list" in toolbox.tools)
        return prompts[key]

    def _by_command(self) -> dict[str, Skill]:
        if (views := self._views).by_command is None:
            # Of two skills with one command, the first by name has it.
            views.by_command = {command_name(skill.name): skill for skill in reversed(self.listed(""))}
        return views.by_command

    def _disabled(self, platform: str) -> set[str]:
        section = self._settings.now.skills
        return {name.strip() for name in (*section.disabled, *section.platform_disabled.get(platform, ()))}


def command_name(name: str) -> str:
    """Return the slash command, without its slash, for a skill of this name."""
    return "-".join(re.findall(r"[^\W_]+", name.lower()))


def _usable_with(toolbox: Toolbox, skills: list[Skill]) -> list[Skill]:
    """Return the skills whose required tools are offered, and that are no fallback for an offered tool."""
    offered = {*toolbox.tools, *(tool.toolset for tool in toolbox.tools.values())}
    offered |= {toolset for name, toolset in SECOND_TOOLSETS.items() if name in offered}
    # A fallback for `web` is a way to search, which a turn that can only fetch pages still needs.
    replacing = offered if "web_search" in offered else offered - {"web"}
    return [
        each for each in skills if offered >= set(each.requires) and replacing.isdisjoint(each.fallback_for)
    ]
