"""Each chat's current session: finding it, starting it and ending it.

Only a session's own worker may call these, which is what keeps one session's changes in order.
"""

import time
from collections import OrderedDict
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from hermes_gateway.agent.session import Session, new_session_id
from hermes_gateway.config.live import LiveSettings
from hermes_gateway.config.platforms import ChatSettings
from hermes_gateway.config.settings import Settings
from hermes_gateway.envelope import SessionKey, Source
from hermes_gateway.hooks import events
from hermes_gateway.hooks.unit_of_work import UnitOfWork
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.sessions import SessionRow

CACHED_SESSIONS = 256
#: This is their size as stored. In memory they take up to four times as much.
CACHED_BYTES = 4 << 20
_PLAIN = ChatSettings()
_EXPIRIES = ("idle", "daily")


def session_key(source: Source, settings: Settings) -> SessionKey:
    """Return the key of the session that a message from this source belongs to."""
    per_user = source.chat_type != "dm" and settings.group_sessions_per_user
    if source.thread_id:
        per_user = per_user and settings.thread_sessions_per_user
    return SessionKey.of_chat(source, per_user)


def is_shared(source: Source, key: SessionKey) -> bool:
    """Whether other people than this sender write in the session."""
    return source.chat_type != "dm" and not key.is_personal_to(source) and not key.is_background_task


def expiry_reason(row: SessionRow, settings: Settings) -> str | None:
    """Return `idle` or `daily` if `session_reset` says that the session is over, or else None."""
    reset = settings.session_reset
    if reset.mode in ("idle", "both") and time.time() - row.active_at > reset.idle_minutes * 60:
        return "idle"
    if reset.mode in ("daily", "both"):
        now = datetime.now(ZoneInfo(settings.timezone) if settings.timezone else None)
        last_reset = now.replace(hour=reset.at_hour, minute=0, second=0, microsecond=0)
        if last_reset > now:
            last_reset -= timedelta(days=1)
        # After a small step back of the clock, the session that the reset began has messages from before it.
        began_since = last_reset.timestamp() <= row.started_at < row.active_at + 3600
        if row.active_at < last_reset.timestamp() and not began_since:
            return "daily"
    return None


class SessionManager:
    """Loads, begins and ends sessions, and caches those that were used recently."""

    def __init__(self, settings: LiveSettings, database: Database) -> None:
        self._settings = settings
        self._database = database
        #: Sessions that nobody is working on, least recently used first. All they hold is on disk.
        self._idle: OrderedDict[SessionKey, Session] = OrderedDict()
        self._idle_bytes = 0
        #: By key, the users who have sent /yolo in the current session.
        self.unguarded: dict[SessionKey, set[str]] = {}

    def peek(self, key: SessionKey) -> SessionRow | None:
        """Return the current session's row as last committed. This is safe outside its worker."""
        return sessions.current(self._database.reader, key)

    def is_continued(self, session_id: str) -> bool:
        """Whether its conversation goes on: it is open or has merely expired, and no command has left it.

        An empty id stands for a conversation that had no session yet.
        """
        return not session_id or sessions.end_reason(self._database.reader, session_id) in ("", *_EXPIRIES)

    def chat_settings(self, source: Source) -> ChatSettings:
        """Return the model and prompt that are set for the thread, or else for its chat."""
        rules = self._settings.now.platforms.get(source.platform)
        if not (rules and (chats := rules.chats)):
            return _PLAIN
        chat = next((chats[name] for name in source.chat_ids if name in chats), _PLAIN)
        thread_names = (*source.thread_names, source.thread_id)
        thread = next((chats[name] for name in thread_names if name in chats), _PLAIN)
        return ChatSettings(thread.model or chat.model, thread.prompt or chat.prompt)

    def take(self, key: SessionKey) -> Session | None:
        """Return the current session. Hand it back with `release` once its changes are committed."""
        if session := self._idle.pop(key, None):
            self._idle_bytes -= session.size
            return session
        return self.load(self.peek(key))

    def load(self, row: SessionRow | None) -> Session | None:
        return Session(row, sessions.context(self._database.reader, row)) if row else None

    def unload(self, session: Session) -> None:
        """Free the memory of a history that is all on disk, until it is read again."""
        session.unload(lambda: sessions.context(self._database.reader, session.row))

    def release(self, session: Session) -> None:
        """Put a session whose changes are committed into the cache."""
        if session.row.ended_at is None:
            self.forget(session.row.key)
            self._idle[session.row.key] = session
            self._idle_bytes += session.size
        while len(self._idle) > CACHED_SESSIONS or self._idle_bytes > CACHED_BYTES:
            self.forget(next(iter(self._idle)))

    def forget(self, key: SessionKey) -> None:
        if session := self._idle.pop(key, None):
            self._idle_bytes -= session.size

    async def take_or_begin(
        self, uow: UnitOfWork, source: Source, key: SessionKey
    ) -> tuple[Session, str | None]:
        """Return the current session, or a new one if there is none or it has expired.

        The second value says why the session before it expired, if the user should be told.
        """
        settings, session, expired = self._settings.now, self.take(key), None
        if session and session.row.next_seq and (expired := expiry_reason(session.row, settings)):
            await self.end(uow, session.row, expired)
            session = None
        elif session is None and settings.session_reset.mode != "none":
            expired = sessions.last_end_reason(self._database.reader, key)
        session = session or Session.begin(uow, source, key)
        uow.scope.session_id = session.id
        if not session.row.next_seq:
            await uow.emit(events.SessionStart(**_about(session.row, source)))
        return session, expired if settings.session_reset.notify and expired in _EXPIRIES else None

    async def end(self, uow: UnitOfWork, row: SessionRow, reason: str, successor: str = "") -> None:
        """End a session and fire the events for that. The caller commits."""
        self.forget(row.key)
        self.unguarded.pop(row.key, None)
        row.ended_at = time.time()
        uow.scope.session_id = row.id
        uow.stage(sessions.end(row.id, row.ended_at, reason))
        about = _about(row, uow.scope.source or row.source)
        await uow.emit(
            events.OnSessionFinalize(
                session_id=row.id,
                platform=row.source.platform,
                reason="session_expired" if reason in _EXPIRIES else reason,
                old_session_id=row.id,
                new_session_id=successor,
            )
        )
        await uow.emit(events.SessionEnd(**about, reason=reason))
        await uow.emit(events.SessionReset(**about, reason=reason))

    async def start_over(self, uow: UnitOfWork, source: Source, key: SessionKey) -> None:
        """End the current session and begin a new one, as /new does. The caller commits."""
        old, new_id = self.peek(key), new_session_id()
        self.unguarded.pop(key, None)
        if old:
            await self.end(uow, old, "new_session", new_id)
        Session.begin(uow, source, key, new_id)
        await uow.emit(
            events.OnSessionReset(
                session_id=new_id,
                platform=source.platform,
                reason="new_session",
                old_session_id=old.id if old else "",
                new_session_id=new_id,
            )
        )

    def has_any_in_group(self, platform: str, chat_id: str) -> bool:
        """Whether any session is open in this group chat."""
        group = SessionKey.of_chat(Source(platform, chat_id, chat_type="group"))
        rows = sessions.all_open(self._database.reader, group.text)
        return any(row.source.chat_id == chat_id for row in rows)


def _about(row: SessionRow, source: Source) -> dict[str, Any]:
    return {
        "platform": source.platform,
        "user_id": source.user_id,
        "session_id": row.id,
        "session_key": row.key.text,
    }
