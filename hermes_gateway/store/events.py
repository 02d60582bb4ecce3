"""The event log. To save space, a payload refers to the transcript instead of copying its texts.

A reference is an object with a `$ref` key, and `expand` replaces it with what it points to.
"""

import bisect
import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import Address
from hermes_gateway.store import sessions
from hermes_gateway.store.schema import Write

#: How much of a long conversation a logged event brings back.
REPLAYED_HISTORY = 200


class TextAt(Struct, frozen=True, tag_field="$ref", tag="text", omit_defaults=True):
    """The content of one message, or its first `limit` characters."""

    seq: int
    limit: int | None = None


class MessageAt(Struct, frozen=True, tag_field="$ref", tag="message"):
    """One whole message of the transcript."""

    seq: int


class ArgumentsAt(Struct, frozen=True, tag_field="$ref", tag="arguments"):
    """The arguments of one tool call in the assistant's message `seq`."""

    seq: int
    call_id: str


class ResultAfter(ArgumentsAt, frozen=True, tag="result"):
    """The result of one tool call in the assistant's message `seq`, as the model read it."""


class HistoryBefore(Struct, frozen=True, tag_field="$ref", tag="history"):
    """The messages before message `seq`."""

    seq: int


Reference = TextAt | MessageAt | ArgumentsAt | ResultAfter | HistoryBefore
#: The columns are: time, name, turn id, session id, platform, chat id, user id, payload, thread id.
Row = tuple[float, str, int | None, str, str, str, str, bytes, str]


class LoggedEvent(Struct, frozen=True):
    """One row of the event log."""

    id: int
    at: float
    name: str
    turn_id: int | None
    session_id: str
    platform: str
    chat_id: str
    user_id: str
    payload: bytes
    thread_id: str = ""


def add(rows: Sequence[Row]) -> Write:
    return "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows


def newest_id(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT coalesce(max(id), 0) FROM events").fetchone()[0])


def after(connection: sqlite3.Connection, event_id: int, limit: int) -> list[LoggedEvent]:
    query = "SELECT * FROM events WHERE id > ? ORDER BY id LIMIT ?"
    return [LoggedEvent(*row) for row in connection.execute(query, (event_id, limit))]


def expand(
    connection: sqlite3.Connection, event: LoggedEvent, *, with_history: bool = True
) -> dict[str, Any]:
    """Return the payload with its references filled in. Texts from the transcript are not yet masked."""
    payload: dict[str, Any] = msgspec.json.decode(event.payload)
    for key, value in payload.items():
        if isinstance(value, dict) and "$ref" in value and (with_history or value["$ref"] != "history"):
            # Tool arguments that merely look like a reference stay as they are.
            with contextlib.suppress(msgspec.ValidationError):
                found = _follow(connection, event.session_id, msgspec.convert(value, Reference))
                payload[key] = msgspec.json.decode(msgspec.json.encode(found))
    return payload


def _follow(connection: sqlite3.Connection, session_id: str, reference: Reference) -> Any:
    seq = reference.seq
    if isinstance(reference, HistoryBefore):
        return sessions.transcript(connection, session_id, seq - REPLAYED_HISTORY, seq)
    message = next(iter(sessions.transcript(connection, session_id, seq, seq + 1)), None)
    if message is None or isinstance(reference, MessageAt):
        return message
    if isinstance(reference, TextAt):
        return (message.content or "")[: reference.limit]
    if isinstance(reference, ResultAfter):
        results = sessions.transcript(connection, session_id, seq + 1, seq + 1 + len(message.tool_calls))
        return next((each.content for each in results if each.tool_call_id == reference.call_id), "")
    calls = (call for call in message.tool_calls if call.id == reference.call_id)
    return next((msgspec.json.decode(call.function.arguments.strip() or "{}") for call in calls), {})


def of_turn(connection: sqlite3.Connection, turn_id: int, limit: int) -> list[LoggedEvent]:
    query = "SELECT * FROM events WHERE turn_id = ? ORDER BY id LIMIT ?"
    return [LoggedEvent(*row) for row in connection.execute(query, (turn_id, limit))]


def inbound_text(connection: sqlite3.Connection, chat: Address, message_id: str) -> str | None:
    """Return the text of the last `message:inbound` event for one message, or None if there is none."""
    query = """
        SELECT * FROM events WHERE name = 'message:inbound' AND platform = ? AND chat_id = ?
        AND json_extract(CAST(payload AS TEXT), '$.message_id') = ? ORDER BY id DESC LIMIT 1
    """
    row = connection.execute(query, (chat.platform, chat.chat_id, message_id)).fetchone()
    return str(expand(connection, LoggedEvent(*row))["text"]) if row else None


def first_id_since(connection: sqlite3.Connection, at: float) -> int:
    """Return the id of the first event at or after a time.

    Times have no index. They rise with ids, give or take the length of one step of a turn, so bisection
    finds it.
    """

    def is_late(event_id: int) -> bool:
        return all(event.at >= at for event in after(connection, event_id - 1, 1))

    return bisect.bisect_left(range(newest_id(connection) + 1), True, key=is_late)


def latest(
    connection: sqlite3.Connection, ids: range, names: Sequence[str], commands: str, limit: int
) -> list[LoggedEvent]:
    """Return the events in `ids` that have one of `names` or fit the glob `commands`, newest first."""
    query = f"""
        SELECT * FROM events WHERE id >= ? AND id < ?
        AND (name IN ({",".join("?" * len(names))}) OR (name GLOB 'command:*' AND name GLOB ?))
        ORDER BY id DESC LIMIT ?
    """
    return [
        LoggedEvent(*row) for row in connection.execute(query, (ids.start, ids.stop, *names, commands, limit))
    ]
