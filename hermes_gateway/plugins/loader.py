"""Loading plugins: importing each one's code, and calling its `register`.

The extension manager is handed one candidate for each plugin on disk, and loads a candidate whenever its
fingerprint has changed.
"""

import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, ClassVar

from hermes_gateway.config.settings import Settings
from hermes_gateway.extensions import child_causes
from hermes_gateway.extensions.loaders.sources import Package
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Subscription
from hermes_gateway.hooks.extension import Candidate, Extension, ExtensionLoadError
from hermes_gateway.hooks.options import Options
from hermes_gateway.plugins.callbacks import with_one_dict
from hermes_gateway.plugins.context import PluginContext
from hermes_gateway.plugins.discovery import discover
from hermes_gateway.plugins.manifest import FoundPlugin
from hermes_gateway.plugins.own_settings import OwnSettings
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.plugins.presence import memory_provider

NAMESPACE = "hermes_plugins"
#: A call of `register_hook` in source code: the event's name, and the arguments after it.
_REGISTRATION = re.compile(rb"""register_hook\(\s*(?:hook_name=)?["']([\w:*]+)["']([^()]{0,300})""")


class _PluginsPackage(ModuleType):
    """`hermes_plugins`. It looks its submodules up on each use, so it keeps no old version alive."""

    __path__: ClassVar[list[str]] = []  # type: ignore[misc]

    def __getattr__(self, name: str) -> ModuleType:
        if module := sys.modules.get(f"{NAMESPACE}.{name}"):
            return module
        raise AttributeError(f"no plugin called {name} is loaded")


class PluginLoader:
    """Finds the plugins for the extension manager, and loads each version that the manager asks for."""

    def __init__(
        self,
        make_plugin: Callable[[FoundPlugin, OwnSettings], Plugin],
        make_context: Callable[[Plugin], PluginContext],
    ) -> None:
        self._make_plugin = make_plugin
        self._make_context = make_context
        #: The key and the `ctx` of each version that is loading or loaded, oldest first.
        self._contexts: list[tuple[str, PluginContext]] = []
        self._own_settings: dict[str, OwnSettings] = {}
        #: For each installed module, the fingerprint that it was imported with.
        self._imported: dict[str, str] = {}

    def find(self, settings: Settings) -> list[Candidate]:
        """Return a candidate for each plugin, and for each name in `plugins.enabled` that has none."""
        plugins = discover(settings)
        candidates = [self._candidate(found, settings) for found in plugins]
        unknown = [
            name for name in settings.plugins.enabled or () if not any(it.is_called(name) for it in plugins)
        ]
        return candidates + [self._missing_candidate(name, settings) for name in dict.fromkeys(unknown)]

    def context_of(self, key: str) -> PluginContext | None:
        """Return the `ctx` of the newest version of the extension with this key, if that is a plugin."""
        return next((context for owner, context in reversed(self._contexts) if owner == key), None)

    def _candidate(self, found: FoundPlugin, settings: Settings) -> Candidate:
        declared, values = found.declared, found.entry.get("settings")
        own = self._own_settings.setdefault(
            found.entry_key, OwnSettings(settings.home, found.entry_key, values)
        )
        if declared.error:
            declared.subscriptions = _guards(found)
        inputs = (
            found.fingerprint,
            declared.error,
            declared.disabled,
            {key: value for key, value in found.entry.items() if key != "settings"},
            own.version(values),
            [settings.environment.get(name) for name in found.manifest.variables],
            settings.plugins.hook_callback_timeout,
            found.is_called(memory_provider(settings)),
        )
        fingerprint = hashlib.sha256(repr(inputs).encode()).hexdigest()
        return Candidate(declared, fingerprint, partial(self._load, found, own))

    def _missing_candidate(self, name: str, settings: Settings) -> Candidate:
        why = f"it is in plugins.enabled, but neither in {settings.home.plugins} nor installed"

        async def load() -> Extension:
            raise ExtensionLoadError(why)

        return Candidate(Extension(kind="plugin", id=name, name=name, disabled=why), why, load)

    async def _load(self, found: FoundPlugin, own_settings: OwnSettings) -> Extension:
        child_causes.pass_to_children()
        plugin = self._make_plugin(found, own_settings)
        context = self._make_context(plugin)
        self._contexts.append(known := (plugin.extension.key, context))
        plugin.on_release.append(partial(self._contexts.remove, known))
        try:
            module, register = await plugin.pool.run(partial(self._import, plugin))
            if register:
                await plugin.pool.run(partial(register, context))
            await plugin.pool.run(partial(_register_declared, plugin, module, context, bool(register)))
        except BaseException:
            # Its guards stay subscribed without their code, so that they can fail closed.
            registered = [Subscription(it.pattern, None, it.options) for it in plugin.extension.subscriptions]
            found.declared.subscriptions = [*registered, *_guards(found)]
            plugin.release()
            raise
        if plugin.on_unload:
            plugin.extension.unload = plugin.unload
        plugin.pool.dismiss_idle()
        plugin.is_loaded = True
        return plugin.extension

    def _import(self, plugin: Plugin) -> tuple[ModuleType, Any]:
        """Import the plugin. Return its module, and its `register` if it has one."""
        found = plugin.found
        if found.sources is None:
            return self._import_installed(found)
        sys.modules.setdefault(NAMESPACE, _PluginsPackage(NAMESPACE))
        name = re.sub(r"\W", "_", found.manifest.key.replace("/", "__"))
        package = Package(f"{NAMESPACE}.{name}", found.sources, found.main)
        plugin.on_release.append(package.forget)
        module = package.load()
        is_declared = found.handlers and found.main != "__init__.py"
        return module, None if is_declared else vars(module).get("register")

    def _import_installed(self, found: FoundPlugin) -> tuple[ModuleType, Any]:
        """Import a package's entry point, afresh if the package has been installed again meanwhile."""
        name, _, attribute = found.main.partition(":")
        if self._imported.setdefault(name, found.fingerprint) != found.fingerprint:
            self._imported[name], top = found.fingerprint, name.partition(".")[0]
            for loaded in [each for each in list(sys.modules) if each.partition(".")[0] == top]:
                del sys.modules[loaded]
        importlib.invalidate_caches()
        target: Any = importlib.import_module(name)
        module = target
        for part in filter(None, attribute.split(".")):
            target = getattr(target, part)
        return module, target if inspect.isroutine(target) else getattr(target, "register", None)


