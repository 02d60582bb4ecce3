"""Looking through stored conversations, and deleting them."""

import sqlite3
from collections.abc import Iterator

import msgspec

from hermes_gateway.models.base import Message
from hermes_gateway.store import delegations, sessions, vouched
from hermes_gateway.store.schema import Write
from hermes_gateway.store.sessions import SessionRow


def recent(connection: sqlite3.Connection, platform: str, limit: int) -> list[SessionRow]:
    """Return sessions, the most recently active first. A negative `limit` returns all of them."""
    clause = """WHERE ?1 IN ('', json_extract(CAST(source AS TEXT), '$.platform'))
        ORDER BY coalesce((SELECT at FROM messages WHERE session_id = sessions.id ORDER BY seq DESC LIMIT 1),
                          started_at) DESC LIMIT ?2"""
    return sessions.select(connection, clause, platform, limit)


def starting_with(connection: sqlite3.Connection, prefix: str) -> list[SessionRow]:
    """Return up to ten sessions whose ids start with the prefix."""
    return sessions.select(connection, "WHERE id >= ?1 AND id < ?1 || x'ff' LIMIT 10", prefix)


def timed_transcript(connection: sqlite3.Connection, session_id: str) -> Iterator[tuple[float, Message]]:
    query = "SELECT at, body FROM messages WHERE session_id = ? ORDER BY seq"
    for at, body in connection.execute(query, (session_id,)):
        yield at, msgspec.json.decode(body, type=Message)


def transcript_as_json(connection: sqlite3.Connection, session_id: str) -> bytes:
    """Return a JSON list of the messages as they are stored, each with its time added under `at`."""
    query = "SELECT at, CAST(body AS BLOB) FROM messages WHERE session_id = ? ORDER BY seq"
    rows = connection.execute(query, (session_id,))
    return b"[%b]" % b",".join([b'{"at":%r,%b' % (at, body[1:]) for at, body in rows])


def deletion(connection: sqlite3.Connection, session_id: str) -> list[Write]:
    """Return the writes that delete a session, its children and all they left. The first deletes events.

    Token counts stay, since the daily caps are computed from them.
    """
    family = [session_id]
    for each in family:
        family += delegations.children_of(connection, each)
    # A message's first events come before its session is known, so they are found by their turn.
    query = """WITH family AS (SELECT value FROM json_each(?))
        SELECT id FROM events WHERE session_id IN family
        OR turn_id IN (SELECT DISTINCT turn_id FROM events WHERE session_id IN family)"""
    events = connection.execute(query, (msgspec.json.encode(family).decode(),)).fetchall()
    begun = "SELECT id FROM inbox WHERE session_id = ?"
    answers = "json_extract(CAST(body AS TEXT), '$.session_id') = ?"
    asked_by = "json_extract(CAST(value AS TEXT), '$.session_id') = ?"
    started_by = "json_extract(CAST(value AS TEXT), '$.origin.session_id') = ?"
    ids = [(each,) for each in family]
    return [
        ("DELETE FROM events WHERE id = ?", events),
        (f"DELETE FROM approval_requests WHERE turn_id IN ({begun})", ids),
        (f"DELETE FROM inbox WHERE id IN ({begun})", ids),
        (f"DELETE FROM outbox WHERE parked IS NOT NULL AND {answers}", ids),
        ("DELETE FROM messages WHERE session_id = ?", ids),
        ("DELETE FROM contexts WHERE session_id = ?", ids),
        ("DELETE FROM grants WHERE session_id = ?1 OR session_id GLOB ?1 || ':*'", ids),
        ("DELETE FROM state WHERE owner = 'session:' || ?", ids),
        ("DELETE FROM state WHERE owner = ?", [(vouched.owner(each),) for each in family]),
        ("DELETE FROM state WHERE owner = ?", [(delegations.children_owner(each),) for each in family]),
        ("DELETE FROM state WHERE owner GLOB 'children:*' AND key = ?", [(session_id,)]),
        (f"DELETE FROM state WHERE owner = 'delegations' AND {started_by}", [(session_id,)]),
        (f"DELETE FROM state WHERE owner IN ('late_results', 'on_restart') AND {asked_by}", ids),
        ("DELETE FROM sessions WHERE id = ?", ids),
    ]
