"""Turning a conversation as it is stored into the messages of a request."""

from collections.abc import Sequence

import msgspec

from hermes_gateway.agent import message_info
from hermes_gateway.models.base import Extras, Message


def with_notes(messages: Sequence[Message], notes: Sequence[str]) -> list[Message]:
    """A copy in which the last user message ends with the notes."""
    noted = list(messages)
    if notes:
        at = last_question(noted)
        noted[at] = msgspec.structs.replace(noted[at], content="\n\n".join((noted[at].content or "", *notes)))
    return noted


def last_question(messages: Sequence[Message]) -> int:
    """The place of the last user message."""
    return next(at for at in reversed(range(len(messages))) if messages[at].role == "user")


def for_request(messages: Sequence[Message]) -> list[Message]:
    """What is sent of a message depends only on those before it, so that providers can cache the start."""
    sent: list[Message] = []
    earlier_facts: tuple[str, ...] = ()
    for message in messages:
        if message.role != "user":
            sent.append(message)
            continue
        extras = message.extras or Extras()
        text = message_info.without_tags("\n\n".join((message.content or "", *extras.notes)))
        if extras.facts:
            text, earlier_facts = message_info.tag(extras.facts, earlier_facts) + text, extras.facts
        sent.append(Message("user", text, extras=Extras(extras.images) if extras.images else None))
    return sent
