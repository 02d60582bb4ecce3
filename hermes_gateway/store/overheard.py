"""The recent messages of the groups in which the bot listens. They are rows of `state`, one owner a group."""

import sqlite3

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import Inbound, Source
from hermes_gateway.store import state
from hermes_gateway.store.schema import Write

#: The owner in `state` of what /listen has chosen, by `PLATFORM:CHAT`.
CHOICES = "listening"
#: The most messages that are kept of one group, its threads included.
KEPT_MESSAGES = 1000
_PREFIX = "overheard:"


class Heard(Struct, frozen=True, omit_defaults=True):
    """One message of a group."""

    #: When it was stored, in microseconds.
    id: int
    message: Inbound
    #: The inbound hooks have yet to see it, so the model may not.
    pending: bool = False
    #: If it was addressed to the bot, the conversation that has it already.
    session_key: str = ""


def owner(source: Source) -> str:
    return f"{_PREFIX}{source.platform}:{source.lasting_address.chat_id}"


def groups(connection: sqlite3.Connection) -> list[Source]:
    """Return the groups of which anything is kept, each under the id that its messages have."""
    query = "SELECT DISTINCT owner FROM state WHERE owner >= ?1 AND owner < ?1 || x'ff'"
    return [group_called(name.removeprefix(_PREFIX)) for (name,) in connection.execute(query, (_PREFIX,))]


def group_called(name: str) -> Source:
    """Return the group that `PLATFORM:CHAT` stands for. The chat's id may hold colons."""
    platform, _, chat_id = name.partition(":")
    return Source(platform, chat_id, chat_type="group")


def add(group: str, heard: Heard) -> Write:
    """Store a message. An edit needs its original, which may be from before the group opted in."""
    if not heard.message.edited:
        return state.put(group, _key(heard.id), heard)
    statement = """INSERT INTO state SELECT ?1, ?2, ?3 WHERE EXISTS (SELECT 1 FROM state
        WHERE owner = ?1 AND json_extract(CAST(value AS TEXT), '$.message.message_id') = ?4)"""
    return statement, [(group, _key(heard.id), msgspec.json.encode(heard), heard.message.message_id)]


def settle(group: str, heard_id: int, screened: Heard | None) -> Write:
    """Replace a message with what the hooks left of it, unless it was deleted meanwhile."""
    if screened is None:
        return state.put(group, _key(heard_id), None)
    row = msgspec.json.encode(screened), group, _key(heard_id)
    return "UPDATE state SET value = ? WHERE owner = ? AND key = ?", [row]


def prune(group: str) -> Write:
    return (
        "DELETE FROM state WHERE owner = ?1 AND key <= "
        "(SELECT key FROM state WHERE owner = ?1 ORDER BY key DESC LIMIT 1 OFFSET ?2)"
    ), [(group, KEPT_MESSAGES)]


def forget(group: str, before: int | None = None) -> Write:
    """Delete the group's messages, or only those whose id is below `before`."""
    if before is None:
        return "DELETE FROM state WHERE owner = ?", [(group,)]
    return "DELETE FROM state WHERE owner = ? AND key < ?", [(group, _key(before))]


def since(connection: sqlite3.Connection, group: str, after: int) -> list[Heard]:
    """Return the group's messages whose id is above `after`, oldest first."""
    query = "SELECT value FROM state WHERE owner = ? AND key > ? ORDER BY key"
    rows = connection.execute(query, (group, _key(after)))
    return [msgspec.json.decode(value, type=Heard) for (value,) in rows]


def pending(connection: sqlite3.Connection, group: str) -> list[Heard]:
    query = """SELECT value FROM state WHERE owner = ? AND instr(CAST(value AS TEXT), '"pending":true')"""
    rows = connection.execute(f"{query} ORDER BY key", (group,))
    return [msgspec.json.decode(value, type=Heard) for (value,) in rows]


def _key(heard_id: int) -> str:
    return f"{max(heard_id, 0):020}"
