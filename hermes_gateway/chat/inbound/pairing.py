"""Pairing: a stranger gets a code, and an owner approves it in their chat or on the command line.

Open requests are rows in the database, three at most for each platform, so a flood of strangers
leaves nothing else behind. Approved people are in hermes-agent's files, which `pairing_actions` writes.
"""

import os
import secrets
import time
from pathlib import Path
from typing import Any

import msgspec
import structlog

from hermes_gateway import outside_json
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.paths import Home
from hermes_gateway.config.text_file import read_text
from hermes_gateway.envelope import Source
from hermes_gateway.store import state
from hermes_gateway.store.sqlite.connection import Connection

log = structlog.get_logger("hermes.pairing")

#: Owners of rows in the state table. Keys are `platform:user id` for the first two, and else `platform`.
REQUESTS, DENIED = "pairing_requests", "pairing_denied"
FAILURES, ANNOUNCED = "pairing_failures", "pairing_announced"
ALPHABET = "ABCDEFGHJKLMNPQRSTUVWXYZ23456789"
#: Seconds for which a code works, and after which a stranger who writes again is reminded of it.
VALID_FOR = 3600
REPEAT_AFTER = 600
MOST_PENDING = 3
#: This many wrong codes, each within `LOCK_FOR` of the last, lock a platform for that long.
MOST_FAILURES = 5
LOCK_FOR = 3600
#: Seconds for which someone who was refused gets no new code.
DENIED_FOR = 7 * 86400


class Request(msgspec.Struct, frozen=True):
    """A stranger's open request to be paired."""

    code: str
    source: Source
    asked_at: float


class Announced(msgspec.Struct, frozen=True):
    """A request of which the owners were told."""

    user_id: str
    code: str
    at: float


def announced(connection: Connection, platform: str) -> list[Announced]:
    return msgspec.convert(state.get(connection, ANNOUNCED, platform) or [], list[Announced])


def holds(denied_at: float | None) -> bool:
    """Whether a denial that was given at this time, if any was, still holds."""
    return denied_at is not None and abs(time.time() - denied_at) < DENIED_FOR


def still_valid(rows: dict[str, Any]) -> dict[str, Request]:
    """Return the stored requests that have not expired."""
    requests = msgspec.convert(rows, dict[str, Request])
    # A time far ahead is from before the clock was set back, and must not last for that much longer.
    return {key: each for key, each in requests.items() if abs(time.time() - each.asked_at) < VALID_FOR}


def recent_failures(row: Any) -> int:
    """Return how many wrong codes count towards locking the platform that this row is for."""
    count, last_at = row or (0, 0)
    return int(count) if abs(time.time() - last_at) < LOCK_FOR else 0


def new_request(source: Source, earlier: Request | None) -> Request:
    """Make a request. Asking again keeps the code, which the operator may have been given already."""
    code = earlier.code if earlier else "".join(secrets.choice(ALPHABET) for _ in range(8))
    return Request(code, source, time.time())


def folder(home: Home) -> str:
    """Return the folder of approved users. The older location is used if it holds anything."""
    older = f"{home.root}/pairing"
    return older if os.path.isdir(older) and os.listdir(older) else f"{home.root}/platforms/pairing"


def approved_file(home: Home, platform: str) -> str:
    return f"{folder(home)}/{platform}-approved.json"


def read_approved(path: str) -> dict[str, dict[str, Any]]:
    text = read_text(Path(path), missing_ok=True).strip()
    try:
        return outside_json.decode(text or "{}", dict[str, dict[str, Any]])
    except msgspec.DecodeError as error:
        raise ConfigError(f"{path}: {error}. Mend it, or delete it and pair those people again.") from None


class Paired:
    """The approved users. It follows their files, so that a change holds from the next message."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._known: dict[str, tuple[object, frozenset[str]]] = {}
        self._errors: dict[str, str] = {}

    def users(self, platform: str) -> frozenset[str]:
        try:
            status = os.stat(path := approved_file(self._home, platform))
        except OSError:
            return frozenset()
        version, users = self._known.get(platform, (None, frozenset()))
        # Not every file system shows a change in the status, so the file is also read every other second.
        if version != (now := (status.st_ino, status.st_ctime_ns, status.st_size, time.monotonic() // 2)):
            try:
                users = frozenset(read_approved(path))
                self._errors.pop(platform, None)
            except ConfigError as error:
                if self._errors.get(platform) != str(error):
                    log.error(f"No paired user of {platform} is served: {error}")
                self._errors[platform] = str(error)
                users = frozenset()
            self._known[platform] = now, users
        return users
