"""Telegram's rich messages as Markdown. They arrive as a tree of blocks, with no `text` beside it."""

from typing import Any, Protocol

from hermes_gateway.envelope import block_quote
from hermes_gateway.platforms.content import Content, Json, link, outline, utc_time

_MARKS = {
    "code": ("`", "`"),
    "strikethrough": ("~~", "~~"),
    "superscript": ("^(", ")"),
    "subscript": ("_(", ")"),
}
#: A span of one of these types has a field of the same name, which may differ from the words shown.
_TARGETS = {"url": "", "email_address": "mailto:", "phone_number": "tel:"}


class MessageReader(Protocol):
    """The reader of the message that holds the blocks. It also reads the media among them."""

    content: Content

    def is_bot(self, username: str = "", user: Json | None = None) -> bool: ...

    def knows(self, kind: str) -> bool: ...

    def read_apart(self, kind: str, value: object) -> Content: ...


def button_label(label: str, button: Json) -> str:
    """Return a button's label, as a link if the button leads somewhere."""
    target = button.get("web_app") or button.get("login_url") or button
    return link(label, target.get("url") or button.get("copy_text", {}).get("text"))


def as_markdown(reader: MessageReader, blocks: list[Json], gap: str = "\n\n") -> str:
    """Return the blocks as Markdown. Their files, and what cannot be read, go into the reader's content."""
    pieces = []
    for block in blocks:
        with reader.content.reading("part of the formatted text"):
            pieces.append(_block(reader, block))
    return gap.join(filter(None, pieces)).strip()


def _block(reader: MessageReader, block: Json) -> str:
    kind, text = block["type"], _text(reader, block.get("text"))
    inner = as_markdown(reader, block.get("blocks", []))
    match kind:
        case "anchor":
            return ""
        case "divider":
            return "---"
        case "heading":
            return f"{'#' * min(block.get('size', 1), 6)} {text}"
        case "pre":
            return f"```{block.get('language', '')}\n{text}\n```"
        case "mathematical_expression":
            return f"$${block['expression']}$$"
        case "blockquote" | "expandable_blockquote" | "pullquote":
            return block_quote(_lines(text, inner, _text(reader, block.get("credit"))))
        case "list":
            return _lines(*(_item(reader, item) for item in block["items"]))
        case "table":
            text = _lines(*(_row(reader, row) for row in block["cells"]))
        case "details":
            text = _text(reader, block["summary"])
        case "buttons":
            text = "[Buttons] " + ", ".join(_button(reader, button) for button in block["buttons"])
        case _ if reader.knows(kind) or kind == "map":
            text = _media(reader, "location" if kind == "map" else kind, block)
        case _ if not (text or inner):
            text = _media(reader, kind, {kind: block})
    return _lines(text, inner, _text(reader, block.get("caption")))


def _media(reader: MessageReader, kind: str, block: Json) -> str:
    """Attach its file, and return the words that stand in its place."""
    media = reader.read_apart(kind, block[kind])
    reader.content.attachments += media.attachments
    reader.content.unread += media.unread
    return media.text or f"[{kind.replace('_', ' ').capitalize()}]"


def _item(reader: MessageReader, item: Json) -> str:
    box = "[x] " if item.get("is_checked") else "[ ] " if item.get("has_checkbox") else ""
    body = as_markdown(reader, item["blocks"], "\n").replace("\n", "\n  ")
    return f"{item.get('label') or '-'} {box}{body}"


def _row(reader: MessageReader, row: list[Json]) -> str:
    cells = (_text(reader, cell.get("text")).replace("|", "\\|").replace("\n", " ") for cell in row)
    return f"| {' | '.join(cells)} |"


def _button(reader: MessageReader, button: Json) -> str:
    return button_label(_text(reader, button["text"]), button)


def _text(reader: MessageReader, node: Any) -> str:
    """Rich text is a string, a list of rich texts, or a span that wraps one."""
    if node is None or isinstance(node, str):
        return node or ""
    if isinstance(node, list):
        return "".join(_text(reader, each) for each in node)
    kind, text = node.get("type"), _text(reader, node.get("text"))
    match kind:
        case "anchor":
            return ""
        case "mention" | "text_mention" if reader.is_bot(
            node.get("username", "").lstrip("@"), node.get("user")
        ):
            return ""
        case "bot_command" if reader.is_bot(text.partition("@")[2]):
            return text.partition("@")[0]
        case "custom_emoji":
            return str(node["alternative_text"])
        case "mathematical_expression":
            return f"${node['expression']}$"
        case "button":
            return _button(reader, node["button"])
        case "date_time":
            return f"{text} ({utc_time(node['unix_time'])})"
        case _ if kind in _TARGETS and node[kind] != text:
            return link(text, _TARGETS[kind] + node[kind])
    opening, closing = _MARKS.get(kind, ("", ""))
    return _lines(
        opening + text + closing if "text" in node else outline(node), _text(reader, node.get("credit"))
    )


def _lines(*lines: str) -> str:
    return "\n".join(filter(None, lines))
