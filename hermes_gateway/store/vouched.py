"""What vouches for URLs in a session: the words of people, and digests of the links on fetched pages."""

import sqlite3
from collections.abc import Collection, Iterator

import msgspec

from hermes_gateway.models.base import Extras, Message
from hermes_gateway.store import state
from hermes_gateway.store.schema import Write

#: The links of this many pages, search results and skills are kept for a session.
KEPT_TEXTS = 200
#: How many messages, of all sessions together, are searched for who first wrote a forwarded link.
RECENT_MESSAGES = 10_000


def owner(session_id: str) -> str:
    """Return the session's owner in `state`. It is not that of the tools' values, which have a quota."""
    return f"vouched:{session_id}"


def add_digests(session_id: str, text_id: int, digests: Collection[str]) -> list[Write]:
    prune = (
        "DELETE FROM state WHERE owner = ?1 AND key IN "
        "(SELECT key FROM state WHERE owner = ?1 AND key GLOB 'text:*' ORDER BY key DESC LIMIT -1 OFFSET ?2)"
    )
    return [
        state.put(owner(session_id), f"text:{text_id:020}", " ".join(digests)),
        (prune, [(owner(session_id), KEPT_TEXTS)]),
    ]


def unknown(session_id: str, digests: Collection[str], connection: sqlite3.Connection) -> list[str]:
    """Return those of the digests that are not kept for the session."""
    query = "SELECT 1 FROM state WHERE owner = ? AND instr(CAST(value AS TEXT), ?)"
    return [each for each in digests if not connection.execute(query, (owner(session_id), each)).fetchone()]


def distrust(session_id: str, host: str) -> Write:
    return state.put(owner(session_id), f"distrusted:{host}", True)


def is_distrusted(connection: sqlite3.Connection, session_id: str, host: str) -> bool:
    return bool(state.get(connection, owner(session_id), f"distrusted:{host}"))


def recent_messages(connection: sqlite3.Connection) -> Iterator[Message]:
    """Yield the newest messages of all sessions, oldest first and without the results of tools."""
    query = """SELECT body FROM messages
        WHERE id > (SELECT max(id) FROM messages) - ? AND body NOT LIKE '{"role":"tool"%' ORDER BY id"""
    for (body,) in connection.execute(query, (RECENT_MESSAGES,)):
        yield msgspec.json.decode(body, type=Message)


def own_words(session_id: str, max_chars: int, connection: sqlite3.Connection) -> list[tuple[str, str]]:
    """Return the speaker and the words of people's messages, newest first, until `max_chars` is passed."""
    query = """SELECT body, extras FROM messages
        WHERE session_id = ? AND instr(CAST(extras AS TEXT), '"own_words":') ORDER BY seq DESC"""
    found = []
    for body, stored in connection.execute(query, (session_id,)):
        extras = msgspec.json.decode(stored, type=Extras)
        if not isinstance(words := extras.own_words, str):
            words = (msgspec.json.decode(body, type=Message).content or "")[slice(*words)]
        found.append((extras.speaker, words))
        if (max_chars := max_chars - len(words)) <= 0:
            break
    return found
