"""Searching what people and the agent have said. Every call blocks.

The index is a file of its own, brought up to date by each search, so that a turn's commit pays nothing
for it. It can be deleted at any time, and is when it is damaged. Hits are read from the transcript, so a
deleted message is never one. While the index is far behind, a search reads the transcript, which is many
times quicker than indexing it.
"""

import contextlib
import functools
import sqlite3
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TypeVar

import msgspec

from hermes_gateway.config.traits import TraitsOf
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.store.ownership import conversation_owner, has_owner
from hermes_gateway.store.search import transcript_scan
from hermes_gateway.store.search.text_index import TextIndex
from hermes_gateway.store.search.transcript_scan import NOT_A_TOOL_RESULT, RANKED_LENGTH, Hit
from hermes_gateway.store.sqlite.failures import Damaged, explained

T = TypeVar("T")

FILE = "search.db"
#: This many messages are indexed in one transaction. A search indexes at most one batch before it answers.
BATCH = 2000


def search(
    connection: sqlite3.Connection,
    home: Path,
    query: str,
    owners: Collection[str],
    limit: int = 10,
    *,
    traits_of: TraitsOf,
) -> tuple[list[Hit], bool]:
    """Return the best hits in these owners' conversations, and whether the index needs `catch_up`.

    `connection` is to gateway.db. `owners` are values of `ownership.conversation_owner`.
    """

    def find(index: TextIndex) -> tuple[list[Hit], bool]:
        (newest,) = connection.execute("SELECT coalesce(max(id), 0) FROM messages").fetchone()
        is_behind = newest - index.mark("last_id") > BATCH
        if not is_behind:
            _add_batch(connection, traits_of, index)
        # Within one snapshot, no id can pass from a deleted message to somebody else's new one.
        with connection:
            connection.execute("BEGIN")
            if is_behind:
                sessions = connection.execute("SELECT id, source, key FROM sessions")
                own = [id_ for id_, source, key in sessions if _owner(traits_of, source, key) in owners]
                return transcript_scan.best_matches(connection, own, query, limit), True
            ids = [_id_and_time(key)[0] for key, text in index.search(owners, query, limit) if text]
            return transcript_scan.read_hits(connection, ids, query), False

    return _with_index(connection, home, find)


def catch_up(connection: sqlite3.Connection, home: Path, traits_of: TraitsOf) -> bool:
    """Index one batch of messages, and return whether more may be waiting."""
    return _with_index(connection, home, functools.partial(_add_batch, connection, traits_of))


def forget_deleted(connection: sqlite3.Connection, home: Path) -> None:
    """Wipe deleted messages from the index's file now, and not only at the next search."""
    if (home / FILE).exists():
        _with_index(connection, home, lambda index: None)


def _with_index(connection: sqlite3.Connection, home: Path, work: Callable[[TextIndex], T]) -> T:
    """Give `work` the index, without what has been deleted from the transcript."""

    def attempt() -> T:
        with contextlib.closing(TextIndex(home / FILE, functools.partial(_text_of, connection))) as index:
            _drop_deleted(connection, index)
            return work(index)

    try:
        with explained(home / FILE):
            return attempt()
    except Damaged:
        for ending in ("-wal", "-shm", ""):
            (home / f"{FILE}{ending}").unlink(missing_ok=True)
        return attempt()


def _id_and_time(key: str) -> tuple[int, float]:
    """Split an entry's key. It holds the message's time too, since a deleted row's id can be used again."""
    id_, at = key.split()
    return int(id_), float(at)


def _text_of(connection: sqlite3.Connection, key: str) -> str:
    query = "SELECT substr(json_extract(body, '$.content'), 1, ?) FROM messages WHERE id = ? AND at = ?"
    return next(
        (text for (text,) in connection.execute(query, (RANKED_LENGTH, *_id_and_time(key))).fetchall()), ""
    )


def _exists(connection: sqlite3.Connection, id_: float, at: float) -> bool:
    return bool(connection.execute("SELECT 1 FROM messages WHERE id = ? AND at = ?", (id_, at)).fetchall())


def _drop_deleted(connection: sqlite3.Connection, index: TextIndex) -> None:
    """Remove from the index the messages that have left the transcript, if there can be any."""
    count = "SELECT coalesce(max(value + 0), 0) FROM state WHERE owner = 'search' AND key = 'deletions'"
    deletions, last = connection.execute(count).fetchall()[0][0], index.mark("last_id")
    # The newest row is also missing when gateway.db has been put back from a backup.
    if deletions == index.mark("deletions") and (
        not last or _exists(connection, last, index.mark("last_at"))
    ):
        return
    with index.transaction():
        newest, gone = (0, 0.0), []
        for scope, key in index.everything():
            if _exists(connection, *(row := _id_and_time(key))):
                newest = max(newest, row)
            else:
                gone.append((scope, key))
        for scope, key in gone:
            index.put(scope, key, None)
        for name, value in zip(("deletions", "last_id", "last_at"), (deletions, *newest), strict=True):
            index.set_mark(name, value)
    if gone:
        index.scrub()


def _add_batch(connection: sqlite3.Connection, traits_of: TraitsOf, index: TextIndex) -> bool:
    query = f"""
        SELECT messages.id, at, substr(json_extract(body, '$.content'), 1, ?), source, key
        FROM messages JOIN sessions ON sessions.id = session_id
        WHERE messages.id > ? AND {NOT_A_TOOL_RESULT} ORDER BY messages.id LIMIT ?
    """
    count, owner = 0, functools.cache(functools.partial(_owner, traits_of))
    with index.transaction():
        rows = connection.execute(query, (RANKED_LENGTH, int(index.mark("last_id")), BATCH))
        for id_, at, text, source, key in rows:
            index.put(owner(source, key), f"{id_} {at!r}", text or None)
            count += 1
        if count:
            index.set_mark("last_id", id_)
            index.set_mark("last_at", at)
    return count == BATCH


def _owner(traits_of: TraitsOf, source: bytes, session_key: str) -> str:
    """Return the owner of a stored session, or an empty string if it is nobody's conversation."""
    key = SessionKey(session_key)
    if not has_owner(key, traits_of):
        return ""
    return conversation_owner(msgspec.json.decode(source, type=Source), key, traits_of)
