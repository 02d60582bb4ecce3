"""From what the operator wrote to an endpoint. A vendor's key goes only to that vendor's host."""

import re
import ssl
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.model import (
    FallbackSettings,
    ListedModel,
    ModelSettings,
    ProviderSettings,
    ServerSettings,
    ServiceSettings,
)
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.providers import ALIASES, PROVIDERS, SHARED_HOSTS, Endpoint, Provider

_UNNAMED = "no model is named. Set it to one that this provider serves."
_MAKERS = {"claude": "anthropic", "gpt-": "openai", "deepseek": "deepseek", "gemini": "gemini"}
#: The vendors whose keys can be told by how they begin.
_KEY_STARTS = {
    "anthropic": "sk-ant-",
    "openai": "sk-proj-",
    "openrouter": "sk-or-",
    "gemini": "AIza",
    "groq": "gsk_",
    "xai": "xai-",
}
#: The providers that people also name only to say which API another server speaks.
_NAMES_OF_APIS = ("anthropic", "openai")
_NO_ENTRY = ProviderSettings()
_CONVERSATION_FIELDS = ("messages", "input", "tools")


class Resolver:
    def __init__(self, settings: Settings, added: Mapping[str, Provider] | None = None) -> None:
        self._settings = settings
        self._env = {key: value.strip() for key, value in settings.environment.items()}
        entries = {_slug(key): entry for key, entry in settings.providers.items() if entry.enabled}
        self._named = {_slug(it.name): it for it in entries.values() if it.name and it.base_url} | entries
        self.known = PROVIDERS | {name.lower(): provider for name, provider in (added or {}).items()}

    def renamed(self, name: str) -> ModelSettings:
        """The main model's settings with another name, which may be `provider:model`."""
        main = self._settings.model
        name = name or main.default
        prefix, _, rest = name.partition(":")
        # An entry's name may hold a colon itself, as "Local (localhost:11434)" does.
        for key in self._named:
            if named := re.match(rf"(?:custom:)?{re.escape(key)}:(.+)", name, re.I):
                prefix, rest = f"custom:{key}", named[1]
        provider = self._id(prefix)
        # Ollama's "mistral:7b" is a model and its tag.
        is_tag = provider not in self._named and re.fullmatch(r"latest|instruct|text|v?\d.*", rest)
        if not rest or is_tag or not (provider in self.known or provider in self._named):
            return replace(main, default=name)
        if provider == self._id(main.provider):
            return replace(main, default=rest)
        if name == main.default:
            is_open = self._id(main.provider) == "auto" and not main.base_url
            return replace(main, default=rest, provider=provider) if is_open else main
        return ModelSettings(rest, provider, idle_timeout=main.idle_timeout)

    def fallback(self, wanted: FallbackSettings, place: str) -> Endpoint:
        return self._other(wanted, place, wanted.max_tokens)

    def service(self, wanted: ServiceSettings, place: str) -> Endpoint:
        """For a model that does not chat, so that a provider's default is of no use."""
        if not wanted.model:
            raise self._error(f"{place}.model", _UNNAMED)
        # The fields that its server's entry adds to a body are meant for chat.
        return replace(self._other(wanted, place), extra_body=wanted.extra_body)

    def _other(self, wanted: ServiceSettings, place: str, max_tokens: int | None = None) -> Endpoint:
        """An entry that names neither provider nor URL is another model at the main endpoint."""
        base = self._settings.model
        if wanted.provider or wanted.base_url:
            provider = wanted.provider or "custom"
            base = ModelSettings("", provider, wanted.base_url, idle_timeout=base.idle_timeout)
        elif wanted.model:
            place = "model"
        else:
            raise self._error(f"{place}.model", _UNNAMED)
        choice = replace(
            _with_key_of(wanted, base) if _has_key(wanted) else base,
            default=wanted.model,
            api_mode=wanted.api_mode or base.api_mode,
            max_tokens=max_tokens,
            extra_headers=base.extra_headers | wanted.extra_headers,
            extra_body=base.extra_body | wanted.extra_body,
        )
        return self.endpoint(choice, place)

    def is_configured(self, choice: ModelSettings) -> bool:
        written = choice.default or choice.base_url or _has_key(choice)
        custom = self._env.get("CUSTOM_BASE_URL")
        return bool(written or custom or self._id(choice.provider) != "auto" or self._with_keys())

    def endpoint(self, choice: ModelSettings, place: str = "model") -> Endpoint:
        """`place` is where `choice` stands in config.yaml."""
        provider = self._id(choice.provider)
        redirected = self._env.get("CUSTOM_BASE_URL", "") if place == "model" else ""
        if entry := self._named.get(provider):
            choice = self._under(entry, choice)
        elif provider in ("auto", "custom") and (entry := self._entry_at(redirected or choice.base_url)):
            # The entry only fills in what the model's own section leaves out.
            filled = self._under(entry, replace(choice, base_url=entry.base_url))
            filled = replace(filled, api_mode=choice.api_mode or entry.api_mode)
            choice = _with_key_of(choice, filled) if _has_key(choice) else filled
        elif provider == "moonshot" and self._is_kimi_code(choice):
            provider = "moonshot-coding"
        url, guessed = choice.base_url.strip(), False
        if provider in ("auto", "custom"):
            url = redirected or url
            if not url:
                provider, guessed = self._guess(choice) if provider == "auto" else "openrouter", True
        elif provider not in self.known and not (entry and url):
            raise self._error(
                f"{place}.provider",
                f'there is no provider "{choice.provider}". Use one of {", ".join(sorted(self.known))}, '
                "or give it a base_url under `providers`, where it must not be switched off.",
            )
        vendor = self._vendor_at(url, f"{place}.base_url", provider) if url else provider
        has_own_url = entry and entry.base_url
        if (
            provider in self.known
            and not has_own_url
            and (not url or self._is_left_over(choice, provider, vendor))
        ):
            vendor = provider
            mirror = self._env.get("OPENROUTER_BASE_URL") if provider == "openrouter" else ""
            url = mirror or self.known[provider].base_url
            if mirror:
                self._vendor_at(mirror, "OPENROUTER_BASE_URL")
        url = url or self.known[provider].base_url
        redirect = f"{vendor.upper()}_BASE_URL"
        if guessed and vendor != "openrouter" and _host(self._env.get(redirect) or url) != _host(url):
            raise self._error(
                place,
                f"{redirect} is not read, and the key beside it may not be meant for {_host(url)}. "
                f"Set model.base_url and model.key_env, or `model.provider: {vendor}`.",
            )
        provider = vendor if vendor and provider in ("auto", "custom") else provider
        profile = self.known.get(vendor or provider) or Provider(url)
        if vendor in SHARED_HOSTS and provider in _NAMES_OF_APIS:
            profile = self.known[provider]
        name = choice.default.strip() or profile.default_model
        if not name:
            key = "model.default" if place == "model" else f"{place}.model"
            raise self._error(key, _UNNAMED)
        if vendor in _MAKERS.values():
            name = re.sub(r"^(anthropic|openai|deepseek|google)/", "", name)  # OpenRouter's spelling.
        if vendor == "anthropic":
            name = name.replace(".", "-")
        url = url.rstrip("/").removesuffix("/chat/completions")
        if vendor == "gemini" and url.endswith("/v1beta"):
            url += "/openai"  # hermes-agent writes the URL of Google's own API.
        entry = entry or _NO_ENTRY
        window = entry.models.get(name, ListedModel()).context_length or entry.context_length
        endpoint = Endpoint(
            "custom" if provider == "auto" else provider,
            name,
            url,
            "" if choice.key_command else self._key(choice, vendor, _host(url), place),
            choice.api_mode or ("anthropic_messages" if url.endswith("/anthropic") else profile.api_mode),
            choice.max_tokens,
            choice.context_length or window or _usual_window(name),
            choice.idle_timeout,
            self._settings.agent.api_max_retries,
            extra_headers=self._checked_headers(choice.extra_headers, place),
            extra_body=self._checked_body(choice.extra_body, place),
            tls=self._tls(entry, f"providers.{provider}"),
        )
        if not choice.key_command:
            return endpoint
        from hermes_gateway.models.key_command import shared_key_command

        environment, home = frozenset(self._settings.environment.items()), self._settings.home.root
        return replace(endpoint, key_command=shared_key_command(choice.key_command, environment, home))

    def _is_left_over(self, choice: ModelSettings, provider: str, vendor: str) -> bool:
        """Whether the URL, which is `vendor`'s, remains from before the provider was changed."""
        if vendor in ("", provider) or vendor.startswith(f"{provider}-"):
            return False
        key = choice.api_key.strip() or self._env.get(choice.key_env, "")
        if owner := next((name for name, start in _KEY_STARTS.items() if key.startswith(start)), ""):
            return owner != vendor
        # Other services' keys are often kept in OPENAI_API_KEY.
        is_providers_key = key and key == self.key_of(provider) and provider != "openai"
        # OpenRouter's URL is in every config.yaml that hermes-agent wrote.
        if is_providers_key or vendor == "openrouter" or _has_key(self._named.get(provider, _NO_ENTRY)):
            return True
        return not (vendor in SHARED_HOSTS or (provider in _NAMES_OF_APIS and _has_key(choice)))

    def _under(self, entry: ProviderSettings, choice: ModelSettings) -> ModelSettings:
        """The choice with what its provider's entry adds."""
        # A key or a header belongs to the URL that it was written beside, and the entry's URL wins.
        elsewhere = entry.base_url and choice.base_url.rstrip("/") not in ("", entry.base_url.rstrip("/"))
        if _has_key(entry) or elsewhere:
            choice = _with_key_of(entry, choice)
            choice = replace(choice, api_key="") if self._env.get(entry.key_env) else choice
        return replace(
            choice,
            default=choice.default or entry.default_model,
            base_url=entry.base_url or choice.base_url,
            api_mode=entry.api_mode or choice.api_mode,
            max_tokens=choice.max_tokens or entry.max_tokens,
            extra_headers=entry.extra_headers | ({} if elsewhere else choice.extra_headers),
            extra_body=entry.extra_body | choice.extra_body,
        )

    def _entry_at(self, url: str) -> ProviderSettings | None:
        at_url = (entry for entry in self._named.values() if entry.base_url.rstrip("/") == url.rstrip("/"))
        return next(at_url, None) if url else None

    def _is_kimi_code(self, choice: ModelSettings) -> bool:
        """Kimi's subscription has keys and a host of its own, under the same name in hermes-agent."""
        return (choice.api_key or self.key_of("moonshot-coding")).startswith("sk-kimi-")

    def key_of(self, vendor: str) -> str:
        return next(filter(None, map(self._env.get, self.known[vendor].key_envs)), "")

    def _id(self, written: str) -> str:
        name = _slug(written).removeprefix("custom:") or "auto"
        if name in self._named or name in self.known:
            return name
        name = name.replace("_", "-")
        return ALIASES.get(name, name)

    def _with_keys(self) -> list[str]:
        return [name for name, provider in self.known.items() if provider.default_model and self.key_of(name)]

    def _guess(self, choice: ModelSettings) -> str:
        usable = self._with_keys()
        if _has_key(choice) or self._env.get("OPENROUTER_BASE_URL"):
            return "openrouter"
        maker = next((maker for word, maker in _MAKERS.items() if word in choice.default.lower()), "")
        if maker in usable and not ("/" in choice.default and "openrouter" in usable):
            return maker
        return usable[0] if usable and not maker else "openrouter"

    def _vendor_at(self, url: str, place: str, chosen: str = "") -> str:
        if not (host := _host(url)):
            raise self._error(place, "this is not a URL. Write it as https://host/v1.")
        hosted = [name for name, one in self.known.items() if one.key_envs and _host(one.base_url) == host]
        # One host may serve two providers, under two paths.
        by_path = (name for name in hosted if url.startswith(self.known[name].base_url))
        return chosen if chosen in hosted else next(by_path, hosted[0] if hosted else "")

    def _key(self, choice: ModelSettings, vendor: str, host: str, place: str) -> str:
        key = choice.api_key.strip()
        unset = re.fullmatch(r"\$\{(\w+)\}", key)
        variable = unset[1] if unset else "" if key else choice.key_env
        if variable:
            key = self._env.get(variable, "")
        elif not key and vendor:
            key, variable = self.key_of(vendor), next(iter(self.known[vendor].key_envs), "")
            key = key or self._key_by_domain(host)
        elif not key:
            key = self._key_by_domain(host)
        if variable and not key:
            cure = f"Put {variable}=... in {self._settings.home.env}."
            raise self._error(place, f"there is no key for {host}. {cure}")
        if not (key.isascii() and key.isprintable()):
            raise self._error(place, f"the key for {host} holds a character that no key has. Copy it again.")
        return key

    def _key_by_domain(self, host: str) -> str:
        """`ACME_API_KEY` for api.acme.com, unless that variable belongs to a vendor."""
        variable = f"{host.split('.')[-2].upper().replace('-', '_')}_API_KEY" if "." in host else ""
        is_a_vendors = any(variable in provider.key_envs for provider in self.known.values())
        return "" if is_a_vendors else self._env.get(variable, "")

    def _checked_headers(self, headers: dict[str, str], place: str) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                problem = "this is no header's name. Use letters, digits and hyphens."
            elif unset := re.search(r"\$\{(\w+)\}", value):
                problem = f"{unset[1]} is not set. Put {unset[1]}=... in {self._settings.home.env}."
            elif not value.strip().isprintable():
                problem = "a header cannot hold a line break or a control character. Copy it again."
            else:
                continue
            raise self._error(f"{place}.extra_headers.{name}", problem)
        return {name: value.strip() for name, value in headers.items()}

    def _checked_body(self, body: dict[str, Any], place: str) -> dict[str, Any]:
        for name in _CONVERSATION_FIELDS:
            if name in body:
                raise self._error(f"{place}.extra_body.{name}", "the gateway fills this field in. Remove it.")
        return body

    def _tls(self, entry: ProviderSettings, place: str) -> ssl.SSLContext | bool:
        if not (entry.ssl_verify and entry.ssl_ca_cert):
            return entry.ssl_verify
        path = self._settings.home.root / Path(entry.ssl_ca_cert).expanduser()
        try:
            return ssl.create_default_context(cafile=path)
        except OSError as error:
            problem = f"{path} cannot be used ({error.strerror}). Name a file of certificates in PEM form."
            raise self._error(f"{place}.ssl_ca_cert", problem) from None

    def _error(self, place: str, problem: str) -> ConfigError:
        return ConfigError(f"{self._settings.home.config}: {place}: {problem}")


def _slug(name: str) -> str:
    return name.strip().lower().replace(" ", "-")


def _has_key(section: ModelSettings | ServerSettings) -> bool:
    return bool(section.api_key or section.key_env or section.key_command)


def _with_key_of(owner: ModelSettings | ServerSettings, choice: ModelSettings) -> ModelSettings:
    return replace(choice, api_key=owner.api_key, key_env=owner.key_env, key_command=owner.key_command)


def _usual_window(name: str) -> int:
    return 200_000 if re.search("claude|gemini|gpt-[5-9]", name) else 128_000


def _host(url: str) -> str:
    """Empty unless this is a well-formed HTTP URL."""
    try:
        parts = urlsplit(url)
        return (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""
