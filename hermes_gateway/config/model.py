"""The sections of config.yaml about models and their providers."""

from typing import Any

from msgspec import Struct

from hermes_gateway.config.amounts import Count, Seconds


class RequestSettings(Struct, frozen=True, kw_only=True):
    """What any model's section may add to the requests that go to its server."""

    #: A shell command that prints a short-lived key. It is used in place of `api_key` and `key_env`.
    key_command: str = ""
    #: A header with an empty value is not sent.
    extra_headers: dict[str, str] = {}
    extra_body: dict[str, Any] = {}


class ModelSettings(RequestSettings, frozen=True):
    """The `model` section: the main model, and how to reach it."""

    default: str = ""
    provider: str = "auto"
    base_url: str = ""
    api_key: str = ""
    key_env: str = ""
    api_mode: str = ""
    max_tokens: Count | None = None
    context_length: Count | None = None
    #: Seconds of silence from the server after which an attempt has failed.
    idle_timeout: Seconds = 300


class ServerSettings(RequestSettings, frozen=True):
    """Where a server is, and how to speak to it."""

    base_url: str = ""
    api_key: str = ""
    key_env: str = ""
    api_mode: str = ""


class ListedModel(Struct, frozen=True):
    """What a provider's entry says about one of its models."""

    context_length: Count | None = None


class ProviderSettings(ServerSettings, frozen=True):
    """An entry under `providers`."""

    #: A second name by which it can be chosen.
    name: str = ""
    enabled: bool = True
    default_model: str = ""
    max_tokens: Count | None = None
    context_length: Count | None = None
    models: dict[str, ListedModel] = {}
    #: A file of the certificate authorities to trust for this server, in place of the system's.
    ssl_ca_cert: str = ""
    ssl_verify: bool = True


class ServiceSettings(ServerSettings, frozen=True):
    """A model other than the main one: a fallback, or one that transcribes or embeds."""

    provider: str = ""
    model: str = ""


class FallbackSettings(ServiceSettings, frozen=True):
    """A model to try when the one before it fails."""

    max_tokens: Count | None = None
