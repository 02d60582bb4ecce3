"""What the front matter of a SKILL.md declares. People write it by hand, so no mistake in it is fatal."""

import os
import re
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

#: Every scalar stays text, so a skill may be called `no` or `2048`.
_Loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_FRONT_MATTER = re.compile(r"---[^\n]*\n(.*?)^---[^\n]*", re.DOTALL | re.MULTILINE)
_QUOTED = re.compile(r"""\A(['"])(.*)\1\Z""", re.DOTALL)
_THIS_SYSTEM = {"darwin", "macos"} if sys.platform == "darwin" else {sys.platform}
#: For each of the `environments` that can be told, the files of which one exists inside it.
_SIGNS_OF_ENVIRONMENT = {"docker": ("/.dockerenv", "/run/.containerenv"), "s6": ("/run/s6",), "kanban": ()}


@dataclass(frozen=True, slots=True)
class Skill:
    """One SKILL.md, and the conditions under which it applies."""

    name: str
    path: Path
    description: str = ""
    #: The folders between the folder of skills and its own, such as `devops`.
    category: str = ""
    tags: tuple[str, ...] = ()
    suits_this_system: bool = True
    #: False hides it from lists, but it can still be read by name.
    suits_this_environment: bool = True
    #: Tools and toolsets. It is listed only to a turn that has all of these.
    requires: tuple[str, ...] = ()
    #: Tools and toolsets. It is listed only to a turn that has none of these.
    fallback_for: tuple[str, ...] = ()
    #: The environment variables that its commands use, and whether each is required.
    variables: dict[str, bool] = field(default_factory=dict)
    #: For those of the variables that say so, what the value is and where to get it.
    variable_help: dict[str, str] = field(default_factory=dict)
    #: Relative to the home folder.
    credential_files: tuple[str, ...] = ()
    #: Its keys under `skills.config`, with their defaults.
    config: dict[str, str] = field(default_factory=dict)


def parse_skill(path: Path, text: str) -> Skill:
    """Return what a skill declares. `text` is the start of its file, with plain line ends."""
    block = _FRONT_MATTER.match(text)
    header = _front_matter(block[1]) if block else {}
    prose = re.search(r"^[ \t]*[^#\s].*", text[block.end() if block else 0 :], re.MULTILINE)
    name = one_line(header.get("name"))[:64]
    # What is left of a broken line, such as a lone bracket, is no name.
    if not re.search(r"\w", name):
        name = path.parent.name if path.stem == "SKILL" else path.stem
    hermes = _section(_section(header.get("metadata")).get("hermes"))
    systems = {word.lower() for word in _words(header.get("platforms"))}
    environments = [word.lower() for word in _words(header.get("environments"))]
    credential_files = _entries(header.get("required_credential_files"), "path")
    config = _entries(hermes.get("config"), "key")
    variables = _variables(header)
    return Skill(
        name=name,
        path=path,
        description=(one_line(header.get("description")) or one_line(prose and prose[0]))[:1024],
        tags=_words(hermes.get("tags")) + _words(header.get("tags")),
        suits_this_system=not systems or bool(systems & _THIS_SYSTEM),
        suits_this_environment=not environments or any(map(_may_be_inside, environments)),
        requires=_words(hermes.get("requires_tools")) + _words(hermes.get("requires_toolsets")),
        fallback_for=_words(hermes.get("fallback_for_tools")) + _words(hermes.get("fallback_for_toolsets")),
        variables={name: not _is_true(entry.get("optional")) for name, entry in variables.items()},
        variable_help={name: told for name, entry in variables.items() if (told := _help_in(entry))},
        credential_files=tuple(credential_files),
        config={key: one_line(entry.get("default")) for key, entry in config.items()},
    )


def missing_parts(text: str) -> list[str]:
    """Return, in words, what a SKILL.md lacks of a name, a description and instructions."""
    if not (block := _FRONT_MATTER.match(text)):
        return ["a header"]
    header = _front_matter(block[1])
    missing = [f"`{key}` in its header" for key in ("name", "description") if not one_line(header.get(key))]
    return missing if text[block.end() :].strip() else [*missing, "instructions after its header"]


def one_line(value: object) -> str:
    """Return a text value on one line, or an empty string for null and for any other type."""
    return " ".join(value.split()) if isinstance(value, str) and value not in ("null", "~") else ""


def _front_matter(text: str) -> dict[str, Any]:
    """Parse YAML. If that fails, each key is read by itself, and a broken one is taken as plain text."""
    if header := _mapping_in(text):
        return header
    for entry in re.split(r"\n(?=\w)", textwrap.dedent(text.expandtabs(2))):
        key, _, value = entry.partition(":")
        header |= _mapping_in(entry) or {key.strip(): _QUOTED.sub(r"\2", value.strip())}
    return header


def _mapping_in(text: str) -> dict[str, Any]:
    try:
        return _section(yaml.load(text, _Loader))
    except (yaml.YAMLError, RecursionError):
        return {}


def _section(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _words(value: object) -> tuple[str, ...]:
    return tuple(word for each in _as_list(value) for word in re.findall(r"\w[\w-]*", one_line(each)))


def _entries(value: object, *name_keys: str) -> dict[str, dict[str, Any]]:
    """Return a list's items by name. Each is a bare name, or a section that has one of `name_keys`."""
    sections = (each if isinstance(each, dict) else {name_keys[0]: each} for each in _as_list(value))
    return {name: each for each in sections for key in name_keys if (name := one_line(each.get(key)))}


def _variables(header: dict[str, Any]) -> dict[str, dict[str, Any]]:
    entries = (
        _entries(_section(header.get("prerequisites")).get("env_vars"), "name")
        | _entries(_section(header.get("setup")).get("collect_secrets"), "env_var")
        | _entries(header.get("required_environment_variables"), "name", "env_var")
    )
    return {name: entry for name, entry in entries.items() if name.isidentifier()}


def _is_true(value: object) -> bool:
    return one_line(value).lower() in ("true", "yes", "on")


def _help_in(entry: dict[str, Any]) -> str:
    return ". ".join(filter(None, (one_line(entry.get(key)) for key in ("prompt", "help", "provider_url"))))


def _may_be_inside(environment: str) -> bool:
    signs = _SIGNS_OF_ENVIRONMENT.get(environment)
    return signs is None or any(map(os.path.exists, signs))
