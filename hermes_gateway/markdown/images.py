"""Keeping remote images out of Markdown that somebody else's parser will read.

Whoever shows an image fetches its address, and a misled model can put a secret into that. Our own writer
turns images into links and escapes their marks. This module is for text that cannot be written anew. It
puts a zero-width space into each mark, which leaves an image as a link and a tag as text.
"""

import re

_BREAK = "\u200b"
_IMAGE = re.compile(r"!(?=\[)")
#: An image has its address after `](`, or in a definition such as `[name]: URL`. `vec![1]` has neither.
_ADDRESS = re.compile(r"\]\s*\(|\]:")
_TAG = re.compile(r"<(?=[A-Za-z!?/])")
_LOADS_SOMETHING = re.compile(
    r"\b(?:src|srcset|poster|background|style)\s*=|<(?:link|meta|object|style|svg)\b", re.IGNORECASE
)


def break_images(text: str) -> str:
    """Break up whatever could load an image, in code too. A text that cannot is left as it is."""
    if _ADDRESS.search(text):
        text = _IMAGE.sub(f"!{_BREAK}", text)
    return _TAG.sub(f"<{_BREAK}", text) if _LOADS_SOMETHING.search(text) else text


def without_images(markdown: str) -> str:
    """Like `break_images`, but a text whose marks all stand in fenced code is left as it is."""
    if (broken := break_images(markdown)) == markdown:
        return markdown
    # It imports markdown-it, which is slow to load and which few texts need here.
    from hermes_gateway.markdown.grammar import GRAMMAR

    code = "\n".join(token.content for token in GRAMMAR.parse(markdown) if token.type == "fence")
    if all(len(mark.findall(code)) == len(mark.findall(markdown)) for mark in (_IMAGE, _TAG)):
        return markdown
    # A link without a label would not show.
    return broken.replace(f"!{_BREAK}[](", f"!{_BREAK}[image](")
