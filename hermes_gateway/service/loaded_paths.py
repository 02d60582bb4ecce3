"""The files and folders that a reload reads, described for the watcher.

Each selector takes at least what its loader reads. It leaves out the data, libraries and history that an
extension may keep beside its code, since those can be large and change all the time.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path

from hermes_gateway.config.settings import Settings
from hermes_gateway.config.skills import MATERIAL_FOLDERS, SKIPPED_FOLDERS
from hermes_gateway.extensions.loaders.sources import is_python_source, may_be_extension, may_be_package
from hermes_gateway.extensions.reloading.file_index import Roots, Selection, Selector
from hermes_gateway.plugins.presence import names_any_plugin

Entries = list[os.DirEntry[str]]

_MANIFESTS = ("hook.yaml", "hook.yml", "plugin.yaml", "plugin.yml")


def loaded_paths(settings: Settings, scripts: Iterable[Path]) -> Roots:
    home = settings.home
    # Jobs follow the machine's time zone unless another is set.
    files = (home.config, home.env, home.jobs, "/etc/localtime", *scripts)
    roots: dict[str, Selector | None] = dict.fromkeys(map(str, files))
    if names_any_plugin(settings):
        folders = [each for each in sys.path if str(each).endswith(("site-packages", "dist-packages"))]
        roots |= dict.fromkeys(map(str, (*folders, home.libraries)), _installed_packages)
    if settings.is_set("HERMES_ENABLE_PROJECT_PLUGINS"):
        roots[os.path.join(".hermes", "plugins")] = _plugins
    roots |= dict.fromkeys(map(str, settings.skills.folders(home)), _skills)
    return roots | {str(home.hooks): _hooks, str(home.plugins): _plugins}


def _may_be_folder(entry: os.DirEntry[str]) -> bool:
    """Whether an entry is a folder or a link. A link's target can change while the link does not."""
    return entry.is_symlink() or entry.is_dir()


def _hooks(entries: Entries) -> Selection:
    return [(entry, _sources) for entry in entries if may_be_extension(entry.name) and _may_be_folder(entry)]


def _sources(entries: Entries) -> Selection:
    for entry in entries:
        if is_python_source(entry.name) or entry.name.lower() in _MANIFESTS:
            yield entry, None
        elif may_be_package(entry.name) and _may_be_folder(entry):
            yield entry, _sources


def _plugins(entries: Entries) -> Selection:
    for entry in entries:
        if may_be_extension(entry.name) and (_may_be_folder(entry) or is_python_source(entry.name)):
            yield entry, _plugin_or_group


def _plugin_or_group(entries: Entries) -> Selection:
    if _is_plugin(entries):
        return _sources(entries)
    members = [(entry, _group_member) for entry, _ in _hooks(entries)]
    return [*members, *((entry, None) for entry in entries if is_python_source(entry.name))]


def _group_member(entries: Entries) -> Selection:
    return _sources(entries) if _is_plugin(entries) else ()


def _is_plugin(entries: Entries) -> bool:
    return any(entry.name.lower() in (*_MANIFESTS, "__init__.py") for entry in entries)


def _installed_packages(entries: Entries) -> Selection:
    return [(entry, None) for entry in entries if entry.name.endswith((".dist-info", ".egg-info"))]


def _skills(entries: Entries) -> Selection:
    is_skill = any(entry.name == "SKILL.md" for entry in entries)
    for entry in entries:
        if entry.name == "SKILL.md" or (entry.name.endswith(".md") and not is_skill):
            yield entry, None
        elif entry.name in SKIPPED_FOLDERS or (is_skill and entry.name in MATERIAL_FOLDERS):
            continue
        elif _may_be_folder(entry):
            yield entry, _skills
