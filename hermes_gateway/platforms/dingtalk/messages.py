"""A bot message as DingTalk sends it, and as an `Inbound`."""

from typing import Any

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.content import Content, Json, with_quote
from hermes_gateway.platforms.dingtalk import content

#: In any other type, such as a shared link, the words are somebody else's.
_MADE_BY_PEOPLE = ("text", "richText", "picture", "audio", "video", "file", "chatRecord")


class Message(Struct, rename="camel"):
    """The fields of a bot message that the gateway reads."""

    msg_id: str
    conversation_id: str
    conversation_type: str
    msgtype: str
    conversation_title: str | None = None
    create_at: int = 0
    sender_id: str = ""
    sender_staff_id: str | None = None
    sender_nick: str | None = None
    sender_corp_id: str | None = None
    chatbot_corp_id: str | None = None
    is_in_at_list: bool | None = None
    session_webhook: str = ""
    session_webhook_expired_time: int = 0
    text: Any = None
    content: Any = None
    quote_message: Any = None

    @property
    def is_direct(self) -> bool:
        return self.conversation_type == "1"

    @property
    def staff_id(self) -> str:
        """The sender's staff id. It is empty for another organisation, where the same id may be in use."""
        foreign = self.sender_corp_id and self.chatbot_corp_id and self.sender_corp_id != self.chatbot_corp_id
        return "" if foreign else self.sender_staff_id or ""

    def inbound(self) -> Inbound:
        seen = content.read(self.msgtype, self.content or self.text)
        if self.msgtype not in _MADE_BY_PEOPLE:
            seen = seen.as_card()
        if self.content and self.text:
            seen.add(content.read("text", self.text).text)
        message = seen.inbound(
            key=self.msg_id,
            source=Source(
                platform="dingtalk",
                chat_id=self.conversation_id,
                user_id=self.staff_id or self.sender_id,
                chat_type="dm" if self.is_direct else "group",
                user_name=self.sender_nick or "",
                chat_name=self.conversation_title or "",
                # Also without a staff id, so that the person is known again once they have one.
                user_aliases=(self.sender_id,) if self.sender_id else (),
            ),
            message_id=self.msg_id,
            sent_at=self.create_at / 1000,
            addressed=bool(self.is_in_at_list),
            is_transcript=self.msgtype == "audio",
        )
        quote, author = Content(), ""
        with quote.reading("content"):
            if (quoted := self._quoted()) is None:
                return message
            if quoted:
                # A file cannot mention the bot, so in a group it is handed over by quoting it.
                kind = quoted.get("msgType") or quoted.get("msgtype") or ""
                quote = content.read(kind, quoted.get("content") or quoted.get("text"))
                if kind not in _MADE_BY_PEOPLE:
                    # The bot's own messages are quoted as cards, and cannot be told from other cards.
                    quote.sent_by("this_bot")
                message = msgspec.structs.replace(message, quoted_id=str(quoted.get("msgId") or ""))
                author = str(quoted.get("senderNick") or "")
        return with_quote(message, quote, author)

    def _quoted(self) -> Json | None:
        """The message that it answers. That is empty if DingTalk says only that there is one."""
        for body in (self.text, self.content):
            if isinstance(body, dict) and (body.get("repliedMsg") or body.get("isReplyMsg")):
                return content.as_object(body.get("repliedMsg"))
        return content.as_object(self.quote_message) if self.quote_message else None
