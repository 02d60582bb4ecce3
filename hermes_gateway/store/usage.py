"""Tokens used, by day and account. An account is `platform:user id`, or what else started the turn."""

import sqlite3

from msgspec import Struct

from hermes_gateway.store.schema import Write


class DailyUsage(Struct, frozen=True):
    """What one account used on one day."""

    day: str
    account: str
    model_calls: int
    prompt_tokens: int
    output_tokens: int


def add(day: str, account: str, calls: int, prompt_tokens: int, output_tokens: int) -> Write:
    statement = """
        INSERT INTO usage VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE SET
        model_calls = model_calls + ?3, prompt_tokens = prompt_tokens + ?4, output_tokens = output_tokens + ?5
    """
    return statement, [(day, account, calls, prompt_tokens, output_tokens)]


def tokens_of(connection: sqlite3.Connection, day: str, account: str) -> int:
    query = "SELECT total(prompt_tokens + output_tokens) FROM usage WHERE day = ? AND account = ?"
    return int(connection.execute(query, (day, account)).fetchone()[0])


def tokens_of_all(connection: sqlite3.Connection, day: str) -> int:
    query = "SELECT total(prompt_tokens + output_tokens) FROM usage WHERE day = ?"
    return int(connection.execute(query, (day,)).fetchone()[0])


def since(connection: sqlite3.Connection, day: str) -> list[DailyUsage]:
    query = "SELECT * FROM usage WHERE day >= ? ORDER BY day, prompt_tokens + output_tokens DESC"
    return [DailyUsage(*row) for row in connection.execute(query, (day,))]
