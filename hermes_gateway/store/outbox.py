"""Messages on their way out, until the platform has accepted their last part."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import TypeVar

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import Address, Button, Part, Upload
from hermes_gateway.store.schema import Write

T = TypeVar("T")


class Preview(Struct, frozen=True, omit_defaults=True):
    """What a live reply or a progress message has left in a chat."""

    to: Address
    #: The idempotency key that it was sent with. It is empty if no preview was sent.
    key: str = ""
    #: It is empty if the platform's answer never came. Sending again with the key then finds the message.
    message_id: str = ""
    #: It is to be deleted, and not edited into the answer.
    is_buried: bool = False
    #: It is deleted only after the answer is sent, which it must not delay.
    is_progress: bool = False
    #: The end of a wait that the platform asked for, in epoch seconds.
    not_before: float = 0.0
    #: How long that wait was. If more than that seems to be left, the clock has been set back.
    asked_wait: float = 0.0


class Outgoing(Struct, frozen=True, omit_defaults=True):
    """A message to be sent, as Markdown that is not yet rendered for its platform."""

    to: Address
    text: str
    #: `reply`, `command`, `notice`, `approval`, `tool`, `extension`, `boot`, `cron`, ...
    origin: str = "reply"
    reply_to: str = ""
    buttons: tuple[Button, ...] = ()
    uploads: tuple[Upload, ...] = ()
    #: The person whom it answers. Hooks are shown this.
    user_id: str = ""
    session_key: str = ""
    session_id: str = ""
    turn_id: int | None = None
    #: It came through `adapter.send`, so whatever wraps that has seen it.
    was_wrapped: bool = False
    #: The files of `uploads` are copies, to be deleted afterwards.
    owns_uploads: bool = False
    #: The preview that this message replaces. A message with no text only deletes its preview.
    preview: Preview | None = None
    #: The request for approval that its buttons answer.
    question: str = ""
    #: It goes ahead of whatever else waits for its chat, even between the parts of another message.
    overtakes: bool = False
    #: Its text is to follow as a voice message.
    is_spoken: bool = False


class Item(Struct):
    """One row of the outbox."""

    id: int
    body: Outgoing
    #: None until the message is rendered.
    parts: Sequence[Part] | None = None
    #: How many of the parts the platform has accepted.
    sent: int = 0
    #: Why the message was given up, or None if it is still to be sent.
    parked: str | None = None


def add(item: Item) -> Write:
    parts = None if item.parts is None else _encode(item.parts)
    return "INSERT INTO outbox (id, body, parts) VALUES (?, ?, ?)", [(item.id, _encode(item.body), parts)]


def set_parts(item: Item) -> Write:
    """Store the rendered parts, unless the message was dropped while it was being rendered."""
    parts = _encode(item.parts)
    return "UPDATE outbox SET parts = ? WHERE id = ? AND parts IS NULL", [(parts, item.id)]


def replace_parts(item_id: int, parts: Sequence[Part]) -> Write:
    return "UPDATE outbox SET parts = ? WHERE id = ?", [(_encode(parts), item_id)]


def drop_unsent(item_id: int) -> tuple[Write, Write]:
    """Drop the unsent parts. If none was sent the row stays, since its preview has yet to be deleted."""
    return ("DELETE FROM outbox WHERE id = ? AND sent > 0", [(item_id,)]), replace_parts(item_id, ())


def set_sent(item: Item) -> Write:
    return "UPDATE outbox SET sent = ? WHERE id = ?", [(item.sent, item.id)]


def set_parked(item_id: int, reason: str | None) -> Write:
    return "UPDATE outbox SET parked = ? WHERE id = ?", [(reason, item_id)]


def remove(item_id: int) -> Write:
    return "DELETE FROM outbox WHERE id = ?", [(item_id,)]


def items(connection: sqlite3.Connection, parked: bool = False) -> Iterator[Item]:
    return _select(connection, "(parked IS NOT NULL) = ? ORDER BY id", parked)


def by_id(connection: sqlite3.Connection, item_id: int) -> Item | None:
    return next(_select(connection, "id = ?", item_id), None)


def _select(connection: sqlite3.Connection, clause: str, value: object) -> Iterator[Item]:
    query = f"SELECT id, body, parts, sent, parked FROM outbox WHERE {clause}"
    for item_id, body, parts, sent, reason in connection.execute(query, (value,)):
        decoded = None if parts is None else _decode(parts, list[Part])
        yield Item(item_id, _decode(body, Outgoing), decoded, sent, reason)


def waiting_ids(connection: sqlite3.Connection) -> list[int]:
    return [item_id for (item_id,) in connection.execute("SELECT id FROM outbox WHERE parked IS NULL")]


def upload_paths(connection: sqlite3.Connection) -> set[str]:
    """Return the paths of the files of all messages, parked or not."""
    bodies = (_decode(body, Outgoing) for (body,) in connection.execute("SELECT body FROM outbox"))
    return {upload.path for body in bodies for upload in body.uploads}


def count_parked(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM outbox WHERE parked IS NOT NULL").fetchone()[0])


def _encode(value: object) -> bytes:
    """A file's path that is not UTF-8 holds lone surrogates, which only `json` can write and read back."""
    try:
        return msgspec.json.encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value)).encode()


def _decode(data: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=shape)
    except msgspec.DecodeError:
        return msgspec.convert(json.loads(data), shape)
