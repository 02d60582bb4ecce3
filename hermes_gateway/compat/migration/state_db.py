"""Reading hermes-agent's state.db, which is never written. Its columns differ between releases."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hermes_gateway.config.errors import ConfigError

Record = dict[str, Any]


def conversations(path: Path) -> Iterator[tuple[Record, list[Record]]]:
    """Yield each session with its messages, newest session first."""
    # With no log to read, opening it as immutable keeps SQLite from making one.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            connection.row_factory = sqlite3.Row
            connection.text_factory = lambda data: data.decode(errors="replace")
            # hermes-agent makes the file before its tables, and may have stopped in between.
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'messages'").fetchone():
                return
            for session in connection.execute("SELECT * FROM sessions ORDER BY started_at DESC"):
                rows = connection.execute(
                    "SELECT * FROM messages WHERE session_id = ? ORDER BY id", (session["id"],)
                )
                yield dict(session), [dict(row) for row in rows]
    except sqlite3.Error as error:
        raise ConfigError(
            f"{path} cannot be read: {error}. Let hermes-agent repair it, or move it away."
        ) from None
