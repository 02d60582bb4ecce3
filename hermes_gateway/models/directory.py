"""Looking providers up: by the name that was written, by a URL, or by the keys that are set."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from hermes_gateway.config.model import ModelSettings, ProviderSettings, ServerSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.providers import ALIASES, PROVIDERS, Provider

#: The vendor that makes a model, by a word in the model's name.
MAKERS = {"claude": "anthropic", "gpt-": "openai", "deepseek": "deepseek", "gemini": "gemini"}


class ProviderDirectory:
    """The providers that one version of the settings can name. `added` are those that plugins register."""

    def __init__(self, settings: Settings, added: Mapping[str, Provider]) -> None:
        #: The built-in and added providers, by id.
        self.known = PROVIDERS | {name.lower(): provider for name, provider in added.items()}
        by_key = {_slug(key): entry for key, entry in settings.providers.items() if entry.enabled}
        by_name = {_slug(entry.name): entry for entry in by_key.values() if entry.name and entry.base_url}
        #: The enabled entries under `providers` in config.yaml, by id.
        self.entries = by_name | by_key
        self._environment = settings.environment

    def variable(self, name: str) -> str:
        """Return the variable's value without surrounding spaces, or "" if it is not set."""
        return self._environment.get(name, "").strip()

    def id_of(self, written: str) -> str:
        """Return the id for a provider's name in any of its spellings. An empty name is `auto`."""
        name = _slug(written).removeprefix("custom:") or "auto"
        if name in self.entries or name in self.known:
            return name
        name = name.replace("_", "-")
        return ALIASES.get(name, name)

    def entry_at(self, url: str) -> ProviderSettings | None:
        """Return the entry under `providers` that has this URL, if any has."""
        at_url = (entry for entry in self.entries.values() if entry.base_url.rstrip("/") == url.rstrip("/"))
        return next(at_url, None) if url else None

    def vendor_at(self, url: str, preferred: str) -> str:
        """Return the id of the vendor whose host the URL names, or "" for any other host."""
        host = host_of(url)
        hosted = [name for name, one in self.known.items() if one.key_envs and host_of(one.base_url) == host]
        if preferred in hosted:
            return preferred
        # One host may serve two providers, under two paths.
        by_path = (name for name in hosted if url.startswith(self.known[name].base_url))
        return next(by_path, hosted[0] if hosted else "")

    def key_of(self, vendor: str) -> str:
        """Return the key in the first of the vendor's variables that is set, or ""."""
        return next(filter(None, map(self.variable, self.known[vendor].key_envs)), "")

    def key_by_domain(self, host: str) -> str:
        """Return `ACME_API_KEY` for api.acme.com, unless that variable belongs to a vendor."""
        variable = f"{host.split('.')[-2].upper().replace('-', '_')}_API_KEY" if "." in host else ""
        is_a_vendors = any(variable in provider.key_envs for provider in self.known.values())
        return "" if is_a_vendors else self.variable(variable)

    def usable_by_key(self) -> list[str]:
        """Return the providers that need no more configuration than their key, and whose key is set."""
        return [name for name, provider in self.known.items() if provider.default_model and self.key_of(name)]

    def guess(self, choice: ModelSettings) -> str:
        """Return the provider that `provider: auto` means, by the keys that are set and the model's name."""
        usable = self.usable_by_key()
        if has_key(choice) or self.variable("OPENROUTER_BASE_URL"):
            return "openrouter"
        maker = next((maker for word, maker in MAKERS.items() if word in choice.default.lower()), "")
        if maker in usable and not ("/" in choice.default and "openrouter" in usable):
            return maker
        return usable[0] if usable and not maker else "openrouter"


def has_key(section: ModelSettings | ServerSettings) -> bool:
    return bool(section.api_key or section.key_env or section.key_command)


def host_of(url: str) -> str:
    """Return the host of a well-formed HTTP URL, and "" for any other text."""
    try:
        parts = urlsplit(url)
        return (parts.hostname or "") if parts.scheme in ("http", "https") and parts.port != 0 else ""
    except ValueError:
        return ""


def _slug(name: str) -> str:
    return name.strip().lower().replace(" ", "-")
