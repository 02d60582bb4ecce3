"""Memory in a Chroma server, found by meaning. Its HTTP API is called directly: the client is 46 MB."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from aiohttp import ClientSession
from yarl import URL

from hermes_gateway import outside_json
from hermes_gateway.config.memory import ChromaSettings
from hermes_gateway.memory.providers.base import Entry, Provider
from hermes_gateway.system.net import proxy_for, read_limited

if TYPE_CHECKING:
    from hermes_gateway.models.embeddings.client import Embeddings

#: The cosine distance past which an entry has nothing to do with the question.
MAX_DISTANCE = 0.8


class ChromaProvider(Provider):
    """Keeps the entries of all scopes in one collection, with vectors that the gateway computes."""

    def __init__(self, settings: ChromaSettings, http: ClientSession, embeddings: Embeddings) -> None:
        self._settings = settings
        self._http = http
        self._embeddings = embeddings
        self._proxy = proxy_for(settings.url)
        self._collection = ""

    async def store(self, scope: str, key: str, text: str | None) -> None:
        ids = [f"{scope}/{key}"]
        if text is None:
            await self._call("delete", ids=ids)
        else:
            vectors = await self._embeddings.current().embed([text])
            about = {"scope": scope, "key": key}
            await self._call("upsert", ids=ids, embeddings=vectors, documents=[text], metadatas=[about])

    async def retrieve(self, scope: str, key: str) -> str | None:
        found = await self._call("get", ids=[f"{scope}/{key}"], where={"scope": scope}, include=["documents"])
        return next(iter(found["documents"]), None)

    async def search(self, scope: str, query: str, limit: int) -> list[Entry]:
        wanted = ["metadatas", "documents", "distances"]
        vectors = await self._embeddings.current().embed([query])
        found = await self._call(
            "query", query_embeddings=vectors, n_results=limit, where={"scope": scope}, include=wanted
        )
        rows = zip(*(found[name][0] for name in wanted), strict=True)
        return [Entry(about["key"], text) for about, text, distance in rows if distance <= MAX_DISTANCE]

    async def _call(self, action: str, **body: Any) -> Any:
        if not self._collection:
            wanted = {"name": self._settings.collection, "metadata": {"hnsw:space": "cosine"}}
            self._collection = (await self._post((), wanted | {"get_or_create": True}))["id"]
        return await self._post((self._collection, action), body)

    async def _post(self, path: tuple[str, ...], body: dict[str, Any]) -> Any:
        settings = self._settings
        url = URL(settings.url).joinpath(
            "api/v2/tenants", settings.tenant, "databases", settings.database, "collections", *path
        )
        headers = {"X-Chroma-Token": settings.api_key} if settings.api_key else {}
        async with self._http.post(
            url, json=body, headers=headers, proxy=self._proxy, allow_redirects=False
        ) as response:
            answer = await read_limited(response, 8 << 20) or b""
        if response.status not in (200, 201):
            # The collection may have been deleted, and is then made again.
            self._collection = ""
            raise OSError(f"Chroma answered {response.status}: {answer[:200].decode(errors='replace')}")
        return outside_json.decode(answer)
