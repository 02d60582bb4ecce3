"""Feishu's events as `Inbound`s. Whatever has an unexpected shape raises `ValueError`."""

from collections.abc import Callable
from typing import Annotated, Any

from msgspec import Meta, Raw, Struct

from hermes_gateway import outside_json
from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.platforms.content import Content
from hermes_gateway.platforms.feishu import content


class Header(Struct):
    event_type: str
    event_id: str = ""
    create_time: int = 0


class Event(Struct):
    header: Header
    event: Raw


class _Person(Struct, frozen=True):
    """The three ids that Feishu may give one person."""

    open_id: str | None = None
    user_id: str | None = None
    union_id: str | None = None

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.user_id, self.union_id)))


class _Mention(Struct):
    key: str
    name: str = ""
    id: _Person = _Person()


class _Sender(Struct):
    sender_id: _Person = _Person()
    sender_type: str = "user"


class _Message(Struct):
    message_id: str
    chat_id: str
    chat_type: str
    message_type: str
    content: str
    create_time: Annotated[int, Meta(ge=0, lt=1 << 62)] = 0
    root_id: str | None = None
    parent_id: str | None = None
    thread_id: str | None = None
    mentions: list[_Mention] | None = None


class Received(Struct):
    """A message as its event holds it."""

    sender: _Sender
    message: _Message

    @property
    def source(self) -> Source:
        message, person = self.message, self.sender.sender_id
        return Source(
            platform="feishu",
            chat_id=message.chat_id,
            user_id=person.open_id or "",
            chat_type="dm" if message.chat_type == "p2p" else "group",
            # A thread is known by its first message, since Feishu posts into one only as a reply.
            thread_id=(message.root_id or message.message_id) if message.thread_id else "",
            user_aliases=person.aliases,
            is_bot=self.sender.sender_type != "user",
        )

    def read_content(self, bot_id: str) -> Content:
        message = self.message
        names = {it.key: "" if it.id.open_id == bot_id else f"@{it.name}" for it in message.mentions or ()}
        return content.read(message.message_type, message.content, message.message_id, names)

    def inbound(self, seen: Content, bot_id: str) -> Inbound:
        message, source = self.message, self.source
        # The mentions in what a person passes on are somebody else's. A bot writes its cards itself.
        mentions = () if seen.is_forward and not source.is_bot else message.mentions or ()
        return seen.inbound(
            message.message_id,
            source,
            message_id=message.message_id,
            sent_at=message.create_time / 1000,
            addressed=any(mention.id.open_id == bot_id for mention in mentions),
            # Every message in a thread names the first as its parent, whether it answers it or not.
            quoted_id="" if message.parent_id == source.thread_id else message.parent_id or "",
        )


class _Value(Struct):
    command: str
    thread: str = ""


class _Action(Struct):
    value: _Value


class _Context(Struct):
    open_chat_id: str
    open_message_id: str = ""


class _Press(Struct):
    operator: _Person
    action: _Action
    context: _Context


def _decode(data: bytes | str | Raw, shape: Any) -> Any:
    # Times arrive as strings.
    return outside_json.decode(data, shape, strict=False)


def read_event(payload: bytes) -> Event:
    event: Event = _decode(payload, Event)
    return event


def read_received(event: Event) -> Received:
    received: Received = _decode(event.event, Received)
    return received


def read_press(event: Event, is_group: Callable[[str], bool]) -> Inbound:
    press: _Press = _decode(event.event, _Press)
    chat, value = press.context.open_chat_id, press.action.value
    if not value.command.startswith("/") or not event.header.event_id:
        raise ValueError("it is not a press of one of the gateway's buttons")
    return Inbound(
        key=event.header.event_id,
        source=Source(
            platform="feishu",
            chat_id=chat,
            user_id=press.operator.open_id or "",
            chat_type="group" if is_group(chat) else "dm",
            thread_id=value.thread,
            user_aliases=press.operator.aliases,
        ),
        text=value.command,
        # Feishu times presses in microseconds, and its documents say milliseconds.
        sent_at=event.header.create_time / (1e6 if event.header.create_time > 1e14 else 1e3),
        addressed=True,
    )
