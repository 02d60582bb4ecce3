"""What `hermes pairing` and /pairing do. Every function blocks, and fails with a `ConfigError`."""

import contextlib
import json
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from hermes_gateway.chat.inbound import pairing
from hermes_gateway.config.errors import ConfigError
from hermes_gateway.config.files.edit import locked, replace_file
from hermes_gateway.config.paths import Home
from hermes_gateway.envelope import Source
from hermes_gateway.store import state
from hermes_gateway.store.schema import connect, transact
from hermes_gateway.store.sqlite.connection import Connection

#: What the person is told once they are let in.
WELCOME = "You are paired. Please send your message again."


class PairedPerson(NamedTuple):
    platform: str
    user_id: str
    name: str


class PairingActions:
    """Lists, settles and revokes pairings. Errors give their cure as a use of `command`."""

    def __init__(self, home: Home, command: str) -> None:
        self._home = home
        self._command = command

    def waiting(self) -> list[pairing.Request]:
        with self._database() as connection:
            return list(pairing.still_valid(state.get_all(connection, pairing.REQUESTS)).values())

    def paired(self) -> list[PairedPerson]:
        return [
            PairedPerson(path.name.removesuffix("-approved.json"), user, str(about.get("user_name") or ""))
            for path in sorted(Path(pairing.folder(self._home)).glob("*-approved.json"))
            for user, about in pairing.read_approved(str(path)).items()
        ]

    def approve(self, platform: str, code: str) -> Source:
        """Serve as a guest the person who was given this code, and return them."""
        with self._database() as connection, self._editing_approved(platform) as approved:
            key, source = self._find(connection, platform, code)
            approved[source.user_id] = {"user_name": source.user_name, "approved_at": time.time()}
            self._save(platform, approved)
            closed = state.put(pairing.REQUESTS, key, None), state.put(pairing.FAILURES, platform, None)
            transact(connection, closed)
        return source

    def deny(self, platform: str, code: str) -> Source:
        """Void this code, ignore its holder for `DENIED_FOR`, and return them."""
        with self._database() as connection, self._editing_approved(platform):
            key, source = self._find(connection, platform, code)
            denials = state.get_all(connection, pairing.DENIED)
            writes = [state.put(pairing.DENIED, it, None) for it in denials if not pairing.holds(denials[it])]
            writes += state.put(pairing.REQUESTS, key, None), state.put(pairing.DENIED, key, time.time())
            transact(connection, writes)
        return source

    def revoke(self, platform: str, user_id: str) -> None:
        with self._editing_approved(platform) as approved:
            if approved.pop(user_id, None) is None:
                raise ConfigError(f"Nobody with that id is paired on {platform}. See `{self._command} list`.")
            self._save(platform, approved)

    def clear_pending(self) -> int:
        """Void every open code, lift every lock and denial, and return how many codes there were."""
        with self._database() as connection:
            owners = pairing.REQUESTS, pairing.FAILURES, pairing.DENIED
            rows = {owner: state.get_all(connection, owner) for owner in owners}
            transact(connection, [state.put(owner, key, None) for owner in rows for key in rows[owner]])
        return len(pairing.still_valid(rows[pairing.REQUESTS]))

    def _find(self, connection: Connection, platform: str, code: str) -> tuple[str, Source]:
        """Return the key and the sender of the open request that has this code."""
        code = code.strip().upper()
        failures = pairing.recent_failures(state.get(connection, pairing.FAILURES, platform))
        if failures >= pairing.MOST_FAILURES:
            raise ConfigError(
                f"Pairing on {platform} is locked for an hour after {failures} wrong codes. "
                f"`{self._command} clear-pending` unlocks it, and voids the open codes."
            )
        requests = pairing.still_valid(state.get_all(connection, pairing.REQUESTS, f"{platform}:"))
        if key := next((key for key, each in requests.items() if each.code == code), None):
            return key, requests[key].source
        # A press of an old button is no guess, and must not lock the owner out.
        if any(each.code == code for each in pairing.announced(connection, platform)):
            raise ConfigError(
                "That request is answered already, or has expired. If the person is not let in yet, "
                f"ask them to write again. `{self._command} list` shows who is."
            )
        transact(connection, [state.put(pairing.FAILURES, platform, (failures + 1, time.time()))])
        raise ConfigError(
            f"Nobody on {platform} has the code that you gave. A code lasts an hour. "
            f"`{self._command} list` shows the open ones."
        )

    def _database(self) -> contextlib.closing[Connection]:
        return contextlib.closing(connect(self._home.database))

    @contextlib.contextmanager
    def _editing_approved(self, platform: str) -> Iterator[dict[str, dict[str, Any]]]:
        """Yield the platform's paired people by user id, under a lock that keeps two answers apart."""
        # The name becomes part of a path.
        if not re.fullmatch(r"[\w-]{1,64}", platform):
            raise ConfigError("Write a platform's name, such as telegram.")
        path = Path(pairing.approved_file(self._home, platform))
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with locked(path.parent):
                yield pairing.read_approved(str(path))
        except OSError as error:
            raise ConfigError(f"{path} cannot be written: {error.strerror}.") from None

    def _save(self, platform: str, approved: dict[str, dict[str, Any]]) -> None:
        replace_file(Path(pairing.approved_file(self._home, platform)), json.dumps(approved, indent=2) + "\n")
