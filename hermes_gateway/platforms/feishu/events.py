"""Feishu's events as `Inbound`s. Whatever has an unexpected shape raises `ValueError`."""

import contextlib
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal
from urllib.parse import quote

import msgspec
from msgspec import Raw, Struct

from hermes_gateway import outside_json
from hermes_gateway.envelope import Attachment, Inbound, Source


class Header(Struct):
    event_type: str
    event_id: str = ""
    create_time: int = 0


class Event(Struct):
    header: Header
    event: Raw


class _Person(Struct, frozen=True):
    open_id: str | None = None
    user_id: str | None = None
    union_id: str | None = None

    @property
    def aliases(self) -> tuple[str, ...]:
        return tuple(filter(None, (self.user_id, self.union_id)))


class _Mention(Struct):
    key: str
    name: str = ""
    #: A bare open id in a message that was fetched.
    id: _Person | str = ""


class _Sender(Struct):
    sender_id: _Person = _Person()
    sender_type: str = "user"


class _Message(Struct):
    message_id: str
    chat_id: str
    chat_type: str
    message_type: str
    content: str
    create_time: int = 0
    root_id: str | None = None
    parent_id: str | None = None
    thread_id: str | None = None
    mentions: list[_Mention] | None = None


class _Received(Struct):
    sender: _Sender
    message: _Message


class _Node(Struct):
    """A message's content, or an element of a rich text or of a card."""

    tag: str = ""
    text: "str | _Node | None" = None
    title: "str | _Node | None" = None
    content: "str | list[list[_Node]] | None" = None
    body: "_Node | None" = None
    elements: "list[_Node | list[_Node]]" = []
    href: Any = None
    language: str = ""
    user_id: str = ""
    image_key: str = ""
    file_key: str = ""
    file_name: str = ""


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


class _Body(Struct):
    content: str


class _FetchedSender(Struct):
    id: str = ""


class _Fetched(Struct):
    message_id: str
    msg_type: str
    body: _Body
    sender: _FetchedSender
    mentions: list[_Mention] | None = None


def _decode(data: bytes | str | Raw, shape: Any) -> Any:
    # Times arrive as strings.
    return outside_json.decode(data, shape, strict=False)


def read_event(payload: bytes) -> Event:
    event: Event = _decode(payload, Event)
    return event


def read_message(event: Event, bot_id: str) -> Inbound:
    received: _Received = _decode(event.event, _Received)
    message, person = received.message, received.sender.sender_id
    mentions = message.mentions or ()
    # A thread is known by its first message, since Feishu posts into one only as a reply to a message.
    thread = (message.root_id or message.message_id) if message.thread_id else ""
    text, attachments = _read_content(message.message_id, message.message_type, message.content)
    return Inbound(
        key=message.message_id,
        source=Source(
            platform="feishu",
            chat_id=message.chat_id,
            user_id=person.open_id or "",
            chat_type="dm" if message.chat_type == "p2p" else "group",
            thread_id=thread,
            user_aliases=person.aliases,
            is_bot=received.sender.sender_type != "user",
        ),
        text=_resolve_mentions(text, mentions, bot_id),
        message_id=message.message_id,
        sent_at=message.create_time / 1000,
        addressed=any(_is_bot(mention, bot_id) for mention in mentions),
        # Every message in a thread names the first as its parent, whether it answers it or not.
        quoted_id="" if thread else message.parent_id or "",
        attachments=attachments,
    )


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


def read_quoted(data: dict[str, Any]) -> tuple[str, tuple[Attachment, ...], str]:
    """The text and files of a message that was fetched, and its sender's id."""
    message, *_ = msgspec.convert(data.get("items"), list[_Fetched])
    text, files = _read_content(message.message_id, message.msg_type, message.body.content)
    return _resolve_mentions(text, message.mentions or (), ""), files, message.sender.id


def _read_content(message_id: str, kind: str, data: str) -> tuple[str, tuple[Attachment, ...]]:
    # Each type has its own shape, and that of forwarded messages is not even JSON.
    with contextlib.suppress(ValueError, RecursionError):
        content: _Node = _decode(data, _Node)
        text, attachments = _text(content), tuple(_attachments(message_id, kind, content))
        if text or attachments or kind in ("text", "post"):
            return text, attachments
    return f"[a message of type {kind}, which cannot be read]", ()


def _text(node: _Node | Sequence[_Node] | str | None) -> str:
    if node is None or isinstance(node, str):
        return node or ""
    if not isinstance(node, _Node):
        return "".join(map(_text, node))
    match node.tag:
        case "at":
            return node.user_id
        case "a":
            return f"[{_text(node.text)}]({node.href})"
        case "code_block":
            return f"```{node.language.lower()}\n{_text(node.text).rstrip()}\n```"
    content = node.content if isinstance(node.content, list) else [node.content]
    lines = map(_text, (node.title, node.text, *content, node.body, *node.elements))
    return "\n".join(filter(None, lines))


def _is_bot(mention: _Mention, bot_id: str) -> bool:
    return isinstance(mention.id, _Person) and mention.id.open_id == bot_id


def _resolve_mentions(text: str, mentions: Sequence[_Mention], bot_id: str) -> str:
    names = {mention.key: "" if _is_bot(mention, bot_id) else f"@{mention.name}" for mention in mentions}

    def resolve(match: re.Match[str]) -> str:
        name = names.get(match[1], match[1])
        return name and name + match[2]

    return re.sub(r"(@_user_\d+)( ?)", resolve, text).strip()


def _attachments(message_id: str, message_type: str, content: _Node) -> Iterator[Attachment]:
    def attachment(kind: Literal["image", "voice", "document"], key: str, name: str = "") -> Attachment:
        resource = f"{quote(message_id, safe='')}/resources/{quote(key, safe='')}"
        return Attachment(kind, f"{resource}?type={'image' if kind == 'image' else 'file'}", name)

    # Feishu does not let a bot download a sticker or a folder.
    if message_type in ("sticker", "folder"):
        return
    lines = content.content if isinstance(content.content, list) else []
    for node in (content, *(node for line in lines for node in line)):
        if node.file_key:
            kind: Literal["voice", "document"] = "voice" if message_type == "audio" else "document"
            yield attachment(kind, node.file_key, node.file_name)
        elif node.image_key:
            yield attachment("image", node.image_key)
