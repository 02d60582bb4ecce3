"""Every kind of content in a Discord message, as words and files."""

import re
import zlib
from collections.abc import Callable, Collection
from typing import Literal
from urllib.parse import urlsplit

from hermes_gateway.envelope import Attachment
from hermes_gateway.platforms.content import IMAGE_TYPES, Author, Content, Json, link, poll_option, utc_time

_VOICE_MESSAGE = 1 << 13
_MENTION = re.compile(r"<@[!&]?(\d+)>( ?)")
_TIMESTAMP = re.compile(r"<t:([0-9]{1,11})(?::\w)?>")

#: Who sent it, where and how, and the parts that have readers of their own. Any other object is outlined.
KNOWN_FIELDS = frozenset(
    """
    application attachments author call components embeds interaction interaction_metadata member
    mention_channels mention_roles mentions message_reference message_snapshots poll reactions
    referenced_message resolved sticker_items stickers thread
    """.split()  # noqa: SIM905
)
#: Types of component. Rows, sections and containers hold others.
_BUTTON, _TEXT, _THUMBNAIL, _GALLERY, _FILE, _SEPARATOR = 2, 10, 11, 12, 13, 14
_HOLDERS = (1, 9, 17)
_MENUS = (3, 5, 6, 7, 8)
#: By a sticker's format. The one that is missing is an animation which no model takes.
_STICKER_PICTURES = {1: "png", 2: "png", 4: "gif"}


def name_of(user: Json) -> str:
    return str(user.get("global_name") or user["username"])


def author_of(message: Json, bot_id: str) -> Author:
    user = message["author"]
    return "this_bot" if user["id"] == bot_id else "unknown" if user.get("bot") else "person"


def read(message: Json, origin: str, own_ids: Collection[str] = ()) -> Content:
    """Read a message's content, leaving out mentions of `own_ids`, which are the bot's.

    `origin` is `CHANNEL/MESSAGE`. It goes into each file's handle, so that an expired link can be renewed.
    """
    return _Reader(message, origin, own_ids).read()


