"""Each extension's calls, failures and times, from the totals that the gateway keeps by the hour."""

import time
from collections import Counter
from typing import Any

from hermes_gateway.store import hook_calls
from hermes_gateway.store.hook_calls import BUCKETS_PER_DOUBLING
from hermes_gateway.store.sqlite.connection import Connection


def stats(
    connection: Connection, extensions: list[dict[str, Any]], failures: dict[str, Any], seconds: float
) -> list[dict[str, Any]]:
    """Add the totals of the last `seconds` to each extension, as `status` describes it.

    The period is extended back to a full hour.
    """
    first = int((time.time() - min(seconds, hook_calls.KEPT_HOURS * 3600)) // 3600)
    return [
        each | _totals(connection, f"{each['kind']}:{each['id']}", first, failures) for each in extensions
    ]


def _totals(connection: Connection, key: str, first_hour: int, failures: dict[str, Any]) -> dict[str, Any]:
    hours = hook_calls.hours_since(connection, key, first_hour)
    latest = hook_calls.latest_hour(connection, key)
    buckets: Counter[int] = Counter()
    for hour in hours:
        buckets.update(hour.buckets)
    return {
        "calls": sum(hour.calls for hour in hours),
        "errors": sum(hour.errors for hour in hours),
        "timeouts": sum(hour.timeouts for hour in hours),
        "p50_ms": _quantile(buckets, 0.5),
        "p99_ms": _quantile(buckets, 0.99),
        "last_fired": latest.last_at if latest else None,
        "last_failure": failures.get(key),
        "histogram": [(_milliseconds(bucket), count) for bucket, count in sorted(buckets.items())],
        "hours": [(it.hour * 3600, it.calls, it.errors + it.timeouts) for it in hours],
    }


def _quantile(buckets: Counter[int], share: float) -> float | None:
    left = buckets.total() * share
    for bucket in sorted(buckets):
        if (left := left - buckets[bucket]) <= 0:
            return _milliseconds(bucket)
    return None


def _milliseconds(bucket: int) -> float:
    return float(f"{2 ** ((bucket + 0.5) / BUCKETS_PER_DOUBLING) / 1000:.3g}")
