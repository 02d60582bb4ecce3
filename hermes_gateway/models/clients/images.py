"""The pictures of a conversation, read for one request."""

import base64
import os
import stat
from collections.abc import Sequence
from typing import NamedTuple

import structlog

from hermes_gateway.models.base import Message
from hermes_gateway.system import no_links

log = structlog.get_logger("hermes.models")

MAX_IMAGES = 20
#: In base64 this stays under the 20 MB that the strictest of the large providers takes in a request.
MAX_BYTES = 14 << 20

# Servers check the declared type against the content, and chat platforms misname files.
_SIGNATURES = {b"\x89PNG": "image/png", b"GIF8": "image/gif", b"\xff\xd8\xff": "image/jpeg"}


class Image(NamedTuple):
    """One picture, encoded for a request."""

    media_type: str
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.media_type};base64,{self.base64}"


#: The pictures of a request, by path.
Images = dict[str, Image]


def media_type_of(content: bytes) -> str:
    """Return the picture's media type, or an empty string if it is in no format that models take."""
    if content[:4] == b"RIFF" and content[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _SIGNATURES.items() if content.startswith(start)), "")


def read_images(paths: Sequence[str]) -> Images:
    """Read the newest pictures that fit in one request. This blocks."""
    images, room = {}, MAX_BYTES
    for path in reversed(paths[-MAX_IMAGES:]):
        try:
            content = _read(path, room)
        except OSError as error:
            log.info("An image was left out of the request", path=path, cause=error.strerror or str(error))
            continue
        room -= len(content)
        images[path] = Image(media_type_of(content) or "image/jpeg", base64.b64encode(content).decode())
    return images


def _read(path: str, room: int) -> bytes:
    """Read a picture. It lies in the workspace, where a command may have put a link to a secret instead."""
    workspace, folder, name = path.rpartition("/attachments/")
    real = os.path.realpath(workspace) + folder + name if folder else os.path.abspath(path)
    with open(real, "rb", opener=no_links.open_path) as file:
        status = os.fstat(file.fileno())
        if not stat.S_ISREG(status.st_mode) or status.st_nlink != 1:
            raise OSError("a hard link, or not an ordinary file")
        if status.st_size > room:
            raise OSError("too large")
        return file.read(status.st_size)


def text_and_images(message: Message, images: Images) -> tuple[str, list[Image]]:
    """Return a message's text and pictures. The text tells the model of each picture that is missing."""
    if not (paths := message.extras.images if message.extras else ()):
        return message.content or "", []
    notes = [f"[The image {path} is too old, too large or gone.]" for path in paths if path not in images]
    text = "\n".join(filter(None, [message.content, *notes]))
    return text, [images[path] for path in paths if path in images]
