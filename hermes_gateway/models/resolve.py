"""Working out a model's endpoint from what the operator wrote.

The provider is what the settings name. The vendor is the known provider whose host the final URL points at,
if any. The two can differ, and a vendor's key is sent only to that vendor's host. An entry is an item under
`providers` in config.yaml.
"""

import re
from collections.abc import Mapping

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
from hermes_gateway.models.directory import MAKERS, ProviderDirectory, has_key, host_of
from hermes_gateway.models.key_command import KeyCommand, shared_key_command
from hermes_gateway.models.limits import DEFAULT_LIMITS, ModelLimits
from hermes_gateway.models.providers import SHARED_HOSTS, Endpoint, Provider
from hermes_gateway.models.request_options import RequestOptions, settings_error

_UNNAMED = "no model is named. Set it to one that this provider serves."
#: The vendors whose keys can be told by how they begin.
_KEY_PREFIXES = {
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


class Resolver:
    """Turns the settings of a model into an `Endpoint`, or raises a `ConfigError` that gives the cure."""

    def __init__(
        self,
        settings: Settings,
        added: Mapping[str, Provider] | None = None,
        limits: ModelLimits = DEFAULT_LIMITS,
    ) -> None:
        self._settings = settings
        self._limits = limits
        self.directory = ProviderDirectory(settings, added or {})
        self._options = RequestOptions(settings.home, self.directory)

    def renamed(self, name: str) -> ModelSettings:
        """Return the main model's settings with another name, which may be `provider:model`."""
        main = self._settings.model
        name = name or main.default
        prefix, _, rest = name.partition(":")
        # An entry's name may hold a colon itself, as "Local (localhost:11434)" does.
        for key in self.directory.entries:
            if named := re.match(rf"(?:custom:)?{re.escape(key)}:(.+)", name, re.I):
                prefix, rest = f"custom:{key}", named[1]
        provider = self.directory.id_of(prefix)
        # Ollama's "mistral:7b" is a model and its tag.
        is_tag = provider not in self.directory.entries and re.fullmatch(r"latest|instruct|text|v?\d.*", rest)
        if not rest or is_tag or not (provider in self.directory.known or provider in self.directory.entries):
            return replace(main, default=name)
        if provider == self.directory.id_of(main.provider):
            return replace(main, default=rest)
        if name == main.default:
            is_open = self.directory.id_of(main.provider) == "auto" and not main.base_url
            return replace(main, default=rest, provider=provider) if is_open else main
        return ModelSettings(rest, provider, idle_timeout=main.idle_timeout)

    def fallback(self, wanted: FallbackSettings, config_key: str) -> Endpoint:
        return self._secondary(wanted, config_key, wanted.max_tokens)

    def service(self, wanted: ServiceSettings, config_key: str) -> Endpoint:
        """Return the endpoint for transcription or embeddings, where no provider has a default model."""
        if not wanted.model:
            raise self._error(f"{config_key}.model", _UNNAMED)
        # The fields that its server's entry adds to a body are meant for chat.
        return replace(self._secondary(wanted, config_key), extra_body=wanted.extra_body)

    def _secondary(self, wanted: ServiceSettings, config_key: str, max_tokens: int | None = None) -> Endpoint:
        """Return the endpoint of a fallback or a service. With no provider or URL, it shares the main one."""
        base = self._settings.model
        if wanted.provider or wanted.base_url:
            provider = wanted.provider or "custom"
            base = ModelSettings("", provider, wanted.base_url, idle_timeout=base.idle_timeout)
        elif wanted.model:
            config_key = "model"
        else:
            raise self._error(f"{config_key}.model", _UNNAMED)
        choice = replace(
            _with_key_of(wanted, base) if has_key(wanted) else base,
            default=wanted.model,
            api_mode=wanted.api_mode or base.api_mode,
            max_tokens=max_tokens,
            extra_headers=base.extra_headers | wanted.extra_headers,
            extra_body=base.extra_body | wanted.extra_body,
        )
        return self.endpoint(choice, config_key)

    def is_configured(self, choice: ModelSettings) -> bool:
        """Return whether the settings or the keys that are set say anything about which model to use."""
        written = choice.default or choice.base_url or has_key(choice)
        custom = self.directory.variable("CUSTOM_BASE_URL")
        return bool(
            written
            or custom
            or self.directory.id_of(choice.provider) != "auto"
            or self.directory.usable_by_key()
        )

    def endpoint(self, choice: ModelSettings, config_key: str = "model") -> Endpoint:
        """Return the endpoint for `choice`, which stands under `config_key` in config.yaml."""
        redirected = self.directory.variable("CUSTOM_BASE_URL") if config_key == "model" else ""
        choice, provider, entry = self._apply_entry(choice, redirected)
        provider, vendor, url = self._locate(choice, provider, entry, redirected, config_key)
        profile = self.directory.known.get(vendor or provider) or Provider(url)
        if vendor in SHARED_HOSTS and provider in _NAMES_OF_APIS:
            profile = self.directory.known[provider]
        name = choice.default.strip() or profile.default_model
        if not name:
            raise self._error("model.default" if config_key == "model" else f"{config_key}.model", _UNNAMED)
        name, url = _vendors_model_name(name, vendor), _api_root(url, vendor)
        entry = entry or _NO_ENTRY
        window = entry.models.get(name, ListedModel()).context_length or entry.context_length
        return Endpoint(
            "custom" if provider == "auto" else provider,
            name,
            url,
            "" if choice.key_command else self._options.key(choice, vendor, host_of(url), config_key),
            choice.api_mode or ("anthropic_messages" if url.endswith("/anthropic") else profile.api_mode),
            choice.max_tokens,
            choice.context_length or window or _usual_window(name),
            choice.idle_timeout,
            self._settings.agent.api_max_retries,
            key_command=self._key_command(choice.key_command) if choice.key_command else None,
            extra_headers=self._options.headers(choice.extra_headers, config_key),
            extra_body=self._options.body(choice.extra_body, config_key),
            tls=self._options.tls(entry, f"providers.{provider}"),
            limits=self._limits,
        )

    def _apply_entry(
        self, choice: ModelSettings, redirected: str
    ) -> tuple[ModelSettings, str, ProviderSettings | None]:
        """Return the choice as its entry completes it, the id of its provider, and that entry if any."""
        provider = self.directory.id_of(choice.provider)
        if entry := self.directory.entries.get(provider):
            choice = self._merge_entry(entry, choice)
        elif provider in ("auto", "custom") and (
            entry := self.directory.entry_at(redirected or choice.base_url)
        ):
            # The entry only fills in what the model's own section leaves out.
            filled = self._merge_entry(entry, replace(choice, base_url=entry.base_url))
            filled = replace(filled, api_mode=choice.api_mode or entry.api_mode)
            choice = _with_key_of(choice, filled) if has_key(choice) else filled
        elif provider == "moonshot" and self._is_kimi_code(choice):
            provider = "moonshot-coding"
        return choice, provider, entry

    def _locate(
        self,
        choice: ModelSettings,
        provider: str,
        entry: ProviderSettings | None,
        redirected: str,
        config_key: str,
    ) -> tuple[str, str, str]:
        """Return the provider, the vendor whose key may be sent ("" for none), and the URL to call."""
        url, guessed = choice.base_url.strip(), False
        if provider in ("auto", "custom"):
            url = redirected or url
            if not url:
                provider = self.directory.guess(choice) if provider == "auto" else "openrouter"
                guessed = True
        elif provider not in self.directory.known and not (entry and url):
            names = ", ".join(sorted(self.directory.known))
            raise self._error(
                f"{config_key}.provider",
                f'there is no provider "{choice.provider}". Use one of {names}, '
                "or give it a base_url under `providers`, where it must not be switched off.",
            )
        vendor = provider
        if url:
            self._check_url(url, f"{config_key}.base_url")
            vendor = self.directory.vendor_at(url, preferred=provider)
        may_use_usual_url = provider in self.directory.known and not (entry and entry.base_url)
        if may_use_usual_url and (not url or self._is_left_over(choice, provider, vendor)):
            vendor, url = provider, self.directory.known[provider].base_url
            if provider == "openrouter" and (mirror := self.directory.variable("OPENROUTER_BASE_URL")):
                self._check_url(mirror, "OPENROUTER_BASE_URL")
                url = mirror
        url = url or self.directory.known[provider].base_url
        redirect = f"{vendor.upper()}_BASE_URL"
        if (
            guessed
            and vendor != "openrouter"
            and host_of(self.directory.variable(redirect) or url) != host_of(url)
        ):
            raise self._error(
                config_key,
                f"{redirect} is not read, and the key beside it may not be meant for {host_of(url)}. "
                f"Set model.base_url and model.key_env, or `model.provider: {vendor}`.",
            )
        if vendor and provider in ("auto", "custom"):
            provider = vendor
        return provider, vendor, url

    def _is_left_over(self, choice: ModelSettings, provider: str, vendor: str) -> bool:
        """Return whether the URL, which is `vendor`'s, remains from before the provider was changed."""
        if vendor in ("", provider) or vendor.startswith(f"{provider}-"):
            return False
        key = choice.api_key.strip() or self.directory.variable(choice.key_env)
        if owner := next((name for name, start in _KEY_PREFIXES.items() if key.startswith(start)), ""):
            return owner != vendor
        # Other services' keys are often kept in OPENAI_API_KEY.
        is_providers_key = key and key == self.directory.key_of(provider) and provider != "openai"
        # OpenRouter's URL is in every config.yaml that hermes-agent wrote.
        if (
            is_providers_key
            or vendor == "openrouter"
            or has_key(self.directory.entries.get(provider, _NO_ENTRY))
        ):
            return True
        return not (vendor in SHARED_HOSTS or (provider in _NAMES_OF_APIS and has_key(choice)))

    def _merge_entry(self, entry: ProviderSettings, choice: ModelSettings) -> ModelSettings:
        """Return the choice with what its provider's entry adds."""
        # A key or a header belongs to the URL that it was written beside, and the entry's URL wins.
        elsewhere = entry.base_url and choice.base_url.rstrip("/") not in ("", entry.base_url.rstrip("/"))
        if has_key(entry) or elsewhere:
            choice = _with_key_of(entry, choice)
            choice = replace(choice, api_key="") if self.directory.variable(entry.key_env) else choice
        return replace(
            choice,
            default=choice.default or entry.default_model,
            base_url=entry.base_url or choice.base_url,
            api_mode=entry.api_mode or choice.api_mode,
            max_tokens=choice.max_tokens or entry.max_tokens,
            extra_headers=entry.extra_headers | ({} if elsewhere else choice.extra_headers),
            extra_body=entry.extra_body | choice.extra_body,
        )

    def _is_kimi_code(self, choice: ModelSettings) -> bool:
        """Return whether the key is for Kimi's subscription, which has its own host under the same name."""
        return (choice.api_key or self.directory.key_of("moonshot-coding")).startswith("sk-kimi-")

    def _key_command(self, command: str) -> KeyCommand:
        environment, folder = frozenset(self._settings.environment.items()), self._settings.home.root
        return shared_key_command(command, environment, folder, self._limits.key_command_timeout)

    def _check_url(self, url: str, config_key: str) -> None:
        if not host_of(url):
            raise self._error(config_key, "this is not a URL. Write it as https://host/v1.")

    def _error(self, config_key: str, problem: str) -> ConfigError:
        return settings_error(self._settings.home, config_key, problem)


def _vendors_model_name(name: str, vendor: str) -> str:
    """Return the name as the model's own maker spells it, since people copy OpenRouter's spelling."""
    if vendor in MAKERS.values():
        name = re.sub(r"^(anthropic|openai|deepseek|google)/", "", name)
    return name.replace(".", "-") if vendor == "anthropic" else name


def _api_root(url: str, vendor: str) -> str:
    """Return the URL to which a client adds its own path."""
    url = url.rstrip("/").removesuffix("/chat/completions")
    if vendor == "gemini" and url.endswith("/v1beta"):
        url += "/openai"  # hermes-agent writes the URL of Google's own API.
    return url


def _with_key_of(owner: ModelSettings | ServerSettings, choice: ModelSettings) -> ModelSettings:
    return replace(choice, api_key=owner.api_key, key_env=owner.key_env, key_command=owner.key_command)


def _usual_window(name: str) -> int:
    return 200_000 if re.search("claude|gemini|gpt-[5-9]", name) else 128_000
