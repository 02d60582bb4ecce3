"""Open requests for approval, and what has been allowed for a session or for good."""

import sqlite3
from typing import Any

import msgspec
from msgspec import Struct

from hermes_gateway.store.schema import Write


class Request(Struct, frozen=True):
    """A question to a person about one tool call, which has not been answered yet."""

    id: str
    turn_id: int
    call_id: str
    #: The arguments after every hook's changes. Exactly these run if the person agrees.
    arguments: dict[str, Any]
    asked_at: float


def ask(request: Request) -> Write:
    arguments = msgspec.json.encode(request.arguments)
    return "REPLACE INTO approval_requests VALUES (?, ?, ?, ?, ?)", [
        (request.id, request.turn_id, request.call_id, arguments, request.asked_at)
    ]


def close(request_id: str) -> Write:
    return "DELETE FROM approval_requests WHERE id = ?", [(request_id,)]


def close_all(turn_id: int) -> Write:
    return "DELETE FROM approval_requests WHERE turn_id = ?", [(turn_id,)]


def still_open(connection: sqlite3.Connection, turn_id: int) -> dict[str, Request]:
    """Return a turn's unanswered requests, by the id of their tool call."""
    query = "SELECT id, call_id, arguments, asked_at FROM approval_requests WHERE turn_id = ?"
    return {
        call_id: Request(request_id, turn_id, call_id, msgspec.json.decode(arguments), asked_at)
        for request_id, call_id, arguments, asked_at in connection.execute(query, (turn_id,))
    }


def grant(pattern: str, session_id: str = "") -> Write:
    """Allow a pattern for one session, or for good if no session is given."""
    return "INSERT OR IGNORE INTO grants VALUES (?, ?)", [(session_id, pattern)]


def revoke(pattern: str, session_id: str = "") -> Write:
    return "DELETE FROM grants WHERE session_id = ? AND pattern = ?", [(session_id, pattern)]


def granted(connection: sqlite3.Connection, session_id: str = "") -> list[str]:
    """Return the patterns that are allowed for good, and those allowed for this session."""
    query = "SELECT pattern FROM grants WHERE session_id IN ('', ?) ORDER BY pattern"
    return [pattern for (pattern,) in connection.execute(query, (session_id,))]


def granted_to_anyone(connection: sqlite3.Connection) -> list[str]:
    """Return the patterns that are allowed for good or for any session."""
    return [pattern for (pattern,) in connection.execute("SELECT DISTINCT pattern FROM grants")]
