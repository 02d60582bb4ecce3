"""Vectors for texts, from an OpenAI-compatible `embeddings` endpoint or from a local model."""

from collections.abc import Sequence

import msgspec
from aiohttp import ClientSession

from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.model import ServiceSettings
from hermes_gateway.config.secrets import scrubbed_environment
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.clients.transport import Transport
from hermes_gateway.models.embeddings.local import DEFAULT_MODEL, LocalEmbedder
from hermes_gateway.models.providers import Endpoint
from hermes_gateway.models.resolve import Resolver

BATCH = 64


class _Vector(msgspec.Struct):
    embedding: list[float]
    index: int = 0


class _Vectors(msgspec.Struct):
    data: list[_Vector]


class Embedder:
    """Gets vectors from an OpenAI-compatible endpoint."""

    def __init__(self, endpoint: Endpoint, http: ClientSession) -> None:
        self.name = endpoint.name
        self._transport = Transport(endpoint, http, "embeddings")

    async def embed(self, texts: Sequence[str]) -> list[list[float]]:
        """Return one vector for each text, in order. Raises `ModelError`."""
        vectors = []
        for start in range(0, len(texts), BATCH):
            batch = [text or " " for text in texts[start : start + BATCH]]  # An empty one is refused.
            body = self._transport.encode({"model": self.name, "input": batch})
            found = (await self._transport.fetch(body, _Vectors)).data
            if len(found) != len(batch):
                raise self._transport.failure(f"sent {len(found)} vectors for {len(batch)} texts", False)
            vectors += [vector.embedding for vector in sorted(found, key=lambda vector: vector.index)]
        return vectors


def build_embedder(
    settings: Settings, http: ClientSession, wanted: ServiceSettings, config_key: str
) -> Embedder:
    """Return the embedder for `wanted`, which stands under `config_key` in config.yaml."""
    return Embedder(Resolver(settings).service(wanted, config_key), http)


class Embeddings:
    """The embedder that the settings name, shared by all who need one."""

    def __init__(self, settings: LiveSettings, http: ClientSession) -> None:
        self._settings = settings
        self._http = http
        self._local: LocalEmbedder | None = None
        self._remote: tuple[Settings, Embedder] | None = None

    def current(self) -> Embedder | LocalEmbedder:
        """Return the embedder for the present settings. Raises `ConfigError` if they cannot work."""
        now = self._settings.now
        wanted = now.embeddings
        if wanted.provider.lower() == "local" or wanted == ServiceSettings():
            if self._local is None or self._local.name != (wanted.model or DEFAULT_MODEL):
                self.close()
                own = {name: value for name, value in now.environment.items() if name.startswith("HF_")}
                self._local = LocalEmbedder(wanted.model or DEFAULT_MODEL, scrubbed_environment(now) | own)
            return self._local
        if self._remote is None or self._remote[0] is not now:
            self.close()
            self._remote = now, build_embedder(now, self._http, wanted, "embeddings")
        return self._remote[1]

    def close(self) -> None:
        if self._local:
            self._local.close()
        self._local = None