def _register_declared(
    plugin: Plugin, module: ModuleType, context: PluginContext, has_register: bool
) -> None:
    """Register what a plugin offers without calling `ctx`. Raise if it turns out to offer nothing at all."""
    found = plugin.found
    _subscribe_declared_handlers(plugin, module)
    _register_provider_classes(plugin, module, context, has_register)
    if not (has_register or plugin.extension.provides or plugin.extension.subscriptions):
        if found.handlers and plugin.extension.problems:
            raise ExtensionLoadError(" ".join(plugin.extension.problems))
        if not found.handlers:
            raise ExtensionLoadError(
                f"no 'register' function found in {module.__file__}. Define `def register(ctx)`, "
                "or list `event` and `handler` pairs under `hooks` in plugin.yaml."
            )
    if callable(unload := vars(module).get("unload")):
        plugin.on_unload.append(unload)


def _subscribe_declared_handlers(plugin: Plugin, module: ModuleType) -> None:
    found = plugin.found
    for declared in found.handlers:
        if callable(handler := vars(module).get(declared.handler)):
            function = with_one_dict(handler, declared.event)
            plugin.subscribe(declared.event, function, handler, declared.options, declared.location)
            continue
        problem = (
            f"{declared.location}: {found.main} has no function `{declared.handler}`. "
            "Define it, or correct the name."
        )
        plugin.report(problem)
        # A guard that is missing fails closed like one that raises.
        if _guard_options(found, declared.options).fail_closed:
            raise ExtensionLoadError(problem)


def _register_provider_classes(
    plugin: Plugin, module: ModuleType, context: PluginContext, has_register: bool
) -> None:
    """Register a memory provider or a context engine that the module merely defines as a class."""
    provides, package = plugin.extension.provides, module.__name__.partition(".")[0]
    values = list(vars(module).values())
    classes = [value for value in values if isinstance(value, type) and not inspect.isabstract(value)]
    own_classes = [kind for kind in classes if kind.__module__.partition(".")[0] == package]
    is_chosen = plugin.found.is_called(memory_provider(plugin.settings.now))
    for kind in reversed(own_classes):
        bases = {base.__name__ for base in kind.__mro__[1:]}
        is_memory = "MemoryProvider" in bases or {"store", "retrieve", "search"} <= set(dir(kind))
        if is_memory and is_chosen and "memory_providers" not in provides:
            context.register_memory_provider(kind())
        elif "ContextEngine" in bases and not has_register and "context_engines" not in provides:
            context.register_context_engine(kind())


def _guard_options(found: FoundPlugin, own: dict[str, Any]) -> Options:
    written = found.options | own | found.overrides
    return Options(when=written.get("when"), fail_closed=written.get("fail_closed"))


def _guards(found: FoundPlugin) -> list[Subscription]:
    """Return what a plugin that cannot load would have subscribed to, so that it can still fail closed."""
    listed = found.manifest.hooks if isinstance(found.manifest.hooks, list) else []
    wanted: list[tuple[str, dict[str, Any]]] = [(each.event, each.options) for each in found.handlers]
    wanted += [(name, {}) for name in (*listed, *found.manifest.provides_hooks) if isinstance(name, str)]
    for source in found.sources.files.values() if found.sources else ():
        for name, rest in _REGISTRATION.findall(source):
            stated = re.search(rb"fail_closed\s*=\s*(True|False)", rest)
            wanted.append((name.decode(), {"fail_closed": stated[1] == b"True"} if stated else {}))
    # One callback's own options count over a bare mention of its event.
    with_options = {name for name, own in wanted if own}
    return [
        Subscription(name, None, _guard_options(found, own))
        for name, own in wanted
        if not catalog.why_never_fires(name) and (own or name not in with_options)
    ]
