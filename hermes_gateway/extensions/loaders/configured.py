"""Find the shell hooks and outbound webhooks that config.yaml lists under `hooks`.

Each entry is an extension of its own, so a mistake in one stops no other.
"""

import hashlib
import re
from collections.abc import Iterator

import aiohttp
import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.convert import is_blank, plain_key
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.secrets import Secrets
from hermes_gateway.config.settings import Settings
from hermes_gateway.config.text_file import read_text
from hermes_gateway.extensions.loaders.config_entry import ConfigEntry
from hermes_gateway.extensions.loaders.shell import read_shell_hook
from hermes_gateway.extensions.loaders.subscriptions import with_handler
from hermes_gateway.extensions.loaders.webhooks import read_webhook
from hermes_gateway.hooks.call import Handler
from hermes_gateway.hooks.extension import Candidate, Extension

#: Keys under `hooks` that are settings of hermes-agent and no events.
_NOT_EVENTS = ("output_spill",)
#: An entry that is written twice runs once, even if the two differ in these.
_INCIDENTAL = {"timeout": None, "description": None}


def find_configured_hooks(settings: Settings, http: aiohttp.ClientSession) -> list[Candidate]:
    """Return a candidate for each distinct entry. Webhooks post through `http`."""
    secrets = Secrets(settings)
    found: dict[str, Candidate] = {}
    seen: set[bytes] = set()
    for entry in _config_entries(settings):
        event = str(entry.keys[1]).strip()
        identity = msgspec.json.encode(
            outside_json.fix_surrogates_deep([event, entry.written | _INCIDENTAL]), order="sorted"
        )
        if identity in seen:
            continue
        seen.add(identity)
        if plain_key(event) == "outbound":
            declared, handler = read_webhook(entry, http)
        else:
            declared, handler = read_shell_hook(entry, event)
        # These texts are shown to people, and the variables in them have been expanded.
        declared.id, declared.name = secrets.mask(declared.id), secrets.mask(declared.name)
        declared.error = secrets.mask(declared.error)
        declared.problems = [secrets.mask(problem) for problem in declared.problems]
        declared.path = str(settings.home.config)
        while declared.key in found:
            declared.id += "+"
        if settings.is_set("HERMES_SAFE_MODE"):
            declared.disabled = "HERMES_SAFE_MODE is set"
        found[declared.key] = _candidate(entry, declared, handler)
    return list(found.values())


def _config_entries(settings: Settings) -> Iterator[ConfigEntry]:
    # The file is read only for its line numbers: the settings in force may be an earlier, good version.
    try:
        file = YamlFile(settings.home.config, read_text(settings.home.config), may_repeat=lambda *_: True)
    except ConfigError:
        file = YamlFile(settings.home.config, "")
    for event, listed in settings.hooks.items():
        if event in _NOT_EVENTS:
            continue
        main_key = "url" if plain_key(event) == "outbound" else "command"
        for index, item in enumerate(listed if isinstance(listed, list) else [listed]):
            if is_blank(item):
                continue
            keys = ("hooks", event, index) if isinstance(listed, list) else ("hooks", event)
            section = item if isinstance(item, dict) else {main_key: item}
            # `failClosed` is as common as `fail_closed`.
            written = {plain_key(re.sub("(?<=[a-z])(?=[A-Z])", "_", key)): v for key, v in section.items()}
            yield ConfigEntry(settings, file, keys, written)


def _candidate(entry: ConfigEntry, declared: Extension, handler: Handler | None) -> Candidate:
    async def load() -> Extension:
        assert handler is not None
        return with_handler(declared, handler)

    secret = entry.settings.environment.get(entry.text("secret_env"))
    facts = (entry.keys, entry.written, secret, declared.error, declared.disabled, declared.problems)
    fingerprint = hashlib.sha256(outside_json.encode((facts, [*map(str, declared.scripts)]))).hexdigest()
    return Candidate(declared, fingerprint, load, declared.scripts)
