"""What is stored beside a transcript to build requests from.

That is the memory with which the session began, and its *passages*: pieces of older messages, which are
found again by their embedding vectors.
"""

import sqlite3
from collections.abc import Sequence
from typing import NamedTuple

from hermes_gateway.store.schema import Write


class Passage(NamedTuple):
    role: str
    text: str
    #: The start of the answer to it.
    reply: str


def memory_of(connection: sqlite3.Connection, session_id: str, scope: str) -> bytes | None:
    query = "SELECT body FROM session_memory WHERE session_id = ? AND scope = ?"
    return next((body for (body,) in connection.execute(query, (session_id, scope))), None)


def set_memory(session_id: str, scope: str, body: bytes) -> Write:
    return "REPLACE INTO session_memory VALUES (?, ?, ?)", [(session_id, scope, body)]


def add_passages(session_id: str, passages: Sequence[Passage]) -> Write:
    statement = "INSERT INTO passages (session_id, role, text, reply) VALUES (?, ?, ?, ?)"
    return statement, [(session_id, *passage) for passage in passages]


def unembedded(connection: sqlite3.Connection, session_id: str, model: str, limit: int) -> dict[int, str]:
    """Return the texts, by id, of passages that have no vector from this embedding model yet."""
    query = "SELECT id, text FROM passages WHERE session_id = ? AND model != ? LIMIT ?"
    return dict(connection.execute(query, (session_id, model, limit)))


def set_vectors(session_id: str, model: str, rows: Sequence[tuple[int, bytes, bytes]]) -> Write:
    """Store embeddings. Each row holds a passage's id, the sign bits of its vector, and the vector."""
    statement = "UPDATE passages SET model = ?2, signs = ?4, vector = ?5 WHERE id = ?3 AND session_id = ?1"
    return statement, [(session_id, model, *row) for row in rows]


def signs(connection: sqlite3.Connection, session_id: str, model: str) -> dict[int, int]:
    """Return the sign bits of each passage's vector, by the passage's id."""
    query = "SELECT id, signs FROM passages WHERE session_id = ? AND model = ?"
    return {id_: int.from_bytes(bits) for id_, bits in connection.execute(query, (session_id, model))}


def passages(
    connection: sqlite3.Connection, session_id: str, ids: Sequence[int]
) -> list[tuple[int, bytes, Passage]]:
    """Return the passages with these ids, each after its id and its vector."""
    query = f"""
        SELECT id, vector, role, text, reply FROM passages
        WHERE +session_id = ? AND id IN ({",".join("?" * len(ids))})
    """
    return [
        (id_, vector, Passage(*rest)) for id_, vector, *rest in connection.execute(query, (session_id, *ids))
    ]


def has_passages(connection: sqlite3.Connection, session_id: str) -> bool:
    return bool(
        connection.execute("SELECT 1 FROM passages WHERE session_id = ? LIMIT 1", (session_id,)).fetchall()
    )
