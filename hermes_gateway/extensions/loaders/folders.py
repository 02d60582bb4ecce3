"""Find and load hook folders, each of which holds a HOOK.yaml and a handler.py."""

import inspect
import re
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal

from msgspec import Meta

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import read_yaml
from hermes_gateway.config.paths import shipped_folder
from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.loaders.sources import Package, Sources, manifest_in, subfolders
from hermes_gateway.extensions.loaders.subscriptions import salvage, salvage_text, subscribe, with_handler
from hermes_gateway.extensions.runtime.loop_thread import LoopThread
from hermes_gateway.hooks.extension import DEFAULT_TIMEOUT, Candidate, Extension, ExtensionLoadError
from hermes_gateway.hooks.options import Options

BUILTIN = "(builtin)"
DEFAULT_MEMORY_MB = 256

#: Loads a hook in a process of its own, given its memory limit in MB and its timeout in seconds.
IsolatedLoader = Callable[[Extension, Sources, int, float], Awaitable[Extension]]


class Manifest(Options, frozen=True, kw_only=True):
    """The keys of HOOK.yaml."""

    name: str = ""
    description: str = ""
    events: tuple[str, ...] = ()
    isolation: Literal["thread", "process", "none"] = "thread"
    memory_mb: Annotated[int, Meta(ge=64, le=1 << 20)] | None = None


def find_hook_folders(settings: Settings, load_isolated: IsolatedLoader) -> list[Candidate]:
    """Return the hooks of the home folder, after the built-in `boot-md` unless one of them replaces it."""
    found = [read_folder(folder, load_isolated) for folder in subfolders(settings.home.hooks)]
    if any(each.declared.name == "boot-md" for each in found):
        return found
    boot = read_folder(shipped_folder("hooks_builtin") / "boot-md", load_isolated)
    boot.declared.path = BUILTIN
    if not settings.gateway.boot_md:
        boot.declared.disabled = "gateway.boot_md is false"
    return [boot, *found]


def read_folder(folder: Path, load_isolated: IsolatedLoader) -> Candidate:
    """Read one hook without running its code. A mistake in it becomes the error of the candidate."""
    declared = Extension(kind="hook", id=folder.name, name=folder.name, path=str(folder))
    sources, manifest = None, Manifest()
    try:
        path = manifest_in(folder, "hook.yaml", "hook.yml") or folder / "HOOK.yaml"
        sources = Sources(folder, path)
        declared.scripts = sources.links
        manifest = _declare(declared, path)
        if "handler.py" not in sources.files:
            raise ExtensionLoadError(
                f"{folder / 'handler.py'} is missing. Create it, with `def handle(event_type, context)`."
            )
    except (ExtensionLoadError, OSError) as error:
        declared.error = declared.error or str(error)
    load = partial(_load, declared, sources, manifest, load_isolated)
    if sources is None:
        return Candidate(declared, declared.error, load)
    return Candidate(declared, sources.fingerprint, load)


def _declare(hook: Extension, path: Path) -> Manifest:
    """Fill in the hook from the manifest at `path`, as far as that can be read."""
    if not path.is_file():
        raise ExtensionLoadError(
            f"{path} is missing. Create it, with a line such as `events: [agent:start]`."
        )
    file = None
    try:
        file = read_yaml(path)
        manifest = file.convert(Manifest)
    except ConfigError as error:
        hook.error = f"invalid HOOK.yaml: {error}"
        named_events, flags = salvage_text(path)
        events, options = salvage(file, file.data) if file else ((), Options(**flags))
        subscribe(hook, events or named_events, options, file.location_of("events") if file else str(path))
        hook.disabled = "" if options.enabled else f"{path}: enabled is false"
        return Manifest()
    hook.name, hook.description = manifest.name or hook.name, manifest.description
    if not manifest.enabled:
        hook.disabled = f"{file.location_of('enabled')}: enabled is false"
    if not manifest.events:
        location = file.location_of("event") if "event" in file.data else path
        cure = "Rename `event` to `events`." if "event" in file.data else "Add `events: [agent:start]`."
        raise ExtensionLoadError(f"no events declared: {location}: {cure}")
    hook.problems += file.warnings
    if manifest.memory_mb and manifest.isolation != "process":
        hook.problems.append(
            f"{file.location_of('memory_mb')}: memory_mb needs `isolation: process`. Add that."
        )
    subscribe(hook, manifest.events, manifest, file.location_of("events"))
    return manifest


async def _load(
    declared: Extension, sources: Sources | None, manifest: Manifest, load_isolated: IsolatedLoader
) -> Extension:
    assert sources is not None
    if manifest.isolation == "process":
        memory_mb = manifest.memory_mb or DEFAULT_MEMORY_MB
        return await load_isolated(declared, sources, memory_mb, manifest.timeout or DEFAULT_TIMEOUT)
    if declared.path != BUILTIN:
        child_causes.pass_to_children()
    package = package_of(declared, sources)
    loop_thread = LoopThread(declared.name)

    def release() -> None:
        loop_thread.close()
        package.forget()

    try:
        module = await loop_thread.run(package.load)
        handler = loop_thread.handler(handle_of(module))
    except BaseException:
        release()
        raise
    unload = vars(module).get("unload")
    return with_handler(
        declared,
        handler,
        unload=partial(loop_thread.run, unload) if callable(unload) else None,
        release=release,
    )


def package_of(hook: Extension, sources: Sources) -> Package:
    return Package("hermes_hook_" + re.sub(r"[^\w-]", "_", hook.name), sources, "handler.py")


def handle_of(module: ModuleType) -> Any:
    """Return the module's `handle` function. Raises `ExtensionLoadError` if it has no usable one."""
    cure = "Define `def handle(event_type, context)` at the top level."
    handle = vars(module).get("handle")
    if not callable(handle):
        near = [name for name, value in vars(module).items() if "handle" in name.lower() and callable(value)]
        cure = f"Rename `{near[0]}` to `handle`." if near else cure
        raise ExtensionLoadError(f"no 'handle' function found in {module.__file__}. {cure}")
    try:
        inspect.signature(handle).bind("event", {})
    except TypeError:
        line = handle.__code__.co_firstlineno if inspect.isfunction(handle) else 1
        raise ExtensionLoadError(
            f"{module.__file__}:{line}: `handle` cannot take two arguments. {cure}"
        ) from None
    return handle
