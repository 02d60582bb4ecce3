"""Model providers that plugins bring: an endpoint of a known API, or a function that answers."""

from collections.abc import Callable
from functools import partial
from typing import Any

from hermes_gateway.extensions.signatures import accepted_by
from hermes_gateway.models.base import ModelError, Progress, Reply, Request
from hermes_gateway.models.providers import Endpoint, Provider
from hermes_gateway.plugins.openai_shapes import read_response, write_request
from hermes_gateway.plugins.plugin import Plugin


def provider_of(
    plugin: Plugin,
    *,
    base_url: str = "",
    key_env: str = "",
    default_model: str = "",
    api_mode: str = "chat_completions",
    complete: Callable[..., Any] | None = None,
) -> Provider:
    """Turn the arguments of `ctx.register_model_provider` into a provider."""
    if not (base_url or complete):
        raise TypeError("register_model_provider needs a base_url, or a `complete` function.")
    client = (lambda endpoint, _http: _FunctionModel(plugin, complete, endpoint)) if complete else None
    return Provider(base_url, (key_env,) if key_env else (), default_model, api_mode, client)


class _FunctionModel:
    """A model client that gets its replies from a plugin's `complete` function."""

    def __init__(self, plugin: Plugin, complete: Callable[..., Any], endpoint: Endpoint) -> None:
        self.name, self.provider, self.base_url = endpoint.name, endpoint.provider, endpoint.base_url
        self.api_mode = "plugin"
        self.context_length, self.max_tokens = endpoint.context_length, endpoint.max_tokens
        self._plugin = plugin
        self._complete = complete
        self._accepted = accepted_by(complete)
        self._endpoint = endpoint

    async def complete(self, request: Request, progress: Progress | None = None) -> Reply:
        key = await self._endpoint.current_key()
        given = write_request(self.name, request) | {"api_key": key, "base_url": self.base_url}
        given["max_tokens"] = request.max_tokens or self.max_tokens
        try:
            answer = await self._plugin.pool.run(partial(self._complete, **self._accepted(given)))
            return read_response(answer, self.name)
        except Exception as error:
            # As a model's failure, it reaches the chat and lets a fallback take over.
            reason = self._plugin.settings.shown(repr(error))
            raise ModelError(f"The plugin {self._plugin.extension.name} failed: {reason}") from error
