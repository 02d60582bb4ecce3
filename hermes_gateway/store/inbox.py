"""Accepted messages, from before they are acknowledged until their answer is in the outbox."""

import sqlite3
from collections.abc import Iterator

import msgspec
from msgspec import Struct

from hermes_gateway.envelope import Address, Inbound, SessionKey, Source
from hermes_gateway.store.schema import Write


class Assignment(Struct, frozen=True, omit_defaults=True):
    """How to handle a message that the gateway itself vouches for, such as a webhook's."""

    session_key: str
    deliver_to: tuple[Address, ...]
    role: str
    #: Toolsets or tool names, out of what the role allows. None is all of that.
    tools: tuple[str, ...] | None = None
    #: The text is delivered as it is, with no turn.
    verbatim: bool = False


class Prompt(Struct, frozen=True, omit_defaults=True):
    """The turn that a slash command asks for."""

    text: str
    images: tuple[str, ...] = ()
    #: It is as the model saw it before, and gets no name or quote added.
    is_worded: bool = False
    #: It joins the sender's running turn, if there is one.
    steers: bool = False
    #: For a turn beside the conversation.
    session_key: str = ""
    #: What the sender is told at once.
    notice: str = ""
    #: The skills that the model is given with it.
    skills: tuple[str, ...] = ()
    #: For a turn beside the conversation, the session that asked for it, if there was one.
    asked_in: str = ""


class Origin(Struct, frozen=True):
    """The person and the conversation that background work reports to."""

    source: Source
    conversation: str
    #: It is empty if the conversation had no session yet.
    session_id: str

    @property
    def key(self) -> SessionKey:
        return SessionKey(self.conversation)


class FollowUp(Struct, frozen=True):
    """Marks a message in which finished background work reports to the agent."""

    #: The session that started the work.
    session_id: str
    #: What the chat is told if the agent takes no turn.
    notice: str


class ChildOf(Struct, frozen=True):
    """Marks a message that stands for one task of a delegation, and has no text of its own."""

    delegation_id: int
    index: int


class Accepted(Struct, frozen=True, omit_defaults=True):
    """The stored body of a message, with what has been decided about it so far."""

    message: Inbound
    assignment: Assignment | None = None
    #: Inbound hooks have changed it, and must not change it again after a restart.
    screened: bool = False
    #: It was a command, which has run.
    prompt: Prompt | None = None
    follow_up: FollowUp | None = None
    child: ChildOf | None = None

    @property
    def is_own(self) -> bool:
        """Whether the gateway wrote it, and no platform delivered it."""
        return bool(self.follow_up or self.child)


class Item(Struct):
    """One row of the inbox."""

    id: int
    #: None while it waits on disk only.
    body: Accepted | None
    #: Set once its turn has begun, with the position of the message in that session's transcript.
    session_id: str | None = None
    first_seq: int | None = None
    #: How many crashes it has met.
    interruptions: int = 0


_decode = msgspec.json.Decoder(Accepted).decode


def was_seen(connection: sqlite3.Connection, key: str) -> bool:
    """Whether a message with this platform key was accepted before."""
    return connection.execute("SELECT 1 FROM seen WHERE key = ?", (key,)).fetchone() is not None


def mark_seen(key: str, at: float) -> Write:
    return "INSERT OR IGNORE INTO seen VALUES (?, ?)", [(key, int(at))]


def add(item: Item) -> Write:
    return "INSERT INTO inbox (id, body) VALUES (?, ?)", [(item.id, msgspec.json.encode(item.body))]


def add_unless_seen(item: Item, key: str) -> Write:
    statement = "INSERT INTO inbox (id, body) SELECT ?, ? WHERE NOT EXISTS (SELECT 1 FROM seen WHERE key = ?)"
    return statement, [(item.id, msgspec.json.encode(item.body), key)]


def rewrite(item: Item) -> Write:
    return "UPDATE inbox SET body = ? WHERE id = ?", [(msgspec.json.encode(item.body), item.id)]


def begin(item_id: int, session_id: str, first_seq: int) -> Write:
    """Record that the message's turn has begun, so that a restart resumes it."""
    return "UPDATE inbox SET session_id = ?, first_seq = ? WHERE id = ?", [(session_id, first_seq, item_id)]


def count_interruption(item_id: int) -> Write:
    return "UPDATE inbox SET interruptions = interruptions + 1 WHERE id = ?", [(item_id,)]


def park(item_id: int) -> Write:
    """Set the message aside until the operator retries or drops it."""
    return "UPDATE inbox SET parked = 1 WHERE id = ?", [(item_id,)]


def finish(item_id: int) -> Write:
    return "DELETE FROM inbox WHERE id = ?", [(item_id,)]


def body_of(connection: sqlite3.Connection, item_id: int) -> Accepted:
    return _decode(connection.execute("SELECT body FROM inbox WHERE id = ?", (item_id,)).fetchone()[0])


def items(connection: sqlite3.Connection, parked: bool = False) -> Iterator[Item]:
    return _select(connection, "parked = ? ORDER BY id", parked)


def by_id(connection: sqlite3.Connection, item_id: int) -> Item | None:
    return next(_select(connection, "id = ?", item_id), None)


def _select(connection: sqlite3.Connection, clause: str, value: object) -> Iterator[Item]:
    query = f"SELECT id, body, session_id, first_seq, interruptions FROM inbox WHERE {clause}"
    for item_id, body, *progress in connection.execute(query, (value,)):
        yield Item(item_id, _decode(body), *progress)


def count_parked(connection: sqlite3.Connection) -> int:
    return int(connection.execute("SELECT count(*) FROM inbox WHERE parked").fetchone()[0])
