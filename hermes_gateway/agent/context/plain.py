"""Messages as plugins take and return them: dicts in the form of Chat Completions."""

from collections.abc import Sequence
from typing import Any

import msgspec

from hermes_gateway.agent.history import LEFT_OUT
from hermes_gateway.models.base import Message


def plain_messages(messages: Sequence[Message]) -> list[dict[str, Any]]:
    plain: list[dict[str, Any]] = msgspec.json.decode(msgspec.json.encode(messages))
    for message in plain:
        message.pop("extras", None)
    return plain


def read_messages(plain: Any, originals: Sequence[Message]) -> list[Message]:
    """Turn a plugin's messages into a history that every server accepts.

    A message that is unchanged from `originals` gets back its images and its reasoning. Raises `ValueError`
    if the plugin has dropped the end of the conversation.
    """

    def bare(message: Message) -> Message:
        return msgspec.structs.replace(message, extras=None)

    known = {bare(each): each for each in originals}
    messages = []
    for each in plain:
        role = "user" if each["role"] in ("system", "developer") else each["role"]
        content = each.get("content")
        if isinstance(content, list):
            content = "\n".join(part.get("text", "") for part in content)
        fields = {name: each[name] for name in ("tool_calls", "tool_call_id") if each.get(name)}
        message = msgspec.convert({"role": role, "content": content, **fields}, Message)
        messages.append(known.get(message, message))
    kept = _paired(messages)
    if not any(each.role == "user" for each in kept) or (kept[-1].role == "assistant") != (
        originals[-1].role == "assistant"
    ):
        raise ValueError("compress() must keep the user's last message and what follows it")
    return kept if kept[0].role == "user" else [LEFT_OUT, *kept]


def _paired(messages: Sequence[Message]) -> list[Message]:
    """Return the messages without empty ones, calls that lack a result, and results that lack a call."""
    kept: list[Message] = []
    for at, message in enumerate(messages):
        if message.role == "tool":
            continue
        end = next(
            (end for end in range(at + 1, len(messages)) if messages[end].role != "tool"), len(messages)
        )
        results = {each.tool_call_id: each for each in messages[at + 1 : end] if each.content is not None}
        calls = tuple(call for call in message.tool_calls if call.id in results)
        if calls or message.extras or (message.content or "").strip():
            kept.append(msgspec.structs.replace(message, tool_calls=calls))
            kept += [each for id_, each in results.items() if any(call.id == id_ for call in calls)]
    return kept
