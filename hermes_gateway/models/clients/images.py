"""The pictures of a conversation, read for one request."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import structlog

from hermes_gateway.models.base import Message

log = structlog.get_logger("hermes.models")

MAX_IMAGES = 20
#: In base64 this stays under the 20 MB that the strictest of the large providers takes in a request.
MAX_BYTES = 14 << 20

# Servers check the declared type against the content, and chat platforms misname files.
_SIGNATURES = {b"\x89PNG": "image/png", b"GIF8": "image/gif", b"RIFF": "image/webp"}


class Image(NamedTuple):
    """One picture, encoded for a request."""

    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


#: The pictures of a request, by path.
Images = dict[str, Image]


def read_images(paths: Sequence[str]) -> Images:
    """Read the newest pictures that fit in one request. This blocks."""
    images, room = {}, MAX_BYTES
    for path in reversed(paths[-MAX_IMAGES:]):
        try:
            if Path(path).stat().st_size > room:
                raise OSError("too large")
            content = Path(path).read_bytes()
        except OSError as error:
            log.info("An image was left out of the request", path=path, cause=error.strerror or str(error))
            continue
        room -= len(content)
        images[path] = Image(_SIGNATURES.get(content[:4], "image/jpeg"), base64.b64encode(content).decode())
    return images


def text_and_images(message: Message, images: Images) -> tuple[str, list[Image]]:
    """Return a message's text and pictures. The text tells the model of each picture that is missing."""
    if not (paths := message.extras.images if message.extras else ()):
        return message.content or "", []
    notes = [f"[The image {path} is too old, too large or gone.]" for path in paths if path not in images]
    text = "\n".join(filter(None, [message.content, *notes]))
    return text, [images[path] for path in paths if path in images]
