"""The loader of what config.yaml lists under `hooks`: shell hooks and outbound webhooks.

Each entry is an extension of its own, so a mistake in one stops no other.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.convert import Keys, is_blank, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.extensions.loaders.subscriptions import salvage, subscribe, with_handler
from hermes_gateway.hooks.extension import Candidate, Extension, Handler, Options

T = TypeVar("T", bound=Options)

#: Keys under `hooks` that are settings of hermes-agent and no events.
_NOT_EVENTS = ("output_spill",)
#: An entry that is written twice runs once, even if the two differ in these.
_INCIDENTAL = {"timeout": None, "description": None}


class Listing(msgspec.Struct):
    """One entry, and where it stands."""

    settings: Settings
    file: YamlFile
    keys: Keys
    written: dict[str, Any]

    @property
    def place(self) -> str:
        return self.file.place(*self.keys)

    def text(self, key: str) -> str:
        """A value as written, which is known even when the entry as a whole is refused."""
        return str(self.written.get(key) or "").strip()

    def read(self, kind: type[T], extension: Extension, event: str = "") -> T | None:
        """Fill in the extension's subscriptions. None if the entry is refused."""
        self.file.warnings.clear()
        entry: T | None
        try:
            entry = options = self.file.converter.convert(kind, self.written, self.keys)
            events = getattr(entry, "events", ())
            extension.problems += self.file.warnings
        except ConfigError as error:
            entry, extension.error = None, " ".join([str(error), *self.file.warnings])
            events, options = salvage(self.file, self.written)
        subscribe(extension, [event] if event else events, options, self.place)
        for each in extension.subscriptions:
            each.matcher_text = self.text("matcher")
            each.matcher = _matcher(each.matcher_text)
        if not options.enabled:
            extension.disabled = f"{self.place}: enabled is false"
        return entry


#: What a kind makes of a listing: the extension as declared, and its handler unless it has an error.
Read = tuple[Extension, Handler | None]


def find_configured_hooks(settings: Settings) -> list[Candidate]:
    secrets = Secrets(settings)
    found: dict[str, Candidate] = {}
    seen: set[bytes] = set()
    for listing in _listings(settings):
        event = str(listing.keys[1]).strip()
        essence = msgspec.json.encode(
            outside_json.whole_throughout([event, listing.written | _INCIDENTAL]), order="sorted"
        )
        if essence in seen:
            continue
        seen.add(essence)
        if plain_key(event) == "outbound":
            from hermes_gateway.extensions.loaders.webhooks import read_webhook

            declared, handler = read_webhook(listing)
        else:
            from hermes_gateway.extensions.loaders.shell import read_shell_hook

            declared, handler = read_shell_hook(listing, event)
        # Variables are expanded by now, and these are shown.
        declared.id, declared.name = secrets.mask(declared.id), secrets.mask(declared.name)
        declared.error = secrets.mask(declared.error)
        declared.problems = [secrets.mask(problem) for problem in declared.problems]
        declared.path = str(settings.home.config)
        while declared.key in found:
            declared.id += "+"
        if settings.is_set("HERMES_SAFE_MODE"):
            declared.disabled = "HERMES_SAFE_MODE is set"
        found[declared.key] = _candidate(listing, declared, handler)
    return list(found.values())


def hook_input(event: str, payload: dict[str, Any], session_id: str, profile: str) -> dict[str, Any]:
    """What a shell hook reads, and a webhook is posted."""
    return {
        "hook_event_name": event,
        "tool_name": payload.pop("tool_name", None),
        "tool_input": payload.pop("args") if isinstance(payload.get("args"), dict) else None,
        "session_id": payload.pop("session_id", session_id),
        "cwd": str(Path.cwd()),
        "profile": profile,
        "extra": payload,
    }


def _listings(settings: Settings) -> Iterator[Listing]:
    # The file is read only for its line numbers: the settings in force may be an earlier, good version.
    try:
        file = YamlFile(settings.home.config, read_text(settings.home.config), may_repeat=lambda *_: True)
    except ConfigError:
        file = YamlFile(settings.home.config, "")
    for event, listed in settings.hooks.items():
        if event in _NOT_EVENTS:
            continue
        main_key = "url" if plain_key(event) == "outbound" else "command"
        for index, entry in enumerate(listed if isinstance(listed, list) else [listed]):
            if is_blank(entry):
                continue
            keys = ("hooks", event, index) if isinstance(listed, list) else ("hooks", event)
            section = entry if isinstance(entry, dict) else {main_key: entry}
            # `failClosed` is as common as `fail_closed`.
            written = {plain_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", key)): v for key, v in section.items()}
            yield Listing(settings, file, keys, written)


def _candidate(listing: Listing, declared: Extension, handler: Handler | None) -> Candidate:
    async def load() -> Extension:
        assert handler is not None
        return with_handler(declared, handler)

    secret = listing.settings.environment.get(listing.text("secret_env"))
    facts = (listing.keys, listing.written, secret, declared.error, declared.disabled, declared.problems)
    fingerprint = hashlib.sha256(outside_json.encode((facts, [*map(str, declared.scripts)]))).hexdigest()
    return Candidate(declared, fingerprint, load, declared.scripts)


def _matcher(pattern: str) -> Callable[[str], object] | None:
    if pattern in ("", "*"):
        return None
    try:
        return re.compile(pattern).fullmatch
    except re.error:
        return pattern.__eq__
