"""Results of background work that get no turn. They join the history ahead of the next message."""

from urllib.parse import quote

import msgspec
from msgspec import Struct

from hermes_gateway.agent.turn import Turn
from hermes_gateway.chat.sessions.manager import SessionManager
from hermes_gateway.envelope import SessionKey
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.models.base import Message
from hermes_gateway.store import state
from hermes_gateway.store.database import Database

#: A conversation keeps this many until its next message. The oldest is dropped first.
MAX_WAITING = 10
MAX_CHARS = 30_000
_OWNER = "late_results"


class _Exchange(Struct, frozen=True):
    """A pair of messages, since models want the two sides to take turns."""

    session_id: str
    heading: str
    answer: str


class LateResults:
    """Keeps such results on disk, and only their keys in memory, so that other turns read nothing."""

    def __init__(self, database: Database, sessions: SessionManager) -> None:
        self._database = database
        self._sessions = sessions
        self._waiting: dict[SessionKey, list[str]] = {}
        for name in state.keys(database.reader, _OWNER):
            self._waiting.setdefault(SessionKey(name.partition(" ")[2]), []).append(name)

    def keep(
        self, uow: UnitOfWork, key: SessionKey, session_id: str, heading: str, answer: str, tag: str = ""
    ) -> None:
        """Stage a result for the conversation in which that session asked for it. `tag` is for `drop`."""
        name = f"{self._database.new_id():016x}/{quote(tag)} {key}"
        uow.stage(state.put(_OWNER, name, _Exchange(session_id, _cut(heading), _cut(answer))))
        uow.when_committed(lambda: self._add(key, name))

    async def drop(self, key: SessionKey, tag: str) -> None:
        """Delete a stored result that has not joined the history yet."""
        names = self._waiting.get(key, [])
        if name := next((each for each in names if each.endswith(f"/{quote(tag)} {key}")), None):
            names.remove(name)
            if not names:
                del self._waiting[key]
            await self._database.commit(state.put(_OWNER, name, None))

    def join(self, turn: Turn) -> None:
        """Add what waits to the history of a turn that begins. What was asked for before /new is dropped."""
        for name in self._waiting.pop(turn.session.row.key, ()):
            if stored := state.get(self._database.reader, _OWNER, name):
                turn.uow.stage(state.put(_OWNER, name, None))
                exchange = msgspec.convert(stored, _Exchange)
                if exchange.session_id == turn.session.id or self._sessions.is_continued(exchange.session_id):
                    turn.session.append(turn.uow, Message("user", exchange.heading))
                    turn.session.append(turn.uow, Message("assistant", exchange.answer))

    def _add(self, key: SessionKey, name: str) -> None:
        names = self._waiting.setdefault(key, [])
        names.append(name)
        if len(names) > MAX_WAITING:
            self._database.commit(state.put(_OWNER, names.pop(0), None))


def _cut(text: str) -> str:
    if len(text) <= MAX_CHARS:
        return text
    return f"{text[:MAX_CHARS]}\n[{len(text) - MAX_CHARS} more characters were cut]"
