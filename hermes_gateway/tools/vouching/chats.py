"""Which chats a turn may write to unasked: its own, a home channel, and one that the person named."""

import re
from collections.abc import Iterator

from msgspec import Struct

from hermes_gateway.envelope import Address
from hermes_gateway.platforms.registry import parse_target
from hermes_gateway.tools.base import Concern, ToolContext

#: A channel may be called `general`, so a plain word names one only in a sentence about sending.
_BEFORE_PLACE = r"""(?x: \b
    (?: tell | notify | message
      | (?:send|post|share|forward|report|announce|publish|deliver) \b (?: (?![.?!]\s). ){0,100}?
        \b (?:to|in|into|on) )
    \s+ (?:(?:the|our|my)\s+)? ["'“`]? )"""
_AFTER_PLACE = r"[\"'”`]?\s+(?:channel|chat|group|room)\b"
_NO_NAMES = frozenset({"the", "our", "my", "a", "an", "this", "that", "it", "me"})
_STARTS_WORD = r"(?<![\w.@/=#+-])"
_ENDS_WORD = r"(?![\w-]|[.@]\w)"


class Chat(Struct, frozen=True):
    """The chat that a target stands for."""

    address: Address
    #: Its name without the `#`, unless it has none or shares it with another channel.
    name: str = ""
    is_home: bool = False


def is_own_chat(address: Address, context: ToolContext) -> bool:
    """Whether this is the turn's chat or thread, or one that gets its report."""
    source, address = context.source, _canonical(address)
    # Any other thread counts as another chat, since Discord goes by the thread's id alone.
    is_here = address.chat_id in source.chat_ids and address.thread_id in ("", source.thread_id)
    return (is_here and address.platform == source.platform) or any(
        _canonical(parse_target(target)) == address for target in context.vouching.own_chats
    )


async def chat_concerns(chat: Chat, action: str, context: ToolContext) -> list[Concern]:
    """Return the question about sending to a chat, or none if that needs none."""
    address = _canonical(chat.address)
    by_name = f"{address.platform}:#{chat.name}".casefold()
    if chat.is_home or is_own_chat(address, context):
        return []
    if chat.name and not address.thread_id and by_name in map(str.casefold, context.vouching.own_chats):
        return []
    words = await context.vouching.speakers_words()
    is_chat_named = any(is_named(each, words) for each in (address.chat_id, chat.name) if each)
    if is_chat_named and (not address.thread_id or is_named(address.thread_id, words)):
        return []
    called = f" (#{chat.name})" if chat.name else ""
    reason = f"{address}{called} is not this chat, a home channel or a chat that the user named"
    return [Concern(action, reason, (f"chat:{address}",), lasting=True)]


def is_named(name: str, words: str) -> bool:
    """Whether a chat's id or name stands in the words, whole."""
    whole = re.escape(name) + _ENDS_WORD
    patterns = [rf"(?<![\w/])#{whole}", rf"\w:{whole}"]
    if not name.isalpha():
        patterns.append(_STARTS_WORD + whole)
    elif name.lower() not in _NO_NAMES:
        patterns += _BEFORE_PLACE + whole, _STARTS_WORD + whole + _AFTER_PLACE
    return re.search("|".join(patterns), words, re.IGNORECASE) is not None


def possible_names(text: str) -> Iterator[str]:
    """Yield what may be the id or name of a chat in a job's prompt: `#name`, a long number, or a target."""
    for match in re.finditer(r"(?<=#)[\w-]+|(?<![\w-])-?\d{5,}\b|(?<=\w:)[\w@+-]+", text):
        yield match[0]


def _canonical(address: Address) -> Address:
    # hermes-agent names a Discord thread both as the chat and as the thread.
    return Address(address.platform, address.chat_id) if address.thread_id == address.chat_id else address
