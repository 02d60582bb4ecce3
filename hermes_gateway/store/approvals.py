"""Open questions and requests for approval, and what has been allowed for a session or for good."""

import os
import sqlite3
import time
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from hermes_gateway.store.question import Question
from hermes_gateway.store.schema import Write


class Request(Struct, frozen=True):
    """A question to a person about one tool call, which has not been answered yet."""

    id: str
    turn_id: int
    call_id: str
    #: The arguments after every hook's changes. Exactly these run if the person agrees.
    arguments: dict[str, Any]
    asked_at: float
    #: What the call itself asks. With None, the call has not begun and waits for approval.
    question: Question | None = None
    #: From the clock of the inbox's ids, so a message with a higher id came later. Zero until it is sent.
    sent_id: int = 0

    @classmethod
    def new(cls, turn_id: int, call_id: str, arguments: dict[str, Any]) -> "Request":
        return cls(os.urandom(4).hex(), turn_id, call_id, arguments, time.time())


def ask(request: Request) -> Write:
    arguments = msgspec.json.encode(request.arguments)
    question = request.question and msgspec.json.encode(request.question)
    return "REPLACE INTO approval_requests VALUES (?, ?, ?, ?, ?, ?, ?)", [
        (request.id, request.turn_id, request.call_id, arguments, request.asked_at, question, request.sent_id)
    ]


def close(request_id: str) -> Write:
    return "DELETE FROM approval_requests WHERE id = ?", [(request_id,)]


def close_all(turn_id: int) -> Write:
    return "DELETE FROM approval_requests WHERE turn_id = ?", [(turn_id,)]


def still_open(connection: sqlite3.Connection, turn_id: int) -> dict[str, Request]:
    """Return a turn's unanswered requests, by the id of their tool call."""
    return {request.call_id: request for request in _select(connection, "turn_id = ?", turn_id)}


def sent_questions(connection: sqlite3.Connection) -> list[tuple[Request, Question]]:
    """Return the questions that were sent to a chat and whose turns will resume, oldest first."""
    clause = "sent_id AND turn_id IN (SELECT id FROM inbox WHERE NOT parked) ORDER BY sent_id"
    return [(request, request.question) for request in _select(connection, clause) if request.question]


def _select(connection: sqlite3.Connection, clause: str, *values: object) -> Iterator[Request]:
    rows = connection.execute(f"SELECT * FROM approval_requests WHERE {clause}", values)
    for request_id, turn_id, call_id, arguments, asked_at, stored, sent_id in rows:
        question = msgspec.json.decode(stored, type=Question) if stored else None
        yield Request(
            request_id, turn_id, call_id, msgspec.json.decode(arguments), asked_at, question, sent_id
        )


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
