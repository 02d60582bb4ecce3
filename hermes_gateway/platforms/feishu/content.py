"""Every type of Feishu message, as words and files."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

from hermes_gateway import outside_json
from hermes_gateway.envelope import Attachment
from hermes_gateway.platforms.content import Content, Json, link, outline

#: An event holds only a placeholder or a simplified copy of these, so they are fetched.
FETCHED_TYPES = ("merge_forward", "interactive")
#: Bots get only an id for these, and cannot download them.
_CLOSED_TYPES = {
    "sticker": "sticker",
    "folder": "folder",
    "share_chat": "group's card",
    "share_user": "contact card",
    "merge_forward": "forwarded messages",
}
_LABELS = {"hongbao": "red packet", "todo": "task", "vote": "poll", "video_chat": "video call"}
#: Fields of a card's elements that are shown, and those that are not although they may hold such fields.
_CARD_TEXTS = frozenset({"content", "text", "title", "user_name", "default_value", "initial_option"})
_CARD_LINKS = frozenset({"href", "url", "default_url"})
_CARD_HIDDEN = frozenset({"config", "value", "confirm", "fallback", "user_dsl"})
_MENTION = re.compile(r"(@_user_\d+)( ?)")


def read(kind: str, data: str, message_id: str, names: Mapping[str, str]) -> Content:
    """Read a message, whose files belong to `message_id`. `names` gives the text for each mention's key."""
    reader = _Reader(message_id)
    content = reader.content
    if kind in _CLOSED_TYPES:
        content.cannot_read(_CLOSED_TYPES[kind])
        return content
    with content.reading("card" if kind == "interactive" else kind):
        reader.read(kind, outside_json.decode(data, Json))

    def resolve(mention: re.Match[str]) -> str:
        name = names.get(mention[1], mention[1])
        return name and name + mention[2]

    text = _MENTION.sub(resolve, content.text).replace("@_all", "@all").strip()
    content.lines = [text] if text else []
    return content


def read_fetched(items: Sequence[Json], message_id: str) -> Content:
    """Read a fetched message. `items` is the message and then all that it forwards, in one flat list."""
    forwarded_by: defaultdict[str, list[Json]] = defaultdict(list)
    for item in items[1:]:
        forwarded_by[item.get("upper_message_id") or message_id].append(item)

    def read_item(item: Json) -> Content:
        if item.get("deleted"):
            return Content()
        if not (children := forwarded_by.pop(item["message_id"], None)):
            names = {mention["key"]: f"@{mention.get('name', '')}" for mention in item.get("mentions") or ()}
            # Feishu refuses a forwarded file under its own message's id.
            return read(item["msg_type"], item["body"]["content"], message_id, names)
        conversation, whole = Content(), Content()
        for child in children:
            with conversation.reading("forwarded message"):
                sender = child["sender"]
                conversation.add_message(sender.get("sender_name") or sender["id"], read_item(child))
        whole.add_forward(conversation)
        return whole

    return read_item(items[0])


class _Reader:
    """Reads one message into `content`."""

    def __init__(self, message_id: str) -> None:
        self._message_id = message_id
        self.content = Content()

    def read(self, kind: str, body: Json) -> None:
        match kind:
            case "text":
                self.content.add(body["text"])
            case "post":
                self._post(body)
            case "interactive":
                self._card(body)
            case "audio":
                self._attach("voice", body["file_key"])
            case "image" | "file" | "media":
                self._file(body)
            case _:
                if body.get("file_key") or body.get("image_key"):
                    self._file(body)
                label = "calendar event" if "calendar" in kind else _LABELS.get(kind, kind)
                self.content.add_outline(label, body)

    def _post(self, post: Json) -> None:
        # Some posts stand under the name of their language.
        page = post if "content" in post else next((it for it in post.values() if isinstance(it, dict)), post)
        self.content.add(page.get("title"))
        for line in page.get("content") or ():
            self.content.add("".join(map(self._element, line)))
        for file in post.get("files") or page.get("files") or ():
            self._file(file)

    def _element(self, element: Json) -> str:
        text = element.get("text") or ""
        match element["tag"]:
            case "text" | "md":
                return f"~~{text}~~" if "lineThrough" in (element.get("style") or ()) else text
            case "a":
                return link(text, element.get("href"))
            case "at":
                key = element.get("user_id", "")
                return str(key if key.startswith("@_") else f"@{element.get('user_name') or key}")
            case "code_block":
                return f"```{element.get('language', '').lower()}\n{text.rstrip()}\n```"
            case "emotion":
                return f":{element['emoji_type']}:"
            case "hr":
                return "---"
        if element.get("file_key") or element.get("image_key"):
            self._file(element)
        elif not (text := text or outline(element)):
            self.content.cannot_read(element["tag"])
        return text

    def _card(self, card: Json) -> None:
        # The header is shown first, wherever it stands in the JSON.
        self.content.add(*self._card_lines({"header": card.get("header")} | card))
        if not self.content:
            self.content.cannot_read("card")

    def _card_lines(self, node: Any, name: str = "") -> Iterator[str]:
        """Yield a card's texts. Its dozens of elements, in several versions, all name their texts alike."""
        if isinstance(node, list):
            for each in node:
                yield from self._card_lines(each, name)
        elif not isinstance(node, dict):
            if name in _CARD_TEXTS or name in _CARD_LINKS:
                yield str(node or "")
        elif node.get("tag") in ("table", "chart") or "template_variable" in node:
            yield outline(node)
        else:
            if key := node.get("img_key") or node.get("image_key"):
                self._attach("image", key)
            shown = (
                line
                for key, each in node.items()
                if key not in _CARD_HIDDEN
                for line in self._card_lines(each, key)
            )
            if node.get("tag") == "button":
                yield "[Button] " + " ".join(shown)
            else:
                yield from shown

    def _file(self, file: Json) -> None:
        if file.get("is_folder"):
            self.content.unread.append(f"the folder {file.get('file_name', '')}".rstrip())
        elif file.get("file_key"):
            self._attach("document", file["file_key"], file.get("file_name") or "")
        else:
            self._attach("image", file["image_key"])

    def _attach(self, kind: Literal["image", "voice", "document"], key: str, name: str = "") -> None:
        resource = f"{quote(self._message_id, safe='')}/resources/{quote(key, safe='')}"
        handle = f"{resource}?type={'image' if kind == 'image' else 'file'}"
        self.content.attachments.append(Attachment(kind, handle, str(name)))
