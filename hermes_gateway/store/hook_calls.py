"""What is kept of handler calls: totals by the hour, and the timings of the latest turns."""

import sqlite3
from collections.abc import Mapping, Sequence

import msgspec
from msgspec import Struct

from hermes_gateway.store.schema import Write

KEPT_HOURS = 7 * 24
#: An extension's latest hour stays this long, so that "last fired" outlives its totals.
LAST_HOUR_KEPT = 365 * 24
KEPT_SPAN_ROWS = 10_000
#: A call of d µs is counted in bucket `int(log2(d) * BUCKETS_PER_DOUBLING)`.
BUCKETS_PER_DOUBLING = 8

#: One call: the extension's name, the event, the start on the wall clock, the seconds, and the result.
Span = tuple[str, str, float, float, str]


class HourlyTotals(Struct, array_like=True):
    """The totals of one extension's calls in one hour, which is counted from the epoch."""

    hour: int
    name: str
    calls: int = 0
    #: Timeouts are not counted among the errors.
    errors: int = 0
    timeouts: int = 0
    last_at: float = 0.0
    buckets: dict[int, int] = {}


_encode = msgspec.msgpack.Encoder().encode
_decode_hour = msgspec.msgpack.Decoder(HourlyTotals).decode
_decode_spans = msgspec.msgpack.Decoder(list[Span]).decode


def put_hours(hours: Mapping[str, HourlyTotals]) -> Write:
    rows = [(hook, each.hour, _encode(each)) for hook, each in hours.items()]
    return "REPLACE INTO hook_hours VALUES (?, ?, ?)", rows


def prune_hours(hour: int) -> Write:
    statement = """
        DELETE FROM hook_hours AS old WHERE hour < ?1
        AND (hour < ?2 OR hour < (SELECT max(hour) FROM hook_hours WHERE hook = old.hook))
    """
    return statement, [(hour - KEPT_HOURS, hour - LAST_HOUR_KEPT)]


def latest_hour(connection: sqlite3.Connection, hook: str) -> HourlyTotals | None:
    query = "SELECT body FROM hook_hours WHERE hook = ? ORDER BY hour DESC LIMIT 1"
    row = connection.execute(query, (hook,)).fetchone()
    return _decode_hour(row[0]) if row else None


def hours_since(connection: sqlite3.Connection, hook: str, hour: int) -> list[HourlyTotals]:
    query = "SELECT body FROM hook_hours WHERE hook = ? AND hour >= ? ORDER BY hour"
    return [_decode_hour(body) for (body,) in connection.execute(query, (hook, hour))]


def add_spans(by_turn: Mapping[int, Sequence[Span]]) -> list[Write]:
    rows = [(turn_id, _encode(spans)) for turn_id, spans in by_turn.items()]
    return [
        ("INSERT INTO hook_spans VALUES (NULL, ?, ?)", rows),
        ("DELETE FROM hook_spans WHERE id <= (SELECT max(id) FROM hook_spans) - ?", [(KEPT_SPAN_ROWS,)]),
    ]


def spans_of(connection: sqlite3.Connection, turn_id: int) -> list[Span]:
    rows = connection.execute("SELECT spans FROM hook_spans WHERE turn_id = ? ORDER BY id", (turn_id,))
    return [span for (spans,) in rows for span in _decode_spans(spans)]
