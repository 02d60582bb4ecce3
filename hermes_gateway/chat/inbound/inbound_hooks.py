"""Passing a message through the hooks that may rewrite or drop it."""

from collections.abc import Awaitable, Callable

import structlog

from hermes_gateway.envelope import Inbound
from hermes_gateway.hooks.events import MessageInbound
from hermes_gateway.hooks.registry import Outcome

log = structlog.get_logger("hermes.chat")

Emit = Callable[[MessageInbound], Awaitable[Outcome[MessageInbound]]]


async def through_hooks(
    kind: type[MessageInbound], message: Inbound, emit: Emit, overheard: bool = False
) -> Inbound | None:
    """Return the message as the hooks of this event leave it, or None if one drops it."""
    source, shown = message.source, message.text_for_hooks
    outcome = await emit(
        kind(
            platform=source.platform,
            chat_id=source.chat_id,
            thread_id=source.thread_id,
            user_id=source.user_id,
            user_name=source.user_name,
            chat_type=source.chat_type,
            message_id=message.message_id,
            text=shown,
            overheard=overheard,
        )
    )
    if outcome.decision:
        log.info("A hook dropped a message", hook=outcome.by, chat=str(source.address))
        return None
    return message if outcome.event.text is shown else message.rewritten_by_hook(outcome.event.text)
