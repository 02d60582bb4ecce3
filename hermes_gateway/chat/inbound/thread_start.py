"""Showing the model the message that a thread grew from, which people see at the thread's top."""

import asyncio

import msgspec
import structlog

from hermes_gateway.envelope import Inbound, block_quote
from hermes_gateway.platforms.base import BasePlatformAdapter
from hermes_gateway.platforms.content import MALFORMED, Content, with_files_of
from hermes_gateway.platforms.errors import PlatformError

log = structlog.get_logger("hermes.chat")

_FETCH_SECONDS = 10


async def with_thread_start(message: Inbound, adapter: BasePlatformAdapter | None) -> Inbound:
    """Add the thread's first message to the message that begins a conversation in that thread."""
    if adapter is None or message.source.thread_id in (message.message_id, message.quoted_id):
        return message
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            found = await adapter.thread_start(message.source)
    except (PlatformError, TimeoutError, *MALFORMED) as error:
        log.warning("Went on without a thread's first message", reason=str(error) or "it took too long")
        found = Content(), ""
    if found is None:
        return message
    start, author = found
    if start.summary:
        heading = f"[The thread began with this message{f' from {author}' if author else ''}:]"
        text = f"{message.text}\n\n{heading}\n{block_quote(start.summary)}"
        message = msgspec.structs.replace(message, text=text)
    return with_files_of(start, message, "the message that the thread began with")
