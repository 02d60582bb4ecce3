"""Each person's cookies and local storage, kept in the database so that logins outlast the browser.

One person may have several windows open. Each stores only what changed in it, so none undoes another's login.
"""

import time
from collections.abc import Callable
from typing import Any

import msgspec

from hermes_gateway.store import state
from hermes_gateway.store.database import Database
from hermes_gateway.tools.base import ToolContext

MAX_COOKIES = 1500
MAX_ORIGINS = 8
UNUSED_DAYS = 90
_LOGINS, _LAST_USED = "browser:logins", "browser:last-used"

#: A cookie, or an origin with its local storage, as Playwright writes them.
Entry = dict[str, Any]


def person_of(context: ToolContext) -> str:
    """Return whose logins a call uses. A job has its own, and so has a chat whose senders have no id."""
    source = context.source
    is_person = source.user_id and not context.settings.traits_of(source.platform).headless
    names = ("user", source.user_id) if is_person else ("chat", source.chat_id, source.user_id)
    return msgspec.json.encode([source.platform, *names]).decode()


class Logins:
    """One window's view of its person's stored logins."""

    def __init__(self, database: Database, person: str) -> None:
        self._database, self._person = database, person
        #: What the window held when it was last compared.
        self._held: dict[str, Entry] = {}

    async def load(self) -> dict[str, list[Entry]]:
        """Return the state for a new window, and forget the logins of those who have long been away."""
        now, last_used = time.time(), state.get_all(self._database.reader, _LAST_USED)
        gone = [person for person, when in last_used.items() if when < now - UNUSED_DAYS * 86400]
        deletions = [state.put(owner, person, None) for person in gone for owner in (_LOGINS, _LAST_USED)]
        await self._database.commit(*deletions, state.put(_LAST_USED, self._person, now))
        entries = self._stored().values()
        return {
            "cookies": [entry for entry in entries if "domain" in entry],
            "origins": [entry for entry in entries if "origin" in entry],
        }

    def begin_with(self, entries: list[Entry]) -> None:
        """Note what the new window really holds. Chromium drops cookies that have expired."""
        self._held = {_key(entry): entry for entry in entries}

    def holds(self, entry: Entry) -> bool:
        """Whether the window has had this cookie or origin before, with whatever value."""
        return _key(entry) in self._held

    async def save(self, entries: list[Entry], may_keep: Callable[[Entry], bool]) -> None:
        """Store the window's changes. `entries` are all its cookies, and any of its origins."""
        held = {key: entry for key, entry in self._held.items() if "origin" in entry}
        held |= {_key(entry): entry for entry in entries}
        changed = {key: it for key, it in held.items() if self._held.get(key) != it and may_keep(it)}
        outdated = self._held.keys() - held.keys() | changed.keys()
        self._held = held
        if outdated:
            kept = [entry for key, entry in self._stored().items() if key not in outdated]
            await self._database.commit(state.put(_LOGINS, self._person, _newest([*kept, *changed.values()])))

    async def forget(self) -> None:
        await self._database.commit(state.put(_LOGINS, self._person, None))

    def _stored(self) -> dict[str, Entry]:
        entries = state.get(self._database.reader, _LOGINS, self._person) or []
        return {_key(entry): entry for entry in entries}


def _key(entry: Entry) -> str:
    return str([entry.get(field) for field in ("origin", "domain", "path", "name", "partitionKey")])


def _newest(entries: list[Entry]) -> list[Entry]:
    now = time.time()
    cookies = [each for each in entries if "domain" in each and not 0 < each["expires"] < now]
    origins = [each for each in entries if each.get("localStorage")]
    return [*cookies[-MAX_COOKIES:], *origins[-MAX_ORIGINS:]]
