"""Which configured values are secrets, and keeping them out of text and of child processes.

A secret is a value of at least 8 characters whose key says so, the credential inside a URL or a header,
or a key that the gateway obtained while it ran.
"""

import json
import os
import re
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from hermes_gateway.config.model import ModelSettings, ServerSettings
from hermes_gateway.config.settings import Settings

MASK = "[redacted]"
MIN_LENGTH = 8

_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET_WORD = re.compile(
    r".*(token|key|secret|password|passwd|passphrase)|keys|pass|pat|authorization|cookie"
)
#: `key_env`, `TOKEN_FILE` and the like tell where a secret is, or something about it.
_ABOUT_A_SECRET = frozenset(
    ("env", "file", "path", "dir", "url", "id", "name", "type", "mode", "header", "command", "cmd")
)
_NOT_SECRET = re.compile(r"GIT_CONFIG_KEY_\d+|(HERMES_)?SESSION_KEY", re.IGNORECASE)
_IN_URL = re.compile(r"://[^/:@\s]*:([^/@\s]+)@|[?&]\w{0,30}(?:token|key|secret|password)=([^&#\s]+)", re.I)
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"')
_SECRET_HEADER = re.compile(r"auth(?!or\b)|credential|signature|jwt", re.I)
_SECRET_HEADER_VALUE = re.compile(r"^(Bearer|Basic) |(?=[A-Za-z]{0,19}\d)[A-Za-z0-9]{20}")
_KEY_COMMAND = re.compile(r"key_?(?:command|cmd)", re.I)
#: A credential in a command line. The first group is the option or the word before it.
_IN_COMMAND = re.compile(
    r"""((?:(?:token|key|secret|password)["']?[=:] ?|(?:-p|-(?:client-)?secret|-password|Bearer|Basic) """
    r"""|(?:-u|--user) \S*?:)["']?)[^\s"'&;|]+""",
    re.I,
)
_MAX_RETIRED = 64

#: The newest keys that were obtained at run time, such as from a `key_command`.
_obtained: deque[str] = deque(maxlen=_MAX_RETIRED)
#: Every `Secrets` in this process, so that each can be told of the next such key.
_instances: "weakref.WeakSet[Secrets]" = weakref.WeakSet()
_lock = threading.RLock()


def names_a_secret(key: str) -> bool:
    """Return whether the name of a setting or a variable says that its value is a secret."""
    words = [word.lower() for word in _WORDS.findall(key)]
    return (
        any(_SECRET_WORD.fullmatch(word) for word in words)
        and words[-1] not in _ABOUT_A_SECRET
        and not _NOT_SECRET.fullmatch(key)
    )


class Secrets:
    """Finds and masks the secrets of one set of settings. It is safe to use from any thread."""

    def __init__(self, settings: Settings) -> None:
        self._values: list[str] = []
        self.update(settings)

    def update(self, settings: Settings) -> None:
        """Take the secrets of reloaded settings, and go on masking the latest of those that they replace."""
        current = dict.fromkeys(_configured_secrets(settings))
        # A key that was replaced may still be valid, and may still be in a history.
        retired = [value for value in self._values if value not in current]
        self._values = [*current, *retired[:_MAX_RETIRED]]
        with _lock:
            _instances.add(self)
            self._rebuild_forms()

    def _rebuild_forms(self) -> None:
        """Work out every form in which a secret may appear: plain, URL-encoded and JSON-escaped."""
        values = (*self._values, *_obtained)
        plain = {form for value in values for form in (value, quote(value, safe="", errors="replace"))}
        # A tool's result is often JSON already, and is escaped once more inside a record.
        in_text = plain | _json_escaped(plain)
        # The longest come first, so that a secret which contains another is masked as a whole.
        self._in_text = sorted(in_text, key=len, reverse=True)
        self._in_json = [
            f.encode(errors="replace") for f in sorted(_json_escaped(in_text), key=len, reverse=True)
        ]

    def mask(self, text: str) -> str:
        for secret in self._in_text:
            if secret in text:
                text = text.replace(secret, MASK)
        return text

    def without_unfinished(self, text: str) -> str:
        """Return text that is still being streamed, without an ending that may be the start of a secret."""
        end = len(text)
        # Cutting one start of a secret off can leave another secret without its end.
        for _ in range(20):
            before = end
            for secret in self._in_text:
                at = text.find(secret[0], max(end - len(secret) + 1, 0), end)
                while at >= 0 and not secret.startswith(text[at:end]):
                    at = text.find(secret[0], at + 1, end)
                end = end if at < 0 else at
            if end == before:
                return text[:end]
        return ""

    def are_in(self, content: bytes) -> bool:
        """Return whether any secret occurs in `content`."""
        return any(secret.encode(errors="replace") in content for secret in self._in_text)

    def mask_json(self, data: bytes) -> bytes:
        """Mask the secrets in an encoded JSON document, which stays valid JSON."""
        for secret in self._in_json:
            if data.find(secret) >= 0:
                # Only strings are masked, since a secret made of digits can also be part of a number.
                return _JSON_STRING.sub(lambda string: self._mask_string(string[0]), data)
        return data

    def _mask_string(self, string: bytes) -> bytes:
        text = json.loads(string)
        masked = self.mask(text)
        return string if masked == text else json.dumps(masked).encode()


