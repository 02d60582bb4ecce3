"""Turning each plugin that is found into a candidate, and running its code when it is loaded."""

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
from hermes_gateway.extensions.loaders.sources import Package
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.extension import Candidate, Extension, ExtensionLoadError, Options, Subscription
from hermes_gateway.plugins.callbacks import with_one_dict
from hermes_gateway.plugins.context import PluginContext
from hermes_gateway.plugins.discovery import discover
from hermes_gateway.plugins.manifest import FoundPlugin
from hermes_gateway.plugins.own_settings import OwnSettings
from hermes_gateway.plugins.plugin import Plugin
from hermes_gateway.plugins.presence import memory_provider

NAMESPACE = "hermes_plugins"
_REGISTRATION = re.compile(rb"""register_hook\(\s*(?:hook_name=)?["']([\w:*]+)["']([^()]{0,300})""")


class _Namespace(ModuleType):
    """Its attributes are the plugins that are loaded now, so it keeps no old version alive."""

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
        plugins = discover(settings)
        candidates = [self._candidate(found, settings) for found in plugins]
        unknown = [
            name for name in settings.plugins.enabled or () if not any(it.is_called(name) for it in plugins)
        ]
        return candidates + [self._absent(name, settings) for name in dict.fromkeys(unknown)]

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

    def _absent(self, name: str, settings: Settings) -> Candidate:
        why = f"it is in plugins.enabled, but neither in {settings.home.plugins} nor installed"

        async def load() -> Extension:
            raise ExtensionLoadError(why)

        return Candidate(Extension(kind="plugin", id=name, name=name, disabled=why), why, load)

    async def _load(self, found: FoundPlugin, own_settings: OwnSettings) -> Extension:
        plugin = self._make_plugin(found, own_settings)
        context = self._make_context(plugin)
        self._contexts.append(known := (plugin.extension.key, context))
        plugin.on_release.append(partial(self._contexts.remove, known))
        try:
            module, register = await plugin.pool.run(partial(self._import, plugin))
            if register:
                await plugin.pool.run(partial(register, context))
            await plugin.pool.run(partial(_take_declared, plugin, module, context, bool(register)))
        except BaseException:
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
        """Its module, and its `register` if it has one."""
        found = plugin.found
        if found.sources is None:
            return self._import_installed(found)
        sys.modules.setdefault(NAMESPACE, _Namespace(NAMESPACE))
        name = re.sub(r"\W", "_", found.manifest.key.replace("/", "__"))
        package = Package(f"{NAMESPACE}.{name}", found.sources, found.main)
        plugin.on_release.append(package.forget)
        module = package.load()
        is_declared = found.handlers and found.main != "__init__.py"
        return module, None if is_declared else vars(module).get("register")

    def _import_installed(self, found: FoundPlugin) -> tuple[ModuleType, Any]:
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


def _take_declared(plugin: Plugin, module: ModuleType, context: PluginContext, has_register: bool) -> None:
    """What a plugin offers without registering it: the manifest's handlers, bare classes, `unload`."""
    found, names, provides = plugin.found, vars(module), plugin.extension.provides
    for each in found.handlers:
        if callable(handler := names.get(each.handler)):
            function = with_one_dict(handler, each.event)
            plugin.subscribe(each.event, function, handler, each.options, each.place)
            continue
        problem = (
            f"{each.place}: {found.main} has no function `{each.handler}`. Define it, or correct the name."
        )
        plugin.report(problem)
        # A guard that is missing fails closed like one that raises.
        if _as_guard(found, each.options).fail_closed:
            raise ExtensionLoadError(problem)
    classes = [it for it in list(names.values()) if isinstance(it, type) and not inspect.isabstract(it)]
    own = [it for it in classes if it.__module__.partition(".")[0] == module.__name__.partition(".")[0]]
    is_chosen = found.is_called(memory_provider(plugin.settings.now))
    for kind in reversed(own):
        bases = {base.__name__ for base in kind.__mro__[1:]}
        is_memory = "MemoryProvider" in bases or {"store", "retrieve", "search"} <= set(dir(kind))
        if is_memory and is_chosen and "memory_providers" not in provides:
            context.register_memory_provider(kind())
        elif "ContextEngine" in bases and not has_register and "context_engines" not in provides:
            context.register_context_engine(kind())
    if not (has_register or provides or plugin.extension.subscriptions):
        if found.handlers and plugin.extension.problems:
            raise ExtensionLoadError(" ".join(plugin.extension.problems))
        if not found.handlers:
            raise ExtensionLoadError(
                f"no 'register' function found in {module.__file__}. Define `def register(ctx)`, "
                "or list `event` and `handler` pairs under `hooks` in plugin.yaml."
            )
    if callable(unload := names.get("unload")):
        plugin.on_unload.append(unload)


def _as_guard(found: FoundPlugin, own: dict[str, Any]) -> Options:
    written = found.options | own | found.overrides
    return Options(when=written.get("when"), fail_closed=written.get("fail_closed"))


def _guards(found: FoundPlugin) -> list[Subscription]:
    """What a plugin that cannot be loaded would have subscribed to, so that it can still fail closed."""
    listed = found.manifest.hooks if isinstance(found.manifest.hooks, list) else []
    wanted: list[tuple[str, dict[str, Any]]] = [(each.event, each.options) for each in found.handlers]
    wanted += [(name, {}) for name in (*listed, *found.manifest.provides_hooks) if isinstance(name, str)]
    for source in found.sources.files.values() if found.sources else ():
        for name, rest in _REGISTRATION.findall(source):
            said = re.search(rb"fail_closed\s*=\s*(True|False)", rest)
            wanted.append((name.decode(), {"fail_closed": said[1] == b"True"} if said else {}))
    # What is said of one callback counts over a bare mention of its event.
    return [
        Subscription(name, None, _as_guard(found, own))
        for name, own in wanted
        if not catalog.why_never_fires(name) and (own or not any(n == name and o for n, o in wanted))
    ]
