"""How much of a long message is sent as text. The remainder, called the rest, goes into a file."""

from collections.abc import Callable, Sequence

from hermes_gateway.envelope import Part
from hermes_gateway.markdown.split import boundary

#: A message within both limits is sent whole. No longer text is ever parsed, which bounds time and memory.
MAX_CHARACTERS = 40_000
MAX_PARTS = 20
#: The beginning is shorter where the rest is attached, since the reader will open the file anyway.
BEGINNING_CHARACTERS = 12_000
BEGINNING_PARTS = 5

Render = Callable[[str], list[Part]]


def fit(render: Render, texts: Sequence[str], attaches: bool) -> tuple[list[Part], str]:
    """Return the parts to send as text, and the rest, which is empty if those parts hold everything.

    `attaches` says whether the rest will be attached as a file.
    """
    texts = [text for text in texts if text.strip()]
    if len(texts) <= MAX_PARTS and sum(map(len, texts)) <= MAX_CHARACTERS:
        parts = [part for text in texts for part in render(text)]
        if len(parts) <= MAX_PARTS:
            return parts, ""
    text = "\n\n".join(texts).strip()
    room, most = (BEGINNING_CHARACTERS, BEGINNING_PARTS) if attaches else (MAX_CHARACTERS, MAX_PARTS)
    while True:
        cut = boundary(text, 0, room)
        parts = render(text[:cut])
        if len(parts) <= most or cut == 1:
            return parts, text[cut:]
        room = max(int(cut * most / len(parts) * 0.95), 1)
