"""Translates Discord's messages and interactions into `Inbound` messages."""

from collections.abc import Collection

from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.content import Content, Json, with_quote
from hermes_gateway.platforms.discord import content
from hermes_gateway.platforms.discord.directory import Channel
from hermes_gateway.platforms.discord.progress import snowflake_at, time_of

#: Plain messages, replies, and what apps write in answer to a command. Every other type is a notice.
_WRITTEN = (0, 19, 20, 23)
_REPLY = 19
COMMAND, BUTTON = 2, 3


def is_written(message: Json) -> bool:
    return message.get("type") in _WRITTEN


def is_written_by_another(message: Json, bot_id: str) -> bool:
    return is_written(message) and "author" in message and message["author"]["id"] != bot_id


def from_message(
    message: Json, channel: Channel, bot_id: str, own_roles: Collection[str], *, edited: bool = False
) -> Inbound | None:
    """Translate a message. Return None if it is not for the bot and its content is withheld.

    Without the Message Content intent, that is true of most messages in a server.
    """
    author, mentioned = message["author"], [user["id"] for user in message.get("mentions", ())]
    quoted, ours = message.get("referenced_message") or {}, {bot_id, *own_roles}
    answers_bot = quoted.get("author", {}).get("id") == bot_id
    addressed = (
        not ours.isdisjoint([*mentioned, *message.get("mention_roles", ())])
        or answers_bot
        # A thread that the bot opened is a talk with it, except when someone else is named.
        or (channel.owner == bot_id and not mentioned and not author.get("bot"))
    )
    seen = content.read(message, f"{channel.id}/{message['id']}", ours)
    if not (seen or message.get("content")):
        if channel.guild and not addressed:
            return None
        seen.cannot_read("message")
    version = snowflake_at(message["edited_timestamp"]) if edited else message["id"]
    inbound = seen.inbound(
        f"{message['id']}:{version}" if edited else message["id"],
        _source(author, message.get("member") or {}, channel),
        message_id=message["id"],
        sent_at=time_of(str(version)),
        addressed=addressed,
        quoted_id=quoted.get("id", ""),
        edited=edited,
    )
    if not quoted:
        # It is null for a message that was deleted, which no person sees either.
        is_withheld = message["type"] == _REPLY and "referenced_message" not in message
        return with_quote(inbound, Content()) if is_withheld else inbound
    if not is_written(quoted):
        return inbound  # People answer notices too, such as with a wave to a new member.
    quote = content.read(quoted, f"{quoted.get('channel_id', channel.id)}/{quoted['id']}")
    quote.sent_by(content.author_of(quoted, bot_id))
    return with_quote(inbound, quote, "" if answers_bot else content.name_of(quoted["author"]))


def from_interaction(interaction: Json, channel: Channel) -> Inbound:
    data, member = interaction["data"], interaction.get("member") or {}
    if interaction["type"] == BUTTON:
        text = data["custom_id"]
    else:
        text = " ".join(
            [f"/{data['name']}", *(str(part.get("value", "")) for part in data.get("options", ()))]
        )
    source = _source(member.get("user") or interaction["user"], member, channel)
    return Inbound(interaction["id"], source, text, sent_at=time_of(interaction["id"]), addressed=True)


def _source(user: Json, member: Json, channel: Channel) -> Source:
    return Source(
        "discord",
        chat_id=channel.parent or channel.id,
        thread_id=channel.id if channel.parent else "",
        chat_type="group" if channel.guild else "dm",
        chat_name=channel.name,
        user_id=user["id"],
        user_name=member.get("nick") or content.name_of(user),
        roles=tuple(member.get("roles", ())),
        is_bot=bool(user.get("bot")),
    )
