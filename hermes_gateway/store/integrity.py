"""Looking for damage in a database. It reads the whole file, and blocks."""

import contextlib
from pathlib import Path

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.failures import damaged
from hermes_gateway.store.sqlite_file import Connection


def examine(path: Path, *, with_indexes: bool = False) -> ConfigError | None:
    """What keeps the database from being used, if anything. Comparing indexes with their tables is slower."""
    if not path.exists():
        return None
    check = "integrity_check" if with_indexes else "quick_check"
    try:
        with contextlib.closing(Connection(path)) as connection:
            (verdict,) = next(connection.execute(f"SELECT * FROM pragma_{check} LIMIT 1"))
    except ConfigError as error:
        return error
    return None if verdict == "ok" else damaged(path, verdict.removeprefix("*** in database main ***\n"))
