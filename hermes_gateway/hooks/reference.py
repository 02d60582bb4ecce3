"""The event catalog as a page of the manual, which running this module prints."""

import inspect
import types
import typing
from collections.abc import Sequence

import msgspec

from hermes_gateway.hooks.catalog import EVENTS
from hermes_gateway.hooks.events import Event

#: What the gateway does for each kind of event, and what a return value does.
KINDS = {
    "observe": ("waits up to 50 ms for all handlers together, then moves on", "is ignored"),
    "collect": ("waits for each handler", "is joined with the others"),
    "transform": ("waits for each handler, which sees the last one's output", "replaces a text"),
    "decide": ("waits for each handler", "can stop the action; the first block wins"),
}

_INTRODUCTION = """\
# Events

Generated from the catalog with `python -m hermes_gateway.hooks.reference > docs/reference/events.md`.
Any [hook](hooks.md), [plugin](plugins.md), shell hook or webhook can subscribe to any event.

| Kind | The gateway | A return value |
|---|---|---|
"""


def type_name(kind: object) -> str:
    """As the handler gets it: plain JSON."""
    origin = typing.get_origin(kind) or kind
    if origin is types.UnionType:
        return " or ".join(map(type_name, typing.get_args(kind)))
    if origin in (list, tuple, Sequence):
        return f"list of {type_name(typing.get_args(kind)[0])}"
    if origin is dict or (isinstance(origin, type) and issubclass(origin, msgspec.Struct)):
        return "dict"
    return "None" if kind is types.NoneType else str(getattr(kind, "__name__", kind))


def keys_of(event: type[Event]) -> dict[str, str]:
    return {field.name: type_name(field.type) for field in msgspec.structs.fields(event)}


def description_of(event: type[Event]) -> str:
    return inspect.cleandoc(event.__doc__ or "")


def page() -> str:
    sections = [_INTRODUCTION + "".join(f"| {kind} | {' | '.join(it)} |\n" for kind, it in KINDS.items())]
    for name, event in EVENTS.items():
        aliases = "".join(f", also called `{alias}`" for alias in event.aliases)
        keys = (f"`{key}`" + (f" ({kind})" if kind != "str" else "") for key, kind in keys_of(event).items())
        sections.append(
            f"## `{name}`\n\n*{event.kind}*{aliases}. {description_of(event)}\n\nKeys: {', '.join(keys)}.\n"
        )
    return "\n".join(sections)


if __name__ == "__main__":
    print(page(), end="")
