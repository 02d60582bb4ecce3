"""Turn the events and options that a file declares into subscriptions, for every kind of extension."""

import contextlib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.yaml_file import YamlFile
from hermes_gateway.config.text_file import MAX_BYTES
from hermes_gateway.hooks import catalog
from hermes_gateway.hooks.call import Handler, Subscription
from hermes_gateway.hooks.events import PreGatewayDispatch
from hermes_gateway.hooks.extension import Extension
from hermes_gateway.hooks.options import Options, When


def why_never_called(pattern: str, options: Options) -> str | None:
    """Explain why a subscription would never be called. Returns None if it can be."""
    if options.durable and pattern == PreGatewayDispatch.name:
        return f"{pattern} shows strangers' messages, which are not kept. Use message:inbound."
    return catalog.why_never_fires(pattern)


def subscribe(extension: Extension, patterns: Iterable[str], options: Options, location: str) -> None:
    """Add subscriptions. A pattern that can never fire is a problem, or an error if no other can."""
    useless = []
    for pattern in dict.fromkeys(patterns):
        if why := why_never_called(pattern, options):
            useless.append(f"{location}: {why}")
        else:
            extension.subscriptions.append(Subscription(pattern, None, options))
    if useless and not extension.subscriptions:
        extension.error = extension.error or useless.pop(0)
    extension.problems += useless


def with_handler(declared: Extension, handler: Handler, **changes: Any) -> Extension:
    """Return the loaded version of an extension, whose subscriptions all call `handler`."""
    subscriptions = [replace(each, handler=handler) for each in declared.subscriptions]
    return replace(declared, subscriptions=subscriptions, **changes)


class _EssentialOptions(Struct):
    """The keys that say what must hold even while an extension is broken."""

    enabled: bool = True
    events: tuple[str, ...] = ()
    when: When | None = None
    fail_closed: bool | None = None
    durable: bool = False


def salvage(file: YamlFile, section: object) -> tuple[tuple[str, ...], Options]:
    """Read what can be read of a section with a mistake in it, so that a guard still fails closed."""
    fields: dict[str, Any] = {}
    for key, value in section.items() if isinstance(section, dict) else ():
        with contextlib.suppress(ConfigError):
            fields |= file.converter.fields(_EssentialOptions, {key: value}, ())
    if fields.get("fail_closed"):
        fields.pop("durable", None)
    return fields.pop("events", ()), Options(**fields)


def salvage_text(path: Path) -> tuple[tuple[str, ...], dict[str, Any]]:
    """Find events and flags in a manifest that is not even YAML. Its `when` is lost, so it guards more."""
    with path.open(encoding="ascii", errors="ignore") as file:
        # The words are ASCII, so without null bytes they are the same in any encoding.
        text = re.sub(r"(?im)#.*|^description\s*:.*", "", file.read(MAX_BYTES).replace("\0", ""))
    flags = {
        key: any(value.lower() in ("true", "yes", "on") for value in values)
        for key, written in (("enabled", "^enabled"), ("fail_closed", "fail[_-]?closed"))
        if (values := re.findall(rf"(?im){written}\W+(true|yes|on|false|no|off)\b", text))
    }
    return tuple(filter(catalog.event_named, re.findall(r"[\w:*]+(?<!:)", text))), flags
