"""Memory in plain Redis or Valkey, with no module: a hash of texts, and a sorted set for each term."""

import asyncio
import importlib
import sys
import time
from typing import Any
from urllib.parse import quote

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.memory import RedisSettings
from hermes_gateway.memory.providers.base import Entry, Provider
from hermes_gateway.store.search.fulltext import POSTINGS, Ranking, query_terms, terms_of


class RedisProvider(Provider):
    """Keeps entries in Redis, and finds them by the words that they share with the query."""

    def __init__(self, settings: RedisSettings) -> None:
        self._settings = settings
        self._client: Any = None

    async def store(self, scope: str, key: str, text: str | None) -> None:
        old, texts = await self.retrieve(scope, key), self._name(scope)
        async with self._client.pipeline(transaction=True) as batch:
            for term in terms_of(old or ""):
                batch.zrem(self._name(scope, term), key)
            for term in terms_of(text or ""):
                batch.zadd(self._name(scope, term), {key: time.time()})
            if text is None:
                batch.hdel(texts, key)
            else:
                batch.hset(texts, key, text)
            await batch.execute()

    async def retrieve(self, scope: str, key: str) -> str | None:
        text: str | None = await (await self._connected()).hget(self._name(scope), key)
        return text

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        client, terms = await self._connected(), query_terms(query)
        async with client.pipeline(transaction=False) as batch:
            for term in terms:
                batch.zrevrange(self._name(scope, term), 0, POSTINGS - 1).zcard(self._name(scope, term))
            answers = await batch.execute()
        ranking = Ranking(query, dict(zip(terms, answers[1::2], strict=True)))
        keys = ranking.candidates(dict(zip(terms, answers[::2], strict=True)), limit)
        texts = await client.hmget(self._name(scope), keys) if keys else []
        found = [Entry(key, text) for key, text in zip(keys, texts, strict=True) if text is not None]
        return sorted(found, key=lambda it: ranking.score(it.text, terms_of(it.text)), reverse=True)[:limit]

    async def close(self) -> None:
        if self._client:
            await self._client.aclose()

    def _name(self, scope: str, term: str = "") -> str:
        return f"{self._settings.prefix}:{quote(scope, safe='')}:{f'term:{term}' if term else 'texts'}"

    async def _connected(self) -> Any:
        if self._client is None:
            try:
                # The client is optional, and so slow to import that it would stall the loop.
                redis = await asyncio.to_thread(importlib.import_module, "redis.asyncio")
            except ImportError:
                raise ConfigError(
                    f"Its client is missing: run `{sys.executable} -m pip install redis`"
                ) from None
            self._client = self._client or redis.from_url(
                self._settings.url, decode_responses=True, encoding_errors="replace"
            )
        return self._client
