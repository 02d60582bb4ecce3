"""The audio that `text_to_speech` has made: where it is kept, and finding it again in a conversation."""

import contextlib
import os
import re
import time
from collections.abc import Sequence

import msgspec

from hermes_gateway import outside_json
from hermes_gateway.config.paths import Home
from hermes_gateway.config.settings import Settings
from hermes_gateway.models.base import Message
from hermes_gateway.tools.files import write_resolved

TOOL_NAME = "text_to_speech"
MAX_KEPT_BYTES = 256 << 20
#: hermes-agent keeps its own files in this folder too, and those are left alone.
_FOLDER = "audio_cache"
_OURS = re.compile(r"speech-[0-9a-f]{28}\.\w+")


class Spoken(msgspec.Struct):
    """The result of a call that succeeded."""

    file_path: str
    media_tag: str


def _folder(home: Home) -> str:
    return os.path.realpath(home.root / _FOLDER)


def is_kept_speech(path: str, home: Home) -> bool:
    folder, name = os.path.split(path)
    return bool(_OURS.fullmatch(name)) and folder == _folder(home)


def keep(audio: bytes, ending: str, settings: Settings) -> str:
    """Write a new file and return its path. Files that are too old or too many are deleted. It blocks."""
    folder = _folder(settings.home)
    path = f"{folder}/speech-{time.time_ns():016x}{os.urandom(6).hex()}.{ending}"
    write_resolved(path, audio, 0o600)
    oldest, room = time.time() - settings.retention.attachment_days * 86400, MAX_KEPT_BYTES
    for name in sorted(filter(_OURS.fullmatch, os.listdir(folder)), reverse=True):
        with contextlib.suppress(OSError):  # Another call may be deleting too.
            status = os.lstat(f"{folder}/{name}")
            room -= status.st_size
            if room < 0 or status.st_mtime < oldest:
                os.unlink(f"{folder}/{name}")
    return path


def spoken_in(messages: Sequence[Message]) -> list[Spoken]:
    """Return what the calls of the tool among these messages have made."""
    found: list[Spoken] = []
    call_ids: set[str] = set()
    for message in messages:
        if message.tool_calls:
            # Some servers use the same ids again in each step.
            call_ids = {call.id for call in message.tool_calls if call.function.name == TOOL_NAME}
        elif message.tool_call_id in call_ids:
            with contextlib.suppress(msgspec.DecodeError):
                found.append(outside_json.decode(message.content or "", Spoken))
    return found
