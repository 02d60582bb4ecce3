"""Translates Telegram's messages and button presses into `Inbound` messages."""

import re
import time

import msgspec

from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.content import Author, Content, Json, with_quote
from hermes_gateway.platforms.telegram import fields
from hermes_gateway.platforms.telegram.content import READERS, Reader, author_in, name_of
from hermes_gateway.platforms.telegram.edits import message_key
from hermes_gateway.platforms.telegram.wire import Message, Press, User

#: Clients cut a long paste at a line break some way short of 4096.
_LIKELY_CUT = 3000
_COMMAND_FOR_A_BOT = re.compile(r"/\w+@(\w+)", re.ASCII)


def may_name_someone(raw: Json) -> bool:
    """Whether the message may hold a mention, so that reading it takes the bot's username."""
    return "@" in str(raw.get("text") or raw.get("caption") or raw.get("rich_message"))


def from_message(message: Message, raw: Json, bot: User, *, edited: bool) -> Inbound | None:
    """Translate a message, of which `raw` is the whole JSON. A notice or another bot's command gives None."""
    if _is_notice(raw):
        return None
    content, mentions_bot = _content(raw, bot, Reader(bot))
    if (named := _COMMAND_FOR_A_BOT.match(content.text)) and named[1].lower() != bot.username.lower():
        return None
    if not content:
        content.cannot_read("message")
    is_cut = len(content.text) >= _LIKELY_CUT and "text" in raw
    inbound = content.inbound(
        message_key(bot.id, raw),
        _source(message, None if message.sender_chat else message.sender),
        message_id=str(message.message_id),
        sent_at=message.edit_date or message.date,
        addressed=mentions_bot,
        continues=not edited and (bool(message.media_group_id) or is_cut),
        edited=edited,
    )
    return _with_answered_message(inbound, raw, bot)


def from_press(key: str, press: Press) -> Inbound | None:
    """Translate a press. A client can forge its data, so it counts as text that the presser typed."""
    if press.message is None or not press.data.startswith("/"):
        return None
    return Inbound(key, _source(press.message, press.sender), press.data, sent_at=time.time(), addressed=True)


def _is_notice(raw: Json) -> bool:
    """Whether Telegram wrote the message itself. A new kind of notice is known by its name's "ed"."""
    if not fields.NOTICES.isdisjoint(raw):
        return True
    if "text" in raw or not READERS.keys().isdisjoint(raw):
        return False
    return any(name.endswith("ed") and isinstance(value, dict) for name, value in raw.items())


def _source(message: Message, sender: User | None) -> Source:
    chat = message.chat
    name = f"{sender.first_name} {sender.last_name}".strip() if sender else ""
    return Source(
        platform="telegram",
        chat_id=str(chat.id),
        user_id=str(sender.id) if sender else "",
        chat_type="dm" if chat.type == "private" else "forum" if chat.is_forum else "group",
        # A chain of replies has a thread id too.
        thread_id=str(message.message_thread_id) if message.is_topic_message else "",
        user_name=name,
        chat_name=chat.title or name,
        is_bot=bool(sender and sender.is_bot),
    )


def _content(raw: Json, bot: User, reader: Reader) -> tuple[Content, bool]:
    """The message's content, and whether its sender mentions the bot."""
    if "forward_origin" not in raw:
        return reader.read(raw), reader.mentions_bot
    content, forwarded, author = Content(), Reader().read(raw), ""
    with content.reading("name of the first sender"):
        author = author_in(raw["forward_origin"])
        forwarded.sent_by(_author(raw["forward_origin"].get("sender_user"), bot))
    content.add_forward(forwarded, author)
    return content, False


def _author(user: Json | None, bot: User) -> Author:
    if user and user.get("id") == bot.id:
        return "this_bot"
    return "person" if user and not user.get("is_bot") else "unknown"


def _with_answered_message(message: Inbound, raw: Json, bot: User) -> Inbound:
    quoted = raw.get("reply_to_message")
    if isinstance(quoted, dict) and _is_notice(quoted):
        quoted = None  # Every message in a topic counts as a reply to the notice that opened it.
    if not (quoted or raw.keys() & {"external_reply", "quote", "reply_to_story"}):
        return message
    quote, author = Content(), ""
    with quote.reading("content"):
        if external := raw.get("external_reply"):
            # Of a message in another chat, bots get the media and the quoted words only.
            quote, author = Reader().read(external), author_in(external["origin"])
            quote.sent_by(_author(external["origin"].get("sender_user"), bot))
        elif "reply_to_story" in raw:
            quote.cannot_read("story")
        elif quoted:
            quote, sender = _content(quoted, bot, Reader())[0], quoted.get("from", {})
            quote.sent_by(_author(sender, bot))
            is_ours = sender.get("id") == bot.id
            author = "" if is_ours else name_of(quoted.get("sender_chat") or sender)
            message = msgspec.structs.replace(
                message, quoted_id=str(quoted["message_id"]), addressed=message.addressed or is_ours
            )
        if (marked := _marked_part(raw, quoted or {})) and quote.lines:
            quote.describe("The part that the user points to", marked)
        else:
            quote.add(marked)
    return with_quote(message, quote, author)


def _marked_part(raw: Json, quoted: Json) -> str:
    """Return what a reply points to: some words, a task of a checklist or an option of a poll."""
    if excerpt := raw.get("quote"):
        return Reader().with_entities(excerpt["text"], excerpt.get("entities"))
    if task := raw.get("reply_to_checklist_task_id"):
        return "".join(each["text"] for each in quoted["checklist"]["tasks"] if each["id"] == task)
    if option := raw.get("reply_to_poll_option_id"):
        return "".join(each["text"] for each in quoted["poll"]["options"] if each["persistent_id"] == option)
    return ""
