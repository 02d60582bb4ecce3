"""Reading the summaries of finished turns."""

import sqlite3

from hermes_gateway.store.sessions import TurnRow

LAST = (1 << 63) - 1


def up_to(connection: sqlite3.Connection, turn_id: int, limit: int) -> list[TurnRow]:
    """Return the turns with ids up to `turn_id`, newest first."""
    query = f"SELECT {', '.join(TurnRow.__struct_fields__)} FROM turns WHERE id <= ? ORDER BY id DESC LIMIT ?"
    return [TurnRow(*row) for row in connection.execute(query, (turn_id, limit))]


def first_started_at(connection: sqlite3.Connection) -> float | None:
    """Return when the oldest stored turn began, or None if no turn is stored."""
    row = connection.execute("SELECT started_at FROM turns ORDER BY id LIMIT 1").fetchone()
    return float(row[0]) if row else None
