"""Adapting a plugin's provider that has the methods `store`, `retrieve` and `search`."""

from collections.abc import Mapping
from typing import Any

from hermes_gateway.extensions.runtime.hosted import HostedObject
from hermes_gateway.extensions.signatures import keywords_of
from hermes_gateway.memory.providers.base import Entry, Provider, key_of
from hermes_gateway.memory.providers.connection import ProviderDown

_NAMES_FOR_SCOPE = ("user", "user_id", "scope")
_NAMES_FOR_VALUES = ("key", "text", "value", "query", "limit", "top_k", "k", "n", "n_results")


def is_store(provider: object) -> bool:
    """Return whether the object stores entries, as opposed to following conversations."""
    kind = type(provider)
    return not hasattr(kind, "initialize") and all(
        hasattr(kind, it) for it in ("store", "retrieve", "search")
    )


class StorePluginProvider(Provider):
    """Holds the archive in a plugin. Unless all its methods take a user, it serves only the owner."""

    def __init__(self, hosted: HostedObject) -> None:
        self._hosted = hosted
        self._parameters = {
            method: keywords_of(getattr(hosted.original, method))[0]
            for method in ("store", "retrieve", "search", "delete")
            if hasattr(type(hosted.original), method)
        }
        self.separates_users = all(set(it) & set(_NAMES_FOR_SCOPE) for it in self._parameters.values())

    async def check(self) -> None:
        if len(self._value_parameters("store")) < 2:
            raise ProviderDown(
                "its store() must take a key and a text. Define it as store(self, user, key, text)"
            )
        await super().check()

    async def store(self, scope: str, key: str, text: str | None) -> None:
        if text is None and "delete" in self._parameters:
            await self._call("delete", scope, key)
        else:
            await self._call("store", scope, key, text or "")

    async def retrieve(self, scope: str, key: str) -> str | None:
        return _entry(await self._call("retrieve", scope, key)).text or None

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        found = await self._call("search", scope, query, limit) or ()
        found = [found] if isinstance(found, str) else found.items() if isinstance(found, Mapping) else found
        return [entry for entry in map(_entry, found) if entry.text][:limit]

    async def close(self) -> None:
        self._hosted.close()

    async def _call(self, method: str, scope: str, *values: object) -> Any:
        """Call the method with the scope in the parameter named for it, and `values` in the others."""
        given = dict(zip(self._value_parameters(method), values, strict=False))
        given |= {name: scope for name in self._parameters[method] if name in _NAMES_FOR_SCOPE}
        return await self._hosted.call(self._hosted.original, method, None, **given)

    def _value_parameters(self, method: str) -> list[str]:
        """Return the parameters to fill in. Other optional ones, such as `metadata`, keep their defaults."""
        return [
            name
            for name, is_required in self._parameters[method].items()
            if name not in _NAMES_FOR_SCOPE and (is_required or name in _NAMES_FOR_VALUES)
        ]


def _entry(found: Any) -> Entry:
    """Read an entry from a mapping, a pair of key and text, or a bare text."""
    key, text = None, found
    if isinstance(found, Mapping):
        key = found.get("key") or found.get("id")
        text = next((found[name] for name in ("text", "content", "value") if name in found), found)
    elif isinstance(found, tuple | list) and len(found) == 2:
        key, text = found
    text = "" if text is None else str(text)
    return Entry(str(key or key_of(text)), text)
