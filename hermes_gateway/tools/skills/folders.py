"""Finding skills in `skills/` and in `skills.external_dirs`, and the names by which each can be asked for."""

import contextlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.skills import MATERIAL_FOLDERS, SKIPPED_FOLDERS
from hermes_gateway.config.text_file import read_text
from hermes_gateway.tools import files
from hermes_gateway.tools.base import PolicyContext, ToolError
from hermes_gateway.tools.policy.path_rule import entries, resolve, within
from hermes_gateway.tools.skills.front_matter import Skill, parse_skill

log = structlog.get_logger("hermes.skills")

#: The most folders that are searched under each root, since a link may lead to a whole disk.
MAX_FOLDERS = 20_000
MAX_LINKED_FILES = 100
_HEADER_BYTES = 32 << 10
_NOT_SKILLS = ("DESCRIPTION.md", "README.md")


@dataclass
class FoundSkills:
    """The skills on disk that suit this operating system. Of two with one name, the first counts."""

    by_name: dict[str, Skill] = field(default_factory=dict)
    #: The same skills by folder name and by path, as jobs and other skills may name them.
    by_alias: dict[str, Skill] = field(default_factory=dict)
    #: The names of those that hermes-agent copied into the home folder.
    bundled: set[str] = field(default_factory=set)
    #: The symbolic links in the folders of skills. What they lead to is as much a skill as the rest.
    links: list[Path] = field(default_factory=list)


def find_skills(settings: Settings, unchanged: Iterable[Skill] = ()) -> FoundSkills:
    """Search the folders of skills, and read all but the `unchanged`. This blocks, so call it on a thread."""
    known = {skill.path: skill for skill in unchanged}
    found = FoundSkills()
    with contextlib.suppress(ConfigError):
        manifest = read_text(settings.home.root / "skills" / ".bundled_manifest", missing_ok=True)
        found.bundled = {line.partition(":")[0].strip() for line in manifest.splitlines()}
    for root in settings.skills.folders(settings.home):
        found.links += _links_in(root, resolve(str(settings.workspace)))
        # A copy in a hidden folder must not take the name of the skill in use.
        for path in sorted(_skill_files(root), key=lambda each: "/." in str(each).removeprefix(str(root))):
            skill = known.get(path) or read_skill(path, settings)
            if not skill.suits_this_system:
                continue
            location = path.parent if path.name == "SKILL.md" else path.with_suffix("")
            from_root = str(location)[len(str(root)) + 1 :]
            if (category := os.path.dirname(from_root)) != skill.category:
                skill = replace(skill, category=category)
            for alias in (location.name, from_root or ".", str(location)):
                found.by_alias.setdefault(alias, skill)
            if path.name == "SKILL.md" and (first := found.by_name.setdefault(skill.name, skill)) != skill:
                log.info("A skill's name is taken, so it is not listed", path=str(path), by=str(first.path))
    return found


def read_skill(path: Path, settings: Settings) -> Skill:
    """Read a skill's front matter. A file that cannot be read gives a skill with only a name."""
    try:
        real = resolve(str(path.absolute()))
        # Its first line may go into the prompt, which must not happen to a credential that it links to.
        if path.is_symlink() and (reason := files.rule_for(PolicyContext(settings=settings)).reading(real)):
            raise ToolError(f"{real} {reason}")
        start = files.read_start(real, settings.home, _HEADER_BYTES)
    except (OSError, ToolError) as error:
        log.warning("Could not read a skill", path=str(path), error=str(error))
        start = b""
    return parse_skill(path, as_text(start))


def as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")


def linked_files(folder: str) -> dict[str, list[str]]:
    """Return a skill's other files by kind, as paths from its folder. This blocks."""
    linked: dict[str, list[str]] = {}
    for kind in MATERIAL_FOLDERS:
        for inner, folders, names in os.walk(os.path.join(folder, kind)):
            folders[:] = sorted(set(folders) - SKIPPED_FOLDERS)
            paths = linked.setdefault(kind, [])
            paths += [os.path.relpath(os.path.join(inner, name), folder) for name in sorted(names)]
            if len(paths) >= MAX_LINKED_FILES:
                del paths[MAX_LINKED_FILES:]
                break
    return linked


def _links_in(root: Path, workspace: str) -> Iterator[Path]:
    """Yield the links at any depth, also those behind other links and those that lead nowhere yet."""
    pending, seen = [str(root)], {resolve(str(root))}
    while pending and len(seen) <= MAX_FOLDERS:
        for entry in entries(pending.pop()):
            if entry.name in SKIPPED_FOLDERS:
                continue
            real = resolve(entry.path) if entry.is_symlink() else entry.path
            # A skill may point to where its work is done, and that does not make the workspace a skill.
            if within(workspace, real) and not set(MATERIAL_FOLDERS).isdisjoint(entry.path.split("/")):
                continue
            if entry.is_symlink():
                yield Path(entry.path)
            if real not in seen and os.path.isdir(real):
                seen.add(real)
                pending.append(real)


def _skill_files(root: Path) -> Iterator[Path]:
    """Yield each SKILL.md, and each Markdown file outside any skill, which is an older form of skill."""
    seen: set[str] = set()
    inside_a_skill: set[str] = set()
    for folder, folders, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if len(seen) > MAX_FOLDERS:
            log.warning(f"Only the first {MAX_FOLDERS} folders of {root} were searched for skills")
            return
        folders[:] = sorted(set(folders) - SKIPPED_FOLDERS)
        if "SKILL.md" in names:
            folders[:] = [name for name in folders if name not in MATERIAL_FOLDERS]
            inside_a_skill.add(folder)
            yield Path(folder, "SKILL.md")
        elif os.path.dirname(folder) in inside_a_skill:
            inside_a_skill.add(folder)
        else:
            loose = (name for name in sorted(names) if name.endswith(".md") and name not in _NOT_SKILLS)
            yield from (Path(folder, name) for name in loose)
