"""Building one of the providers that come with the gateway: SQLite, Redis or Chroma."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from aiohttp import ClientSession

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.memory.providers.base import Provider
from hermes_gateway.memory.providers.chroma import ChromaProvider
from hermes_gateway.memory.providers.redis import RedisProvider
from hermes_gateway.memory.providers.sqlite import SqliteProvider

if TYPE_CHECKING:
    from hermes_gateway.models.embeddings.client import Embeddings


def built_in_provider(
    name: str, settings: Settings, http: ClientSession, embeddings: Callable[[], Embeddings]
) -> Provider:
    """Return the provider of that name. For an unknown name, return one that fails with advice."""
    match name:
        case "sqlite":
            return SqliteProvider(settings.memory.sqlite.file(settings.home.root))
        case "redis":
            return RedisProvider(settings.memory.redis)
        case "chromadb":
            return ChromaProvider(settings.memory.chromadb, http, embeddings())
    return _Missing()


class _Missing(Provider):
    """Stands in for an unknown provider. Writes stay queued, and go to the provider that is named next."""

    async def _refuse(self, *_: Any) -> Any:
        raise ConfigError(
            "there is none of that name. Set memory.provider to sqlite, redis, chromadb or the name of a "
            "plugin that `hermes plugins list` shows as loaded"
        )

    store = retrieve = search = _refuse  # type: ignore[assignment]
