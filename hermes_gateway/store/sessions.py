"""Conversations: their transcripts, what the model is shown of them, and a summary of each turn."""

import sqlite3
import time
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.models.base import Extras, Message
from hermes_gateway.store.schema import Write

_decode_message = msgspec.json.Decoder(Message).decode
_decode_extras = msgspec.json.Decoder(Extras).decode
_SELECT = """
    SELECT id, key, source, started_at, title, model, ended_at,
           max(resumed_at, coalesce(
               (SELECT at FROM messages WHERE session_id = sessions.id ORDER BY seq DESC LIMIT 1), 0)),
           (SELECT max(seq) + 1 FROM messages WHERE session_id = sessions.id), has_owner, adaptation
    FROM sessions
"""


class Adaptation(Struct, frozen=True):
    """How a conversation's requests are changed, because a model refused them as they were."""

    model: str
    #: The server's name for the model that accepted the change, which may be a fallback.
    answered_by: str
    #: The HTTP status of the refusal.
    status: int
    #: The changes to the whole request. Those to single messages are in the messages' extras.
    steps: tuple[str, ...]
    #: The changes are tested again at `due_at`, which was `wait` seconds after the last test.
    wait: float
    due_at: float

    def is_due(self, model: str) -> bool:
        """Whether the changes must be tested before a request goes to this model."""
        # A clock that was set back must not put the test off.
        return model != self.model or not 0 < self.due_at - time.time() <= self.wait


class SessionRow(Struct):
    """One conversation as it is stored, without its messages."""

    id: str
    key: SessionKey
    source: Source
    started_at: float
    title: str = ""
    #: The model that was chosen with /model, or an empty string for the configured one.
    model: str = ""
    ended_at: float | None = None
    active_at: float = 0.0
    #: The length of the transcript.
    next_seq: int = 0
    #: Whether the session is shared, and an owner has written in it.
    has_owner: bool = False
    adaptation: Adaptation | None = None


class TurnRow(Struct, frozen=True):
    """The summary of one finished turn."""

    id: int
    session_id: str
    platform: str
    user_id: str
    started_at: float
    duration_ms: float
    outcome: str
    model: str
    model_calls: int
    tool_calls: int
    prompt_tokens: int
    output_tokens: int
    cached_tokens: int


def select(connection: sqlite3.Connection, clause: str, *values: object) -> list[SessionRow]:
    """Return the sessions that an SQL clause picks. Only this package may call it."""
    return [_row(*found) for found in connection.execute(_SELECT + clause, values)]


def _row(
    id_: str,
    key: str,
    source: bytes,
    started: float,
    title: str,
    model: str,
    ended: float | None,
    active: float | None,
    length: int | None,
    has_owner: int,
    adaptation: bytes | None,
) -> SessionRow:
    decoded = msgspec.json.decode(source, type=Source)
    row = SessionRow(
        id_,
        SessionKey(key),
        decoded,
        started,
        title,
        model,
        ended,
        active or started,
        length or 0,
        bool(has_owner),
    )
    row.adaptation = msgspec.json.decode(adaptation, type=Adaptation) if adaptation else None
    return row


def current(connection: sqlite3.Connection, key: SessionKey) -> SessionRow | None:
    return next(iter(select(connection, "WHERE key = ? AND ended_at IS NULL", key.text)), None)


def by_id(connection: sqlite3.Connection, session_id: str) -> SessionRow | None:
    return next(iter(select(connection, "WHERE id = ?", session_id)), None)


def all_open(connection: sqlite3.Connection, key_prefix: str = SessionKey.CHAT_PREFIX) -> list[SessionRow]:
    """Return the open sessions whose keys start with the prefix: by default, those of all chats."""
    return select(connection, "WHERE key >= ?1 AND key < ?1 || x'ff' AND ended_at IS NULL", key_prefix)


def of_key(connection: sqlite3.Connection, key: SessionKey, limit: int) -> list[SessionRow]:
    """Return the sessions with this key: the open one first, then the most recently ended."""
    return select(connection, "WHERE key = ? ORDER BY ended_at DESC NULLS FIRST LIMIT ?", key.text, limit)


def named(connection: sqlite3.Connection, key: SessionKey, title_or_id: str) -> SessionRow | None:
    clause = "WHERE key = ?1 AND (id = ?2 OR title = ?2 COLLATE NOCASE) ORDER BY started_at DESC LIMIT 1"
    return next(iter(select(connection, clause, key.text, title_or_id)), None)


def turns_of(connection: sqlite3.Connection, session_id: str) -> list[TurnRow]:
    """Return a session's turns in order. It reads the whole table, so run it off the loop."""
    query = "SELECT * FROM turns WHERE session_id = ? ORDER BY id"
    return [TurnRow(*row) for row in connection.execute(query, (session_id,))]


