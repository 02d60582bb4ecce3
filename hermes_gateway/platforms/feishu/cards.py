"""Text goes out as cards: they show Markdown, hold buttons, and can be edited any number of times."""

from typing import Any

import msgspec

from hermes_gateway.envelope import Button, Part
from hermes_gateway.markdown import Dialect, to_markdown
from hermes_gateway.platforms import markup

#: A request may have 30 KB. The rest is left for the card around the text, and its buttons.
_TEXT_BYTES = 24_000
_DIALECT = Dialect(escape=markup.escape, heading_levels=6, long_fences=True)


def render(markdown: str) -> list[Part]:
    return [Part(text) for text in to_markdown(markdown, _TEXT_BYTES, markup.nested_size, _DIALECT)]


def card(part: Part, thread: str, *, plain: bool) -> str:
    """Return the `content` of a message that shows the part. With `plain`, its Markdown is not rendered."""
    text: dict[str, Any] = {"tag": "markdown", "content": part.text}
    if plain:
        text = {"tag": "div", "text": {"tag": "plain_text", "content": markup.unescape_tags(part.text)}}
    elements = [text]
    if part.buttons:
        columns = [{"tag": "column", "elements": [_button(button, thread)]} for button in part.buttons]
        elements.append({"tag": "column_set", "flex_mode": "flow", "columns": columns})
    config = {"update_multi": True, "enable_forward": not part.buttons}
    return msgspec.json.encode({"schema": "2.0", "config": config, "body": {"elements": elements}}).decode()


def _button(button: Button, thread: str) -> dict[str, Any]:
    return {
        "tag": "button",
        "text": {"tag": "plain_text", "content": button.label},
        # A press does not say which thread it happened in.
        "behaviors": [{"type": "callback", "value": {"command": button.command, "thread": thread}}],
    }
