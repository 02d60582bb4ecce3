"""Finding the stored conversation that `hermes chat --continue` means, and keeping it to one terminal."""

import fcntl
import os
import zlib

import click

from hermes_gateway.config.paths import Home
from hermes_gateway.store import archive, sessions
from hermes_gateway.store.sessions import SessionRow
from hermes_gateway.store.sqlite.connection import Connection


def find(connection: Connection, wanted: str) -> SessionRow:
    """Return the conversation with this id, start of an id, or title. If `wanted` is empty, the latest.

    Only conversations of `hermes chat` count, since a gateway may be writing to any other.
    """
    rows = archive.recent(connection, "cli", -1 if wanted else 1)
    if not wanted and rows and rows[0].key.is_background_task:
        # The last run was killed while a child worked for it.
        rows = sessions.of_key(connection, rows[0].key.conversation, 1)
    named = [row for row in rows if wanted.casefold() in (row.id.casefold(), row.title.casefold())]
    found = named[:1] or [row for row in rows if row.id.startswith(wanted)]
    if len(found) == 1:
        return found[0]
    if not wanted:
        raise click.ClickException("There is no conversation to continue. `hermes chat` begins one.")
    cause = "Several ids begin with" if found else "No conversation of `hermes chat` has the id or title"
    raise click.ClickException(
        f'{cause} "{wanted}". `hermes sessions list --platform cli` shows them. A prompt goes after -q.'
    )


class SessionLock:
    """Keeps a conversation to one process, since two would give their messages the same numbers.

    Each conversation stands for one byte of a shared file, which the kernel unlocks when its holder ends.
    """

    def __init__(self, home: Home) -> None:
        self._descriptor = os.open(home.lock.with_name("hermes-chat.lock"), os.O_RDWR | os.O_CREAT, 0o600)

    def hold(self, session_id: str) -> None:
        try:
            fcntl.lockf(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, zlib.crc32(session_id.encode()))
        except (BlockingIOError, PermissionError):
            raise click.ClickException(
                f"The conversation {session_id} is open in another `hermes chat`. End that one first."
            ) from None
