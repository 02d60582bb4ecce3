"""hermes-agent's two registries of hooks, as views of the gateway's one `HookRegistry`."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_origin

import msgspec

from hermes_gateway.compat.host_api.installed import host
from hermes_gateway.compat.host_api.waiting import wait_for
from hermes_gateway.extensions.runtime.cross_thread import on_loop
from hermes_gateway.hooks import catalog, events
from hermes_gateway.hooks.call import Call, Subscription, cause
from hermes_gateway.hooks.options import Options

if TYPE_CHECKING:
    from hermes_gateway.plugins.context import PluginContext


def calling_plugin() -> PluginContext | None:
    """Return the `ctx` of the plugin whose code is running, or None if the caller is no plugin."""
    key = chain[-1].extension.key if (chain := cause.get()) else host().causes.caller()
    return host().plugin_context(key)


def context_of_caller() -> PluginContext:
    if context := calling_plugin():
        return context
    raise RuntimeError("Only a plugin can do this.")


async def _fire(name: str, values: Mapping[str, Any], caller: str) -> list[Any]:
    """Emit an event, with empty values for keys left out. Return its outcome as handlers would put it."""
    if (kind := catalog.event_named(name)) is None:
        raise ValueError(catalog.why_never_fires(name) or f'"{name}" is a pattern, not an event.')
    if kind is events.Command:
        values = dict.fromkeys(("command", "raw_command"), name.removeprefix("command:")) | dict(values)
    blanks = {it.name: _empty(it.type) for it in msgspec.structs.fields(kind) if it.required}
    event = kind(**blanks | {key: value for key, value in values.items() if key in kind.__struct_fields__})
    with host().causes.acting(caller) as scope:
        outcome = await host().hooks.emit(event, scope)
    results: list[Any] = [{"context": note} for note in outcome.notes]
    if verdict := outcome.decision or outcome.ask:
        words = {"block": "deny", "redirect": "rewrite"}
        about = {"action": verdict.action, "decision": words.get(verdict.action, verdict.action)}
        results.append(about | {"message": verdict.message} | verdict.values)
    if outcome.event is not event:
        changed = msgspec.structs.asdict(outcome.event)
        results.append(
            changed[kind.rewrites] if kind.rewrites else {"action": "modify", "args": changed["args"]}
        )
    return results


def _empty(kind: Any) -> object:
    kind = get_origin(kind) or kind
    return kind() if kind in (str, int, float, bool, list, dict) else None


def invoke_hook(hook_name: str, **values: Any) -> list[Any]:
    return wait_for(host().loop, host().causes, _fire(hook_name, values, host().causes.caller()))


def has_hook(hook_name: str) -> bool:
    event = catalog.event_named(hook_name)
    return event is not None and event.name in host().hooks.table


class PluginHookRegistry:
    """`hermes_cli.plugins.get_plugin_manager()`. What a plugin registers here goes when it is reloaded."""

    invoke_hook = staticmethod(invoke_hook)
    has_hook = staticmethod(has_hook)

    def register_hook(self, hook_name: str, callback: Callable[..., object], **options: Any) -> None:
        context_of_caller().register_hook(hook_name, callback, **options)

    register = register_hook


class HookRegistry:
    """`gateway.hooks.HookRegistry`. Every instance shows the hooks that the gateway has loaded."""

    def __init__(self) -> None:
        #: Handlers of names that are no events of the gateway. Only this object's `emit` reaches them.
        self._private: dict[str, list[Callable[..., Any]]] = {}

    def discover_and_load(self, folder: object = None) -> None:
        """Load nothing, since the gateway has loaded its hooks and does so again whenever they change."""
        if folder is not None and str(folder) != str(hooks := host().settings.now.home.hooks):
            raise ValueError(f"Only {hooks} is searched. Link the hooks of {folder} into it.")

    @property
    def loaded_hooks(self) -> list[dict[str, Any]]:
        running = [entry.slot.extension for entry in list(host().extensions.entries.values())]
        return [
            {
                "name": it.name,
                "description": it.description,
                "events": [each.pattern for each in it.subscriptions],
                "path": it.path,
            }
            for it in running
            if it.kind == "hook" and not (it.error or it.disabled)
        ]

    _loaded_hooks = loaded_hooks

    @property
    def _handlers(self) -> dict[str, list[Any]]:
        """The subscribers of each event. It is a copy, with hooks' names instead of their functions."""
        handlers: dict[str, list[Any]] = {name: [*each] for name, each in self._private.items()}
        for hook in self.loaded_hooks:
            for pattern in hook["events"]:
                handlers.setdefault(pattern, []).append(hook["name"])
        return handlers

    def register(self, event_type: str, handler: Callable[[str, dict[str, Any]], Any]) -> None:
        """Subscribe a handler for the calling extension, until that is reloaded."""
        if catalog.why_never_fires(event_type):
            self._private.setdefault(event_type, []).append(handler)
        elif plugin := calling_plugin():
            plugin.register_hook(event_type, lambda event_type, context: handler(event_type, context))
        elif chain := cause.get():
            hook_loop = asyncio.get_running_loop()

            def start(call: Call) -> None:
                hook_loop.call_soon_threadsafe(call.run, handler, context=call.context)

            chain[-1].extension.subscriptions.append(Subscription(event_type, start, Options()))
            host().loop.call_soon_threadsafe(host().extensions.publish)
        else:
            raise RuntimeError(
                f"List {event_type} in HOOK.yaml, or register it while handling gateway:startup."
            )

    async def emit_collect(self, event_type: str, context: dict[str, Any] | None = None) -> list[Any]:
        if event_type not in self._private:
            return await on_loop(host().loop, _fire(event_type, context or {}, host().causes.caller()))
        values = [handler(event_type, dict(context or {})) for handler in self._private[event_type]]
        values = [await value if inspect.isawaitable(value) else value for value in values]
        return [value for value in values if value is not None]

    async def emit(self, event_type: str, context: dict[str, Any] | None = None) -> None:
        await self.emit_collect(event_type, context)
