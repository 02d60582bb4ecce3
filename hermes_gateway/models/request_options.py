"""What goes with every request to an endpoint: its key, extra headers and fields, and TLS settings."""

import re
import ssl
from pathlib import Path
from typing import Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.model import ModelSettings, ProviderSettings
from hermes_gateway.config.paths import Home
from hermes_gateway.models.directory import ProviderDirectory

_CONVERSATION_FIELDS = ("messages", "input", "tools")


def settings_error(home: Home, config_key: str, problem: str) -> ConfigError:
    return ConfigError(f"{home.config}: {config_key}: {problem}")


class RequestOptions:
    """Reads and checks each option. A bad one raises a `ConfigError` that names its `config_key`."""

    def __init__(self, home: Home, directory: ProviderDirectory) -> None:
        self._home = home
        self._directory = directory

    def key(self, choice: ModelSettings, vendor: str, host: str, config_key: str) -> str:
        """Return the key for `host`. A vendor's variables are read only if `vendor` names it."""
        key = choice.api_key.strip()
        unset = re.fullmatch(r"\$\{(\w+)\}", key)
        variable = "" if key else choice.key_env
        if unset:
            variable = unset[1]
        if variable:
            key = self._directory.variable(variable)
        elif not key and vendor:
            key, variable = (
                self._directory.key_of(vendor),
                next(iter(self._directory.known[vendor].key_envs), ""),
            )
            key = key or self._directory.key_by_domain(host)
        elif not key:
            key = self._directory.key_by_domain(host)
        if variable and not key:
            cure = f"Put {variable}=... in {self._home.env}."
            raise settings_error(self._home, config_key, f"there is no key for {host}. {cure}")
        if not (key.isascii() and key.isprintable()):
            raise settings_error(
                self._home,
                config_key,
                f"the key for {host} holds a character that no key has. Copy it again.",
            )
        return key

    def headers(self, headers: dict[str, str], config_key: str) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
                problem = "this is no header's name. Use letters, digits and hyphens."
            elif unset := re.search(r"\$\{(\w+)\}", value):
                problem = f"{unset[1]} is not set. Put {unset[1]}=... in {self._home.env}."
            elif not value.strip().isprintable():
                problem = "a header cannot hold a line break or a control character. Copy it again."
            else:
                continue
            raise settings_error(self._home, f"{config_key}.extra_headers.{name}", problem)
        return {name: value.strip() for name, value in headers.items()}

    def body(self, body: dict[str, Any], config_key: str) -> dict[str, Any]:
        for name in _CONVERSATION_FIELDS:
            if name in body:
                raise settings_error(
                    self._home,
                    f"{config_key}.extra_body.{name}",
                    "the gateway fills this field in. Remove it.",
                )
        return body

    def tls(self, entry: ProviderSettings, config_key: str) -> ssl.SSLContext | bool:
        """Return whether to verify the server's certificate, or the context to verify it with."""
        if not (entry.ssl_verify and entry.ssl_ca_cert):
            return entry.ssl_verify
        path = self._home.root / Path(entry.ssl_ca_cert).expanduser()
        try:
            return ssl.create_default_context(cafile=path)
        except OSError as error:
            problem = f"{path} cannot be used ({error.strerror}). Name a file of certificates in PEM form."
            raise settings_error(self._home, f"{config_key}.ssl_ca_cert", problem) from None
