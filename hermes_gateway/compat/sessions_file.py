"""`sessions/sessions.json`, for extensions that read it to find a chat.

It is kept only while an extension's source names it, so nobody else pays for it.
"""

import asyncio
import contextlib
from datetime import datetime
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.files.edit import replace_file
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import SessionKey
from hermes_gateway.extensions.loaders.sources import Sources, subfolders
from hermes_gateway.hooks.call import Scope
from hermes_gateway.hooks.events import Event, SessionStart
from hermes_gateway.hooks.extension import ExtensionLoadError
from hermes_gateway.store import sessions
from hermes_gateway.store.database import Database
from hermes_gateway.store.sessions import SessionRow

log = structlog.get_logger("hermes.hooks")

MAX_ENTRIES = 1000


def is_wanted(home: Home) -> bool:
    """Whether the source of any hook or plugin names the file. It reads them all, and blocks."""
    for folder in (*subfolders(home.hooks), *subfolders(home.plugins)):
        with contextlib.suppress(ExtensionLoadError, OSError):  # Its loader reports that.
            if any(b"sessions.json" in source for source in Sources(folder).files.values()):
                return True
    return False


class SessionsFile:
    """Writes the open sessions to the file at the start, and adds each one that begins later."""

    def __init__(self, home: Home, database: Database) -> None:
        self._path = home.root / "sessions" / "sessions.json"
        self._database = database
        self._begun: list[SessionRow] = []
        self._changed = asyncio.Event()

    def watch(self, _name: str, event: Event, scope: Scope) -> None:
        if isinstance(event, SessionStart) and scope.source:
            now = datetime.now().timestamp()
            self._begun.append(
                SessionRow(event.session_id, SessionKey(event.session_key), scope.source, now, active_at=now)
            )
            self._changed.set()

    async def keep_forever(self) -> None:
        rows = await self._database.scan(sessions.all_open)
        while True:
            self._changed.clear()
            rows, self._begun = rows + self._begun, []
            try:
                await asyncio.to_thread(self._merge, rows)
            except OSError as error:
                log.warning(f"{self._path} was not brought up to date: {error}")
            rows = []
            await self._changed.wait()

    def _merge(self, rows: list[SessionRow]) -> None:
        known: dict[str, Any] = {}
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            known = outside_json.decode(self._path.read_bytes(), dict[str, Any])
        entries = {key: entry for key, entry in known.items() if isinstance(entry, dict)}
        entries |= {row.key.text: _entry(row) for row in rows}
        newest = sorted(entries.items(), key=lambda item: str(item[1].get("updated_at")))[-MAX_ENTRIES:]
        self._path.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(self._path, msgspec.json.encode(dict(newest)).decode())


def _entry(row: SessionRow) -> dict[str, Any]:
    return {
        "session_key": row.key.text,
        "session_id": row.id,
        "created_at": datetime.fromtimestamp(row.started_at).isoformat(),
        "updated_at": datetime.fromtimestamp(row.active_at).isoformat(),
        "platform": row.source.platform,
        "chat_type": row.source.chat_type,
        "origin": msgspec.structs.asdict(row.source),
    }
