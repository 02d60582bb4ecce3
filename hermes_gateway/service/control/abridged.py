"""A payload cut down to what a person can take in, at a cost that does not grow with the conversation."""

import itertools
from collections.abc import Callable
from typing import Any

TEXT_LIMIT = 300
ITEM_LIMIT = 30
#: The keys that are shown in an event's one-line summary, since they tell it from others of its kind.
SUMMARY_KEYS = (
    *("job_name", "tool_name", "args", "status", "command"),
    *("text", "message", "user_message", "response_text"),
    *("finish_reason", "turn_exit_reason", "reason", "choice", "origin", "loaded", "removed", "failed"),
)
#: These keys hold whole conversations, or copies of what other keys say, and are left out.
_BULKY = frozenset({"conversation_history", "request_messages", "request", "assistant_message"})


def abridged(value: Any, show: Callable[[str], str], depth: int = 3) -> Any:
    """Return the value with its long texts, long lists and deep levels cut short.

    `show` masks secrets. It is applied before a text is cut, so that no half of a secret is left.
    """
    if isinstance(value, str):
        text = show(value)
        return text if len(text) <= TEXT_LIMIT else f"{text[:TEXT_LIMIT]}…"
    if not isinstance(value, dict | list | tuple):
        return value
    if not depth:
        return "…"
    if not isinstance(value, dict):
        return [abridged(each, show, depth - 1) for each in value[:ITEM_LIMIT]]
    return {
        abridged(key, show): abridged(each, show, depth - 1)
        for key, each in itertools.islice(value.items(), ITEM_LIMIT)
        if depth < 3 or key not in _BULKY
    }
