"""Finding plugins in folders and installed packages, and deciding which of them are on."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions.loaders.sources import subfolders
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.plugins.manifest import MANIFESTS, FoundPlugin, Manifest, options_in, read_folder
from hermes_gateway.plugins.presence import memory_provider, names_any_plugin

ENTRY_POINT_GROUP = "hermes_agent.plugins"


def discover(settings: Settings, *, everything: bool = False) -> list[FoundPlugin]:
    """Return the plugins in running order, each marked as on or off. No plugin's code runs.

    An installed package is off unless config.yaml names it, so packages are searched only if that names
    some plugin, or with `everything`.
    """
    plugins = list(_in_folder(settings.home.plugins, "home"))
    if settings.is_set("HERMES_ENABLE_PROJECT_PLUGINS"):
        project = Path.cwd() / ".hermes" / "plugins"
        # Started in `~`, the project's folder is the home's.
        if project.resolve() != settings.home.plugins.resolve():
            plugins += _in_folder(project, "project")
    if everything or names_any_plugin(settings):
        plugins += _installed(settings.home.libraries)
    plugins = list({found.declared.id: found for found in plugins}.values())
    last = {found.manifest.key: found for found in plugins}
    for found in plugins:
        _apply_settings(found, settings)
        if (other := last[found.manifest.key]) is not found:
            found.declared.disabled = f"{other.declared.path} has the same name and replaces it"
    return plugins


def _in_folder(root: Path, origin: str) -> Iterator[FoundPlugin]:
    """Yield the plugins in `root`. A subfolder may be a category that holds several of them."""
    for folder in subfolders(root):
        members = [] if _is_plugin(folder) else list(filter(_is_plugin, subfolders(folder)))
        yield from (read_folder(member, f"{folder.name}/{member.name}", origin) for member in members)
        # Anything else is data that a plugin keeps here.
        if not members and (_is_plugin(folder) or any(folder.glob("*.py"))):
            yield read_folder(folder, folder.name, origin)
    for path in sorted(root.glob("[!._]*.py")):
        error = f"{path}: a plugin is a folder. Move this file to {root / path.stem / '__init__.py'}."
        declared = Extension(kind="plugin", id=path.name, name=path.stem, path=str(path), error=error)
        yield FoundPlugin(declared, Manifest(name=path.stem, key=path.name), origin)


def _is_plugin(folder: Path) -> bool:
    """Whether the folder has a manifest or `__init__.py`. An unreadable one counts, so it is reported."""
    try:
        return any(name.lower() in (*MANIFESTS, "__init__.py") for name in os.listdir(folder))
    except OSError:
        return True


def _installed(libraries: Path) -> Iterator[FoundPlugin]:
    """Yield the plugins that packages declare. importlib.metadata is slow, so it reads only those."""
    seen = set()
    for folder in dict.fromkeys([*sys.path, str(libraries)]):
        for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
            if name.endswith((".dist-info", ".egg-info")) and _mentions_group(f"{folder}/{name}"):
                for found in _entry_points(Path(folder, name)):
                    if found.declared.id not in seen:
                        seen.add(found.declared.id)
                        yield found


def _mentions_group(info: str) -> bool:
    try:
        with open(f"{info}/entry_points.txt", "rb", buffering=0) as file:
            return ENTRY_POINT_GROUP.encode() in file.read()
    except OSError:
        return False


def _entry_points(info: Path) -> Iterator[FoundPlugin]:
    # It is slow to import.
    from importlib.metadata import Distribution

    package = Distribution.at(info)
    version, summary = package.version, package.metadata.get("Summary", "")  # type: ignore[attr-defined]
    for point in package.entry_points.select(group=ENTRY_POINT_GROUP):
        name, path = point.name, str(info.parent / point.module.partition(".")[0])
        declared = Extension(kind="plugin", id=name, name=name, description=summary, path=path)
        manifest = Manifest(name=name, key=name, version=version, description=summary, path=path)
        main = f"{point.module}:{point.attr or ''}"
        installed_at = (info / "entry_points.txt").stat().st_mtime_ns
        yield FoundPlugin(
            declared, manifest, "installed", main=main, fingerprint=f"{info} {main} {installed_at}"
        )


def _apply_settings(found: FoundPlugin, settings: Settings) -> None:
    """Give the plugin its section of `plugins.entries`, and decide whether it is on."""
    declared, entries = found.declared, settings.plugins.entries
    key = found.manifest.key
    key = key if key in entries else next(filter(found.is_called, entries), key)
    found.entry_key, found.entry = key, entries.get(key, {})
    try:
        found.overrides = options_in(found.entry, f"{settings.home.config}: plugins.entries.{key}")
    except ConfigError as error:
        declared.error = declared.error or str(error)
    declared.disabled = _why_off(found, settings)
    missing = [name for name in found.manifest.variables if not settings.environment.get(name)]
    if missing and not declared.disabled:
        reason = f"it needs {', '.join(missing)}. Add that to {settings.home.env}."
        # A guard that fails closed must not be skipped because a key is missing.
        if (found.options | found.overrides).get("fail_closed"):
            declared.error = declared.error or reason
        else:
            declared.disabled = reason


def _why_off(found: FoundPlugin, settings: Settings) -> str:
    """Return why the plugin is off and how to switch it on, or an empty string if it is on."""
    lists, key = settings.plugins, found.manifest.key
    cure = f"`hermes plugins enable {key}` switches it on."
    if settings.is_set("HERMES_SAFE_MODE"):
        return "HERMES_SAFE_MODE is set"
    if any(map(found.is_called, lists.disabled)):
        return f"it is in plugins.disabled. {cure}"
    if found.overrides.get("enabled") is False:
        return f"plugins.entries.{found.entry_key}.enabled is false. {cure}"
    named = (*(lists.enabled or ()), memory_provider(settings))
    if found.overrides.get("enabled") or any(map(found.is_called, filter(None, named))):
        return ""
    if found.is_memory_provider:
        return f"it is a memory provider. `hermes config set memory.provider {found.declared.name}` uses it."
    if found.options.get("enabled") is False:
        return f"its manifest says `enabled: false`. {cure}"
    has_no_list = lists.enabled is None and "_config_version" not in settings.raw
    found.is_on_by_default = has_no_list and found.origin == "home" and "enabled" not in found.options
    if found.is_on_by_default or found.options.get("enabled"):
        return ""
    return f"it is not in plugins.enabled. {cure}"
