"""Look events up by name or pattern, and explain a name that fits none."""

import re
from fnmatch import fnmatchcase

from hermes_gateway.hooks import events
from hermes_gateway.hooks.events import Event

EVENTS: dict[str, type[Event]] = {
    event.name: event
    for event in vars(events).values()
    if isinstance(event, type) and issubclass(event, Event) and "name" in vars(event)
}
ALIASES = {alias: event.name for event in EVENTS.values() for alias in event.aliases}


def is_glob(pattern: str) -> bool:
    return "*" in pattern or "?" in pattern or "[" in pattern


def event_named(name: str) -> type[Event] | None:
    return events.Command if name.startswith("command:") else EVENTS.get(ALIASES.get(name, name))


def matches(pattern: str, name: str) -> bool:
    """Whether a subscription to `pattern`, which is a name, an alias or a glob, covers the named event."""
    # This event shows what strangers write, so it must be asked for by name.
    if name == events.PreGatewayDispatch.name:
        return pattern == name
    return fnmatchcase(name, ALIASES.get(pattern, pattern))


def why_never_fires(pattern: str) -> str | None:
    """Explain why no event matches the pattern, with a suggestion. Returns None if one does."""
    if pattern.startswith("command:") or any(matches(pattern, name) for name in EVENTS):
        return None
    if pattern.startswith(("kanban_", "on_stream_")):
        return f'"{pattern}" is an event of hermes-agent that never happens here. Remove it, or ignore this.'
    # A gateway whose hooks name their events correctly never needs this module.
    import difflib

    # With case and separators set aside, agentStart and agent_start both find agent:start.
    plain = {re.sub(r"[^a-z]", "", name): name for name in (*EVENTS, *ALIASES)}
    near = difflib.get_close_matches(re.sub(r"[^a-z]", "", pattern.lower()), plain, n=1, cutoff=0.7)
    guess = f"{pattern}:*" if any(name.startswith(f"{pattern}:") for name in EVENTS) else None
    guess = guess or (plain[near[0]] if near else None)
    hint = f' Did you mean "{guess}"?' if guess else ""
    return f'there is no event called "{pattern}".{hint} `hermes hooks events` lists them all.'
