"""Telling a real edit from the other things that Telegram reports as one, also after a restart.

A reaction, a link's preview, a vote and each move of a live location arrive as an `edited_message`. So a
message's key holds a digest of what its sender wrote. An edit that changes nothing has the key of the
original, and the inbox drops it as a repeat. That costs an ordinary message no write of its own. Only a
message that is edited gets a record, so that going back to an earlier wording counts as a change.
"""

import time
import zlib
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
import structlog

from hermes_gateway.envelope import Inbound
from hermes_gateway.platforms.base import Host
from hermes_gateway.platforms.content import Json

log = structlog.get_logger("hermes.telegram")

#: The inbox knows a key for seven days. Telegram lets people edit a message for two.
_EDITABLE_SECONDS = 6 * 86400
_TIDY_SECONDS = 3600
_WRITTEN = frozenset(
    {"text", "caption", "url", "title", "question", "expression", "summary", "file_unique_id"}
)
_MAY_CHANGE_BY_ITSELF = frozenset(
    {"chat", "sender_chat", "forward_origin", "reply_to_message", "external_reply", "quote"}
    | {"link_preview_options", "reply_markup", "thumbnail", "poll", "completed_by_chat"}
)


class _Edit(NamedTuple):
    """The last edit of one message."""

    key: str
    update_id: int
    written_at: int


def message_key(bot_id: int, message: Json) -> str:
    digest = zlib.crc32("\0".join(_written(message)).encode())
    return f"{bot_id}:{message['chat']['id']}:{message['message_id']}:{digest:x}"


def _written(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, each in value.items():
            if key not in _MAY_CHANGE_BY_ITSELF:
                yield from _written(each, key)
    elif isinstance(value, list):
        for each in value:
            yield from _written(each, name)
    elif name in _WRITTEN:
        yield str(value)


class Edits:
    """Decides which edits are passed on, and under which key."""

    def __init__(self, host: Host) -> None:
        self._host = host
        #: When the first message with such a key was written. Earlier ones have no digest.
        self._known_since: int | None = None
        self._tidied_at = float("-inf")

    def note_original(self, written_at: int) -> None:
        if self._since() is None:
            self._known_since = written_at
            self._host.remember("wordings_since", written_at)

    async def accept(self, edit: Inbound, update_id: int, written_at: int) -> None:
        """Hand it to the inbox, unless it changes nothing or the earlier wording cannot be known."""
        name = f"edit:{edit.source.chat_id}:{edit.message_id}"
        last = _Edit(*stored) if (stored := self._host.recall(name)) else None
        is_too_old = written_at < time.time() - _EDITABLE_SECONDS
        if is_too_old or not (last or await self._may_be_a_change(edit, written_at)):
            log.info("Ignored an edit of, or a reaction to, an old message", chat=edit.source.chat_id)
            return
        if last and (last.key == edit.key or update_id <= last.update_id):
            return
        await self._host.accept(
            [msgspec.structs.replace(edit, key=f"{edit.key}:{update_id}") if last else edit]
        )
        # A stranger must cost no write.
        if await self._host.serves(edit.source):
            self._host.remember(name, list(_Edit(edit.key, update_id, written_at)))
            self._forget_old_edits()

    async def _may_be_a_change(self, edit: Inbound, written_at: int) -> bool:
        """Whether an edit may change the wording.

        The inbox will judge a message that has a digest. An earlier one is compared with the event log.
        """
        if (since := self._since()) is not None and written_at >= since:
            return True
        if not (edit.own_words and await self._host.serves(edit.source)):
            return False
        return await self._host.logged_text(edit) not in (None, edit.own_words)

    def _forget_old_edits(self) -> None:
        if time.monotonic() - self._tidied_at > _TIDY_SECONDS:
            self._tidied_at = time.monotonic()
            for name, stored in self._host.recall_all("edit:").items():
                if _Edit(*stored).written_at < time.time() - _EDITABLE_SECONDS:
                    self._host.remember(name, None)

    def _since(self) -> int | None:
        if self._known_since is None:
            self._known_since = self._host.recall("wordings_since")
        return self._known_since
