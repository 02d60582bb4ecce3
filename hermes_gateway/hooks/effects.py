"""Turn a handler's return value into an `Effect`, by the same rules for every kind of extension.

Each `read_` function returns None for a value that asks for nothing.
"""

from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import force_setattr

from hermes_gateway.outside_json import fix_surrogates, fix_surrogates_deep

#: Injected context beyond this is cut, since it is paid for on every model call of the turn.
NOTE_LIMIT = 10_000


class Effect(Struct, frozen=True):
    """What a handler asks the gateway to do."""

    action: Literal["block", "handled", "redirect", "ask", "change", "note"]
    message: str = ""
    #: For `change`, new values of the event's fields. For the others, their details.
    values: dict[str, Any] = {}

    def __post_init__(self) -> None:
        # A file's name can hold lone surrogates, which no JSON can.
        force_setattr(self, "message", fix_surrogates(self.message))
        force_setattr(self, "values", fix_surrogates_deep(self.values))


class UnknownReturn(Exception):
    """A handler returned something that has no meaning for its event."""

    def __init__(self, returned: object, expected: str) -> None:
        shape = (
            f"a dict with keys {list(returned)}" if isinstance(returned, dict) else type(returned).__name__
        )
        super().__init__(f"it returned {shape}, which means nothing here. Return None, {expected}")


def _action_in(returned: dict[str, Any]) -> str:
    return str(returned.get("action") or returned.get("decision") or "").strip().lower()


def _message_in(returned: dict[str, Any]) -> str:
    return str(returned.get("message") or returned.get("reason") or "")


def read_tool_verdict(returned: object) -> Effect | None:
    """Read an answer to `pre_tool_call`: block the tool, ask the user, or change the arguments."""
    if isinstance(returned, dict):
        action, arguments = _action_in(returned), returned.get("args", returned.get("tool_input"))
        if action in ("block", "deny"):
            return Effect("block", _message_in(returned))
        if action == "modify" and isinstance(arguments, dict):
            return Effect("change", values={"args": arguments})
        # As an action, "approve" means "ask the user". As a decision it means no objection.
        if action == "ask" or (action == "approve" and "action" in returned):
            return Effect("ask", _message_in(returned), {"rule_key": str(returned.get("rule_key") or "")})
        if not returned or action in ("allow", "approve"):
            return None
    raise UnknownReturn(returned, 'or {"action": "block"}, "ask" or "modify" (with "args")')


def read_command_decision(returned: object) -> Effect | None:
    """Read an answer to a slash command: deny it, report it as handled, or run another."""
    if not isinstance(returned, dict):
        return None
    action = _action_in(returned)
    if action in ("deny", "block"):
        return Effect("block", _message_in(returned))
    if action == "handled":
        return Effect("handled", _message_in(returned))
    if action == "rewrite":
        name = str(returned.get("command_name") or "").strip().lstrip("/")
        values = {"name": name, "args": str(returned.get("raw_args") or "")}
        return Effect("redirect", values=values) if name else None
    if not returned or action == "allow":
        return None
    raise UnknownReturn(returned, 'or {"decision": "deny"}, "handled" or "rewrite"')


def read_note(returned: object) -> Effect | None:
    """Read the text that a handler wants added to the user's message."""
    text = returned.get("context", returned or "") if isinstance(returned, dict) else returned
    if text is not None and not isinstance(text, str):
        raise UnknownReturn(returned, 'a string, or {"context": text}')
    if text and len(text) > NOTE_LIMIT:
        text = f"{text[:NOTE_LIMIT]}\n[{len(text) - NOTE_LIMIT} more characters were left out]"
    return Effect("note", text) if text and text.strip() else None


def read_continuation(returned: object) -> Effect | None:
    """Read an answer to `pre_verify`: the message that sends the model back to work."""
    if isinstance(returned, dict) and _action_in(returned) in ("continue", "block") and _message_in(returned):
        return Effect("note", _message_in(returned))
    return None


def read_rewrite(returned: object, field: str, can_block: bool = False) -> Effect | None:
    """Read an answer to a transform: new text for the event's `field`, or a block where that is allowed."""
    if isinstance(returned, str):
        return Effect("change", values={field: returned})
    if isinstance(returned, dict):
        action, text = _action_in(returned), returned.get(field, returned.get("text"))
        if can_block and action in ("block", "drop", "skip", "deny"):
            return Effect("block", _message_in(returned))
        if action in ("", "rewrite", "modify") and isinstance(text, str):
            return Effect("change", values={field: text})
        if not returned or action == "allow":
            return None
    blocking = ', or {"action": "block"}' if can_block else ""
    raise UnknownReturn(returned, f'the new text, or {{"{field}": text}}{blocking}')