def last_user_message(connection: sqlite3.Connection, session_id: str) -> tuple[str, str] | None:
    """Return the user id of the session's last turn, and its last user message. It may read many turns."""
    query = """
        SELECT user_id, (SELECT json_extract(body, '$.content') FROM messages
                         WHERE session_id = ?1 AND json_extract(body, '$.role') = 'user' ORDER BY seq DESC)
        FROM turns WHERE session_id = ?1 ORDER BY id DESC LIMIT 1
    """
    found: tuple[str, str] | None = connection.execute(query, (session_id,)).fetchone()
    return found


def end_reason(connection: sqlite3.Connection, session_id: str) -> str | None:
    """Return why the session ended, an empty string if it is open, or None if there is no such session."""
    query = "SELECT iif(ended_at IS NULL, '', coalesce(end_reason, 'ended')) FROM sessions WHERE id = ?"
    row = connection.execute(query, (session_id,)).fetchone()
    return str(row[0]) if row else None


def last_end_reason(connection: sqlite3.Connection, key: SessionKey) -> str:
    query = "SELECT end_reason FROM sessions WHERE key = ? ORDER BY ended_at DESC LIMIT 1"
    return str((connection.execute(query, (key.text,)).fetchone() or [""])[0] or "")


def transcript(
    connection: sqlite3.Connection, session_id: str, start: int = 0, end: int = 1 << 62
) -> list[Message]:
    query = "SELECT body FROM messages WHERE session_id = ? AND seq >= ? AND seq < ? ORDER BY seq"
    return [_decode_message(body) for (body,) in connection.execute(query, (session_id, start, end))]


def context(connection: sqlite3.Connection, row: SessionRow) -> list[Message]:
    """Return the messages that the model is shown. Unlike the transcript, they have the agent's extras."""
    query = "SELECT next_seq, messages FROM contexts WHERE session_id = ?"
    start, kept = connection.execute(query, (row.id,)).fetchone() or (0, b"[]")
    messages = msgspec.json.decode(kept, type=list[Message])
    query = "SELECT body, extras FROM messages WHERE session_id = ? AND seq >= ? AND seq < ? ORDER BY seq"
    for body, extras in connection.execute(query, (row.id, start, row.next_seq)):
        message = _decode_message(body)
        messages.append(
            msgspec.structs.replace(message, extras=_decode_extras(extras)) if extras else message
        )
    return messages


def add(row: SessionRow) -> Write:
    return "INSERT INTO sessions (id, key, source, title, model, started_at) VALUES (?, ?, ?, ?, ?, ?)", [
        (row.id, row.key.text, msgspec.json.encode(row.source), row.title, row.model, row.started_at)
    ]


def update(row: SessionRow) -> Write:
    return "UPDATE sessions SET title = ?, model = ?, ended_at = ? WHERE id = ?", [
        (row.title, row.model, row.ended_at, row.id)
    ]


def set_adaptation(session_id: str, adaptation: Adaptation | None) -> Write:
    encoded = msgspec.json.encode(adaptation) if adaptation else None
    return "UPDATE sessions SET adaptation = ? WHERE id = ?", [(encoded, session_id)]


def mark_owner(session_id: str) -> Write:
    return "UPDATE sessions SET has_owner = 1 WHERE id = ?", [(session_id,)]


def end(session_id: str, at: float, reason: str) -> Write:
    return "UPDATE sessions SET ended_at = ?, end_reason = ? WHERE id = ?", [(at, reason, session_id)]


def reopen(session_id: str, at: float) -> Write:
    return "UPDATE sessions SET ended_at = NULL, end_reason = NULL, resumed_at = ? WHERE id = ?", [
        (at, session_id)
    ]


def append(session_id: str, seq: int, at: float, body: bytes, extras: bytes | None = None) -> Write:
    """Add a message to the transcript. `extras` replace the body's own when the model is shown it."""
    return "INSERT INTO messages (session_id, seq, at, body, extras) VALUES (?, ?, ?, CAST(? AS TEXT), ?)", [
        (session_id, seq, at, body, extras)
    ]


def set_extras(session_id: str, seq: int, extras: bytes) -> Write:
    return "UPDATE messages SET extras = ? WHERE session_id = ? AND seq = ?", [(extras, session_id, seq)]


def set_context(session_id: str, next_seq: int, messages: Sequence[Message]) -> Write:
    return "REPLACE INTO contexts VALUES (?, ?, ?)", [(session_id, next_seq, msgspec.json.encode(messages))]


def add_turn(turn: TurnRow) -> Write:
    return "REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", [
        msgspec.structs.astuple(turn)
    ]
