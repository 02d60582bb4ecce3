"""Opening gateway.db, and bringing its schema up to date."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.sqlite.connection import Connection
from hermes_gateway.store.sqlite.failures import Damaged

#: A statement and the rows of parameters to run it with. Queries return these instead of running
#: them, so that callers can put several into one transaction.
Write = tuple[str, Sequence[Sequence[Any]]]

MIGRATIONS = Path(__file__).with_name("migrations")


def connect(path: Path, on_damage: Callable[[Damaged], None] | None = None) -> Connection:
    """Open gateway.db, creating or migrating it first if it needs that."""
    connection = Connection(path, on_damage)
    try:
        _migrate(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def transact(connection: Connection, writes: Iterable[Write]) -> None:
    """Commit the writes as one blocking transaction. It is for commands that have no event loop."""
    with connection.transaction():
        for statement, rows in writes:
            connection.executemany(statement, rows)


def _version(connection: sqlite3.Connection) -> int:
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _migrate(connection: Connection) -> None:
    scripts = sorted(MIGRATIONS.glob("*.sql"))
    version = _version(connection)
    if version > len(scripts):
        raise ConfigError(
            f"{connection.path} has format {version} and this hermes-gateway knows only {len(scripts)}. "
            "Upgrade it."
        )
    if version == len(scripts):
        return
    with connection.transaction():
        # Asked again under the lock, since another process may have migrated meanwhile.
        for script in scripts[_version(connection) :]:
            statement = ""
            # Not `executescript`, which would end the transaction.
            for line in script.read_text().splitlines(keepends=True):
                statement += line
                if sqlite3.complete_statement(statement):
                    connection.execute(statement)
                    statement = ""
        connection.execute(f"PRAGMA user_version = {len(scripts)}")