def remember_secret(value: str) -> None:
    """Mask a key that is in no setting, everywhere in this process from this call on."""
    with _lock:
        if len(value) >= MIN_LENGTH and value not in _obtained:
            _obtained.append(value)
            for secrets in _instances:
                secrets._rebuild_forms()


def scrubbed_environment(settings: Settings) -> dict[str, str]:
    """Return the environment for commands and MCP servers, without secrets.

    The variables that `terminal.env_passthrough` names are kept all the same.
    """
    secrets = set(_configured_secrets(settings))
    passed = settings.terminal.env_passthrough
    return {
        name: value
        for name, value in settings.environment.items()
        if name in passed or not (_is_secret(name, value) or any(secret in value for secret in secrets))
    } | {"HERMES_HOME": str(settings.home.root), "HERMES_GATEWAY_PID": str(os.getpid())}


def without_secrets(value: Any, secrets: Secrets, key: str = "") -> Any:
    """Return a copy of some settings with secrets masked, even those too short to search for in text."""
    if isinstance(value, dict) and key.lower().endswith("headers"):
        value = {name: MASK if it and _is_secret_header(name, str(it)) else it for name, it in value.items()}
    if isinstance(value, str) and _KEY_COMMAND.fullmatch(key):
        value = _IN_COMMAND.sub(rf"\1{MASK}", value)
    if isinstance(value, dict):
        return {name: without_secrets(entry, secrets, name) for name, entry in value.items()}
    if isinstance(value, list):
        return [without_secrets(entry, secrets, key) for entry in value]
    if value and not isinstance(value, bool) and _is_secret(key, str(value)):
        return MASK
    return secrets.mask(value) if isinstance(value, str) else value


def _is_secret_header(name: str, value: str) -> bool:
    return bool(_SECRET_HEADER.search(name) or _SECRET_HEADER_VALUE.search(value))


def _is_secret(key: str, value: str) -> bool:
    names_a_file = value.startswith(("/", "~")) and os.path.exists(os.path.expanduser(value))
    return not names_a_file and names_a_secret(key)


def model_sections(settings: Settings) -> list[ModelSettings | ServerSettings]:
    """Return every section that may hold a key for a model's server."""
    fallbacks = (*settings.fallback_providers, *settings.fallback_model)
    services = (settings.stt, settings.embeddings, settings.auxiliary.vision, settings.delegation)
    voices = (settings.tts.openai, settings.tts.elevenlabs)
    return [settings.model, *services, *voices, *settings.providers.values(), *fallbacks]


def _configured_secrets(settings: Settings) -> Iterator[str]:
    """Yield every secret in the environment and in config.yaml."""
    sections = model_sections(settings)
    keys = [key for it in sections for key in (it.api_key, settings.environment.get(it.key_env, ""))]
    keys += [
        value
        for section in sections
        for name, value in section.extra_headers.items()
        if _is_secret_header(name, value)
    ]
    for value in _secrets_within("", [settings.environment, settings.raw, {"key": keys}]):
        if len(value) >= MIN_LENGTH and not value.startswith("${"):
            yield value


def _secrets_within(key: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for name, entry in value.items():
            yield from _secrets_within(name, entry)
    elif isinstance(value, list):
        for entry in value:
            yield from _secrets_within(key, entry)
    elif len(value := str(value)) >= MIN_LENGTH:
        if _is_secret(key, value):
            yield value.strip().removeprefix("Bearer ").removeprefix("Basic ")
        if "://" in value:
            yield from (password or parameter for password, parameter in _IN_URL.findall(value))


def _json_escaped(texts: set[str]) -> set[str]:
    return {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for text in texts for only_ascii in (False, True)}
