"""Every type of DingTalk message, as words and files.

The shapes are hardly documented, and differ between a message and a quote of it. So content is known by
its fields wherever they stand, and the type only says what kind of file a download code leads to.
"""

from typing import Any

from hermes_gateway import outside_json
from hermes_gateway.envelope import Attachment
from hermes_gateway.platforms.content import Content, Json, link, outline

_NAMES = {"interactiveCard": "card", "chatRecord": "forwarded messages", "unknownMsgType": "content"}
_DOCUMENT_LINK = "biz_custom_action_url"
_ABOUT_A_QUOTE = ("repliedMsg", "isReplyMsg")


def read(kind: str, body: Any) -> Content:
    """Read a message of this type. `body` is its `text` or its `content`."""
    content, name = Content(), _NAMES.get(kind, kind or "content")
    with content.reading(name):
        body = as_object(body)
        if kind == "chatRecord":
            content.add_forward(_conversation(body))
            return content
        content.add(body.get("title"), _words(content, kind, body).strip())
        if _DOCUMENT_LINK in body:
            content.cannot_read("linked document")
        elif not content and not (kind == "text" and "content" in body):
            content.add_outline(name, {key: each for key, each in body.items() if key not in _ABOUT_A_QUOTE})
    return content


def as_object(body: Any) -> Json:
    """Return content as an object. It arrives as one, as a string of JSON, or as bare words."""
    if not isinstance(body, str):
        return dict(body or {})
    try:
        return outside_json.decode(body, Json)
    except ValueError:
        return {"text": body}


def _words(content: Content, kind: str, piece: Json) -> str:
    """Return the words of one piece, and add its files to `content`."""
    kind = piece.get("msgType") or piece.get("type") or kind
    # DingTalk transcribes a voice message itself.
    code = piece.get("downloadCode") or piece.get("pictureDownloadCode")
    if code and not piece.get("recognition"):
        is_image = kind in ("picture", "richText")
        name = str(piece.get("fileName") or ("video.mp4" if kind == "video" else ""))
        content.attachments.append(
            Attachment("image" if is_image else "voice" if kind == "audio" else "document", str(code), name)
        )
    if kind == "at":
        return f"@{piece.get('atName') or piece.get('text') or piece.get('content') or ''}"
    if "richText" in piece:
        return "".join(_rich_text_piece(content, each) for each in piece["richText"])
    if "cardContent" in piece:
        return "\n".join(filter(None, map(_card_text, piece["cardContent"])))
    text = piece.get("text") or piece.get("content") or piece.get("recognition") or ""
    text = text if isinstance(text, str) else _words(content, kind, text)
    return link(text, piece.get("url") or piece.get("messageUrl"))


def _rich_text_piece(content: Content, piece: Json) -> str:
    files = len(content.attachments)
    words = _words(content, "richText", piece)
    is_known = words or len(content.attachments) > files or piece.keys() & {"text", "content"}
    if not is_known and not (words := outline(piece)):
        content.cannot_read(str(piece.get("msgType") or piece.get("type") or "part of the text"))
    return words


def _card_text(element: Json) -> str:
    """Return the words of a card's element. The bot's own messages are quoted as cards."""
    value = element.get("value")
    # An element of the type UNKNOWN holds the card's layout.
    words = value if isinstance(value, str) and element.get("elementType") != "UNKNOWN" else ""
    return words + "".join(map(_card_text, element.get("children") or ()))


def _conversation(record: Json) -> Content:
    conversation, entries = Content(), record.get("chatRecord") or []
    for entry in outside_json.decode(entries) if isinstance(entries, str) else entries:
        sender = entry.get("senderName") or entry.get("senderNick") or entry.get("senderId") or "Somebody"
        conversation.add_message(sender, read(entry.get("msgType") or "text", entry))
    if not conversation:
        # The summary is the first few lines, as the chat shows them.
        conversation.add(record.get("summary") if record.get("summary") != "[]" else "")
        conversation.cannot_read("whole of the forwarded messages")
    return conversation
