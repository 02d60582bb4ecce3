"""What is known of a plugin before any of its code runs."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from msgspec import Struct

from hermes_gateway.config.convert import Converter, is_blank, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile, read_yaml
from hermes_gateway.extensions.loaders.sources import Sources, manifest_in
from hermes_gateway.extensions.loaders.subscriptions import salvage_text
from hermes_gateway.hooks.extension import Extension, ExtensionLoadError
from hermes_gateway.hooks.options import Options

MANIFESTS = ("plugin.yaml", "plugin.yml")


class DeclaredHandler(Struct, frozen=True):
    """A function of the entry file, and the event that it takes as one dict."""

    event: str
    handler: str
    options: dict[str, Any]
    #: The manifest's file and line, for messages.
    location: str


class _Variable(Struct):
    name: str


class Manifest(Struct, kw_only=True):
    """The contents of plugin.yaml, which a plugin sees as `ctx.manifest`."""

    name: str = ""
    version: str = ""
    description: str = ""
    author: Any = ""
    kind: str = ""
    entry: str = ""
    hooks: Any = ()
    provides_hooks: tuple[Any, ...] = ()
    provides_tools: tuple[Any, ...] = ()
    requires_env: tuple[str | _Variable, ...] = ()
    #: These two are not read from the file. They are the plugin's folder, and its name in config.yaml.
    path: str = ""
    key: str = ""

    @property
    def variables(self) -> list[str]:
        """The names of the environment variables that the plugin requires."""
        return [each if isinstance(each, str) else each.name for each in self.requires_env]


class FoundPlugin(Struct, eq=False):
    """A plugin in a folder or an installed package, with its manifest and its settings."""

    #: The plugin as the extension manager sees it before loading.
    #: Its `id` is its folder's name, which stays the same while the manifest is being edited.
    declared: Extension
    manifest: Manifest
    #: `home`, `project` or `installed`.
    origin: str
    #: The fields of `Options` that the manifest sets.
    options: dict[str, Any] = {}
    handlers: list[DeclaredHandler] = []
    sources: Sources | None = None
    #: What to import: a file of `sources`, or an entry point's `module:function`.
    main: str = ""
    fingerprint: str = ""
    #: Its section of `plugins.entries`, and the options that are set there.
    entry_key: str = ""
    entry: dict[str, Any] = {}
    overrides: dict[str, Any] = {}

    #: It is on only because config.yaml has no list of plugins.
    is_on_by_default: bool = False

    def is_called(self, name: str) -> bool:
        """Whether `name` means this plugin, by its manifest's name or its folder's."""
        names = (self.manifest.key, self.declared.name, self.declared.id, self.declared.id.rpartition("/")[2])
        return plain_key(name) in map(plain_key, names)

    @property
    def is_memory_provider(self) -> bool:
        """Whether the manifest says so. If it names no `kind`, the start of the source decides."""
        if self.manifest.kind or self.sources is None:
            return self.manifest.kind == "exclusive"
        start = self.sources.files.get(self.main, b"")[:8192]
        return b"MemoryProvider" in start or b"register_memory_provider" in start


def options_in(values: Any, subject: str) -> dict[str, Any]:
    """Return the fields of `Options` that `values` sets. A `ConfigError` for a bad one names `subject`."""
    converter = Converter(lambda keys: ".".join(map(str, (subject, *keys))), [])
    return converter.fields(Options, values, ())


def read_folder(folder: Path, label: str, origin: str) -> FoundPlugin:
    """Read a plugin's manifest and sources. A failure is not raised, but left in `declared.error`."""
    declared = Extension(kind="plugin", id=label, name=folder.name, path=str(folder))
    found = FoundPlugin(declared, Manifest(), origin)
    try:
        path = manifest_in(folder, *MANIFESTS)
        found.sources = sources = Sources(folder, path)
        found.fingerprint, declared.scripts = sources.fingerprint, sources.links
        if path:
            _read_manifest(found, path)
        found.main = _main_file(found, sources)
    except (ExtensionLoadError, OSError) as error:
        declared.error = str(error)
    manifest = found.manifest
    declared.name = manifest.name = manifest.name or folder.name
    declared.description, manifest.path = manifest.description, str(folder)
    manifest.key = label if "/" in label else manifest.name
    return found


def _read_manifest(found: FoundPlugin, path: Path) -> None:
    try:
        file = read_yaml(path)
        found.manifest = Manifest(**file.converter.fields(Manifest, file.data, (), skip=("path", "key")))
        found.options = file.converter.fields(Options, file.data, ())
        found.handlers = _handlers(file, found.manifest.hooks)
    except ConfigError as error:
        # Settings know it by its name, which is most likely not on the line that is wrong.
        name = re.search(r"""(?m)^name:[ \t]*["']?([\w.-]+)""", path.read_text("utf-8-sig", "replace"))
        found.manifest.name = found.manifest.name or (name[1] if name else "")
        found.manifest.provides_hooks, found.options = salvage_text(path)
        raise ExtensionLoadError(f"invalid {path.name}: {error}") from None
    found.declared.problems += file.warnings
    if file.data.get("isolation") == "process":
        found.declared.problems.append(
            f"{file.location_of('isolation')}: only hook folders can run in a process of their own. "
            "Remove it."
        )


def _handlers(file: YamlFile, hooks: Any) -> list[DeclaredHandler]:
    """Return the handlers that `hooks` declares. Plain event names there only document a plugin."""
    handlers = []
    if isinstance(hooks, dict) and "event" not in map(plain_key, hooks):
        hooks = [{"event": event, "handler": handler} for event, handler in hooks.items()]
    for at, item in enumerate(hooks if isinstance(hooks, list) else [hooks]):
        if isinstance(item, dict):
            location = file.location_of("hooks", at)
            item = {plain_key(key): value for key, value in item.items()}
            if any(is_blank(item.get(key)) for key in ("event", "handler")):
                raise ConfigError(f"{location}: each of `hooks` needs an `event` and a `handler`.")
            options = file.converter.fields(Options, item, ("hooks", at))
            handlers.append(
                DeclaredHandler(str(item["event"]).strip(), str(item["handler"]).strip(), options, location)
            )
    return handlers


def _main_file(found: FoundPlugin, sources: Sources) -> str:
    """Return the name of the file to import."""
    if entry := found.manifest.entry:
        stem = Path(entry.partition(":")[0]).as_posix().removesuffix(".py")
        choices = [f"{stem}.py", f"{stem}/__init__.py"]
        cure = "Create it, or correct `entry` in plugin.yaml."
    else:
        choices = ["__init__.py", "main.py"] if found.handlers else ["__init__.py"]
        cure = "Create it, with `def register(ctx)`, or name another file as `entry` in plugin.yaml."
    for choice in choices:
        if choice in sources.files:
            return choice
    raise ExtensionLoadError(f"{sources.folder / choices[0]} is missing. {cure}")
