"""Small JSON values that parts keep for themselves, each under its own name."""

import sqlite3
from typing import Any

import msgspec

from hermes_gateway.store.schema import Write


def get(connection: sqlite3.Connection, owner: str, key: str) -> Any:
    row = connection.execute("SELECT value FROM state WHERE owner = ? AND key = ?", (owner, key)).fetchone()
    return msgspec.json.decode(row[0]) if row else None


def get_all(connection: sqlite3.Connection, owner: str, prefix: str = "") -> dict[str, Any]:
    query = "SELECT key, value FROM state WHERE owner = ?1 AND key >= ?2 AND key < ?2 || x'ff'"
    return {key: msgspec.json.decode(value) for key, value in connection.execute(query, (owner, prefix))}


def keys(connection: sqlite3.Connection, owner: str) -> list[str]:
    return [
        key for (key,) in connection.execute("SELECT key FROM state WHERE owner = ? ORDER BY key", (owner,))
    ]


def put(owner: str, key: str, value: Any) -> Write:
    """Store a value under its owner and key. A value of None deletes the entry."""
    if value is None:
        return "DELETE FROM state WHERE owner = ? AND key = ?", [(owner, key)]
    return "REPLACE INTO state VALUES (?, ?, ?)", [(owner, key, msgspec.json.encode(value))]
