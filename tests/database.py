"""Reading what a gateway has stored."""

import contextlib
import sqlite3


def rows(gateway, query):
    with contextlib.closing(sqlite3.connect(gateway.home / "gateway.db")) as connection:
        return connection.execute(query).fetchall()