class _Reader:
    """Reads one message, field by field."""

    def __init__(self, message: Json, origin: str, own_ids: Collection[str]) -> None:
        self._message, self._origin, self._own_ids = message, origin, own_ids
        self._content = Content()

    def read(self) -> Content:
        message, content = self._message, self._content
        with content.reading("text"):
            content.add(self._words(message.get("content") or ""))
        readers: dict[str, Callable[[Json], None]] = {
            "attachments": self._attachment,
            "sticker_items": self._sticker,
            "embeds": self._embed,
            "components": self._component,
            "message_snapshots": self._forward,
        }
        for name, read_one in readers.items():
            if message.get(name):
                with content.reading(name):
                    self._read_each(name, read_one)
        if poll := message.get("poll"):
            with content.reading("poll"):
                self._poll(poll)
        for name, value in message.items():
            if (
                name not in KNOWN_FIELDS
                and value
                and isinstance(value, dict | list)
                and not content.is_command
            ):
                with content.reading(name):
                    content.add_outline(name, value)
        return content

    def _read_each(self, name: str, read_one: Callable[[Json], None]) -> None:
        for each in self._message[name]:
            with self._content.reading(name.removesuffix("s")):
                read_one(each)

    def _words(self, text: str) -> str:
        """Return the text with mentions and timestamps replaced by what the client shows for them."""
        mentioned = {user["id"]: user for user in self._message.get("mentions", ())}

        def name(mention: re.Match[str]) -> str:
            if mention[1] in self._own_ids:
                return ""
            return f"@{name_of(mentioned[mention[1]])}{mention[2]}" if mention[1] in mentioned else mention[0]

        return _TIMESTAMP.sub(lambda code: utc_time(int(code[1])), _MENTION.sub(name, text)).strip()

    def _forward(self, snapshot: Json) -> None:
        # Discord does not say who wrote it.
        forwarded = read(snapshot["message"], self._origin)
        if not forwarded:
            forwarded.cannot_read("forwarded message")
        self._content.add_forward(forwarded)

    def _sticker(self, sticker: Json) -> None:
        self._content.describe("Sticker", sticker["name"])
        if suffix := _STICKER_PICTURES.get(sticker["format_type"]):
            path = f"/stickers/{int(sticker['id'])}.{suffix}"
            self._add_file(sticker["id"], path, f"sticker.{suffix}", f"image/{suffix}", 0)

    def _attachment(self, file: Json) -> None:
        self._add_file(file["id"], file["url"], file["filename"], file.get("content_type"), file["size"])
        if file.get("description"):
            self._content.describe(f"Description of {file['filename']}", file["description"])

    def _add_file(self, file_id: str, url: str, name: str, content_type: str | None, size: int) -> None:
        mime_type = (content_type or "").partition(";")[0]
        spoken = self._message.get("flags", 0) & _VOICE_MESSAGE or mime_type.startswith("audio/")
        kind: Literal["voice", "image", "document"]
        kind = "voice" if spoken else "image" if mime_type in IMAGE_TYPES else "document"
        # The link expires, and then the message has a new one.
        self._content.attachments.append(
            Attachment(kind, f"{self._origin}/{file_id}/{url}", str(name), mime_type, int(size))
        )

    def _media(self, media: Json, usual_type: str = "image/png") -> None:
        """A picture or file of an embed or a component. Only Discord's copy is fetched, never `url`."""
        if not (url := media.get("proxy_url")):
            self._content.cannot_read("embedded picture or file")
            return
        path = urlsplit(url).path
        # An embed can show one of the message's own attachments.
        if not any(path in file.handle for file in self._content.attachments):
            file_id, name = f"{zlib.crc32(path.encode()):x}", path.rpartition("/")[2]
            self._add_file(file_id, url, name, media.get("content_type") or usual_type, 0)

    def _embed(self, embed: Json) -> None:
        content, author = self._content, embed.get("author") or {}
        is_preview = embed.get("type", "rich") != "rich"
        if is_preview and content.is_command:
            return
        content.describe(
            "Link preview" if is_preview else "Embed",
            (embed.get("provider") or {}).get("name"),
            link(author.get("name", ""), author.get("url")),
            link(embed.get("title", ""), embed.get("url")),
        )
        content.add(self._words(embed.get("description") or ""))
        content.add(*(self._words(f"{field['name']}: {field['value']}") for field in embed.get("fields", ())))
        content.add((embed.get("footer") or {}).get("text"), embed.get("timestamp"))
        # The small picture beside an article's preview is decoration, but that of a link to an image is all.
        shows_thumbnail = not is_preview or embed["type"] in ("image", "gifv")
        for name in ("image", "thumbnail") if shows_thumbnail else ("image",):
            if embed.get(name):
                self._media(embed[name])

    def _component(self, component: Json) -> None:
        content, kind = self._content, component["type"]
        if kind == _TEXT:
            content.describe("Text", self._words(component["content"]))
        elif kind == _BUTTON:
            content.describe("Button", link(_label(component, "label"), component.get("url")))
        elif kind in _MENUS:
            options = (_label(option, "label") for option in component.get("options", ()))
            content.describe("Menu", component.get("placeholder"), *options)
        elif kind in (_THUMBNAIL, _GALLERY):
            for item in component.get("items") or [component]:
                self._media(item["media"])
                content.describe("Picture", item.get("description"))
        elif kind == _FILE:
            self._media(component["file"], "application/octet-stream")
        elif kind in _HOLDERS:
            for child in filter(None, (*component["components"], component.get("accessory"))):
                self._component(child)
        elif kind != _SEPARATOR:
            content.add_outline("component", component)

    def _poll(self, poll: Json) -> None:
        results = poll.get("results") or {}
        votes = {count["id"]: count["count"] for count in results.get("answer_counts", ())}
        label = "Poll, closed" if results.get("is_finalized") else "Poll"
        self._content.describe(label, _label(poll["question"], "text"))
        for answer in poll["answers"]:
            self._content.add(
                poll_option(_label(answer["poll_media"], "text"), votes.get(answer["answer_id"]))
            )


def _label(holder: Json, field: str) -> str:
    parts = (holder.get("emoji") or {}).get("name"), holder.get(field), holder.get("description")
    return " ".join(filter(None, parts))
