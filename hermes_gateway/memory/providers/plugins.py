"""Finding the plugin that `memory.provider` names, and wrapping the object that it provides."""

import os
from collections.abc import Callable

from hermes_gateway.extensions.cause_tracker import CauseTracker
from hermes_gateway.extensions.manager import ExtensionManager
from hermes_gateway.extensions.runtime.hosted import HostedObject
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.memory.providers.conversation_plugin import ConversationPluginProvider
from hermes_gateway.memory.providers.store_plugin import StorePluginProvider, is_store


class MemoryPlugins:
    """The loaded plugins that provide memory, either as a store of entries or by following conversations."""

    def __init__(
        self,
        extensions: ExtensionManager,
        causes: CauseTracker,
        build_conversation_provider: Callable[[HostedObject], ConversationPluginProvider],
    ) -> None:
        self._extensions = extensions
        self._causes = causes
        self._build_conversation_provider = build_conversation_provider

    def named(self, name: str) -> list[Extension]:
        """Return the memory plugins whose name, id or folder is `name`, which is in lower case."""
        loaded = (entry.slot.extension for entry in self._extensions.entries.values())
        return [each for each in loaded if each.provides.get("memory_providers") and name in _names_of(each)]

    def build(self, plugin: Extension) -> StorePluginProvider | ConversationPluginProvider:
        """Wrap the first provider that the plugin has registered."""
        hosted = HostedObject(plugin, plugin.provides["memory_providers"][0], self._causes)
        if is_store(hosted.original):
            return StorePluginProvider(hosted)
        return self._build_conversation_provider(hosted)


def _names_of(plugin: Extension) -> list[str]:
    names = plugin.name, plugin.id.rpartition("/")[2], os.path.basename(plugin.path or "")
    return [name.lower() for name in names]
