"""Building the client for the configured model."""

from collections.abc import Mapping
from functools import partial

from aiohttp import ClientSession
from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import Model
from hermes_gateway.models.clients.fallback import FallbackChain
from hermes_gateway.models.limits import DEFAULT_LIMITS, ModelLimits
from hermes_gateway.models.providers import Endpoint, Provider
from hermes_gateway.models.resolve import Resolver

_API_MODES = ("chat_completions", "anthropic_messages", "codex_responses")


def build_model(
    settings: Settings,
    http: ClientSession,
    name: str = "",
    providers: Mapping[str, Provider] | None = None,
    limits: ModelLimits = DEFAULT_LIMITS,
) -> Model | None:
    """Return the configured model with its fallbacks, or None if no model is configured.

    `name` chooses another model, and may be `provider:model`. `providers` are those that plugins register.
    """
    resolver = Resolver(settings, providers, limits)
    choice = resolver.renamed(name)
    if not resolver.is_configured(choice):
        return None
    connect = partial(_connect, settings, resolver, http)
    models = [connect(resolver.endpoint(choice))]
    chain = {"fallback_providers": settings.fallback_providers, "fallback_model": settings.fallback_model}
    for key, entries in chain.items():
        models += [connect(resolver.fallback(entry, f"{key}[{at}]")) for at, entry in enumerate(entries)]
    return models[0] if len(models) == 1 else FallbackChain(models, limits.fallback_cooldown)


def build_vision_model(settings: Settings, http: ClientSession, providers: Mapping[str, Provider]) -> Model:
    """Return the model that `auxiliary.vision` names. It has no fallbacks."""
    resolver, wanted = Resolver(settings, providers), settings.auxiliary.vision
    wanted = wanted if wanted.names_provider else replace(wanted, provider="")
    return _connect(settings, resolver, http, resolver.fallback(wanted, "auxiliary.vision"))


def _connect(settings: Settings, resolver: Resolver, http: ClientSession, endpoint: Endpoint) -> Model:
    provider = resolver.directory.known.get(endpoint.provider)
    if provider and provider.client:
        return provider.client(endpoint, http)
    if client := _built_in_client(endpoint, http):
        return client
    raise ConfigError(
        f'{settings.home.config}: api_mode "{endpoint.api_mode}" of {endpoint.name} '
        f"is not supported. Use one of {', '.join(_API_MODES)}."
    )


def _built_in_client(endpoint: Endpoint, http: ClientSession) -> Model | None:
    # Most gateways speak one API, so each client is imported only when it is used.
    match endpoint.api_mode:
        case "chat_completions":
            from hermes_gateway.models.clients.chat_completions import ChatCompletions

            return ChatCompletions(endpoint, http)
        case "anthropic_messages":
            from hermes_gateway.models.clients.anthropic import AnthropicMessages

            return AnthropicMessages(endpoint, http)
        case "codex_responses":
            from hermes_gateway.models.clients.responses import Responses

            return Responses(endpoint, http)
    return None
