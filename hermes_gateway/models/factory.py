"""Build the configured model. Only the client in use is imported."""

import pkgutil
from collections.abc import Mapping

from aiohttp import ClientSession

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import Model
from hermes_gateway.models.providers import Endpoint, Provider
from hermes_gateway.models.resolve import Resolver

_CLIENTS = {
    "chat_completions": "chat_completions:ChatCompletions",
    "anthropic_messages": "anthropic:AnthropicMessages",
    "codex_responses": "responses:Responses",
}


def build_model(
    settings: Settings, http: ClientSession, name: str = "", providers: Mapping[str, Provider] | None = None
) -> Model | None:
    """None when no model is configured. `name` may be `provider:model`; `providers` are plugins' own."""
    resolver = Resolver(settings, providers)
    choice = resolver.renamed(name)
    if not resolver.is_configured(choice):
        return None

    def connect(endpoint: Endpoint) -> Model:
        provider = resolver.known.get(endpoint.provider)
        if provider and provider.client:
            return provider.client(endpoint, http)
        if endpoint.api_mode not in _CLIENTS:
            raise ConfigError(
                f'{settings.home.config}: api_mode "{endpoint.api_mode}" of {endpoint.name} '
                f"is not supported. Use one of {', '.join(_CLIENTS)}."
            )
        client = pkgutil.resolve_name(f"hermes_gateway.models.clients.{_CLIENTS[endpoint.api_mode]}")
        model: Model = client(endpoint, http)
        return model

    models = [connect(resolver.endpoint(choice))]
    chain = {"fallback_providers": settings.fallback_providers, "fallback_model": settings.fallback_model}
    for place, entries in chain.items():
        models += [connect(resolver.fallback(entry, f"{place}[{at}]")) for at, entry in enumerate(entries)]
    if len(models) == 1:
        return models[0]
    from hermes_gateway.models.clients.fallback import FallbackChain

    return FallbackChain(models)
