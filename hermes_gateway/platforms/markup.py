"""Helpers for platforms whose Markdown also acts on HTML tags, and travels as JSON inside a JSON string."""

import re

import msgspec

from hermes_gateway.markdown.writer import backslash_escape


def escape(text: str) -> str:
    """Escape marks and tags. Otherwise `List<T>` would lose a word, and `<at id=all>` ping a whole group."""
    return re.sub(r"&(?=#?\w+;)", "&#38;", backslash_escape(text)).replace("<", "&#60;")


def unescape_tags(text: str) -> str:
    return text.replace("&#60;", "<").replace("&#38;", "&")


def nested_size(text: str) -> int:
    """Count the bytes that the text takes in a request, where it is escaped twice."""
    return len(msgspec.json.encode(msgspec.json.encode(text).decode()))
