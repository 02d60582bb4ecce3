"""Count and time every handler call, for `hooks stats` and `trace`.

Calls are summed in memory and are written along with commits that happen anyway. Only a gateway
that has gone quiet commits them by themselves, so a crash loses the last few seconds of them.
"""

import asyncio
import contextvars
import math
import re
import time
import traceback
from collections import defaultdict
from typing import Any

from hermes_gateway.hooks.call import Call, TimedOut, Unavailable
from hermes_gateway.hooks.unit_of_work import EventRecorder
from hermes_gateway.store import hook_calls
from hermes_gateway.store.hook_calls import BUCKETS_PER_DOUBLING, HourlyTotals, Span

WRITE_INTERVAL_SECONDS = 2.0
SPANS_AT_ONCE = 500
TRACEBACK_LIMIT = 8000
TRACEBACKS_KEPT = 500
_OUR_FRAMES = re.compile(r'(?<=call last\):\n)(?:  File "[^"\n]*/hermes_gateway/hooks/.*\n(?:    .*\n)*)+')


def result_of(call: Call) -> str:
    """Return `ok`, `error`, `timeout`, or the action that the handler's return value asked for."""
    if call.error:
        return "timeout" if isinstance(call.error, TimedOut) else "error"
    return call.effect.action if call.effect else "ok"


def seconds_of(call: Call) -> float:
    """Return how long the handler ran, or has been running."""
    return (call.ended_at or time.monotonic()) - call.started_at if call.started_at else 0.0


def traceback_of(error: BaseException) -> str:
    """Format a handler's error, leaving out the dispatcher's own frames."""
    if isinstance(error, Unavailable):
        return str(error)
    notes = getattr(error, "__notes__", None) or [""]
    # What an isolated hook raised comes as a note on an error of ours.
    is_remote = str(notes[-1]).startswith("Traceback")
    return _OUR_FRAMES.sub(
        "", notes[-1] if is_remote else "".join(traceback.format_exception(error))
    ).rstrip()


class CallStats:
    """Keeps hourly totals for each extension, and a span for each call that belongs to a turn."""

    def __init__(self, recorder: EventRecorder) -> None:
        self._settings = recorder.settings
        self._database = recorder.database
        self._loop = asyncio.get_running_loop()
        #: The current hour's totals, by the extension's key.
        self._hours: dict[str, HourlyTotals] = {}
        #: Those of them that have changed since they were last written.
        self._changed: dict[str, HourlyTotals] = {}
        #: Each extension's last failure. These may quote a message, so they are never stored.
        self._failures: dict[str, dict[str, Any]] = {}
        self._spans: defaultdict[int, list[Span]] = defaultdict(list)
        self._span_count = 0
        self._last_pruned_hour = 0
        self._timer: asyncio.TimerHandle | None = None
        recorder.hooks.subscribe(self._count)

    async def flush(self) -> dict[str, dict[str, Any]]:
        """Bring the database up to date for a reader. Returns each extension's last failure."""
        self.hand_over()
        if self._database.deferred_writes:
            await asyncio.wait([self._database.commit()], timeout=1)
        return self._failures

    def hand_over(self) -> None:
        """Attach what has been counted to the database's next commit, without causing one."""
        if self._changed:
            hours = {self._settings.shown(key): hour for key, hour in self._changed.items()}
            self._database.deferred_writes.append(hook_calls.put_hours(hours))
            self._changed = {}
        if self._spans:
            self._database.deferred_writes += hook_calls.add_spans(self._spans)
            self._spans.clear()
            self._span_count = 0

    def _count(self, call: Call) -> None:
        extension, now, seconds = call.extension, time.time(), seconds_of(call)
        key = extension.key
        hour = self._changed.get(key)
        if hour is None or hour.hour != now // 3600:
            hour = self._open_hour(key, extension.name, int(now // 3600))
        hour.calls += 1
        hour.last_at = now
        if call.started_at:
            bucket = int(math.log2(seconds * 1e6 + 1) * BUCKETS_PER_DOUBLING)
            hour.buckets[bucket] = hour.buckets.get(bucket, 0) + 1
        if call.error:
            self._count_failure(hour, call, call.error)
        if (turn_id := call.scope.turn_id) is not None:
            start = now - (time.monotonic() - call.started_at if call.started_at else 0)
            self._spans[turn_id].append((hour.name, call.name, start, seconds, result_of(call)))
            self._span_count += 1
            if self._span_count >= SPANS_AT_ONCE:
                self.hand_over()

    def _open_hour(self, key: str, name: str, number: int) -> HourlyTotals:
        hour = self._hours.get(key) or hook_calls.latest_hour(
            self._database.reader, self._settings.shown(key)
        )
        if hour is None or hour.hour != number:
            self.hand_over()
            hour = HourlyTotals(number, "")
        # A folder's name need not be valid text.
        hour.name = self._settings.shown(name)
        if self._last_pruned_hour != number:
            self._last_pruned_hour = number
            self._hours.clear()
            self._database.deferred_writes.append(hook_calls.prune_hours(number))
        self._hours[key] = self._changed[key] = hour
        self._timer = self._timer or self._start_timer()
        return hour

    def _count_failure(self, hour: HourlyTotals, call: Call, error: BaseException) -> None:
        if isinstance(error, TimedOut):
            hour.timeouts += 1
        else:
            hour.errors += 1
        text = self._settings.shown(traceback_of(error))[-TRACEBACK_LIMIT:]
        key = self._settings.shown(call.extension.key)
        self._failures[key] = {"at": hour.last_at, "event": call.name, "traceback": text}
        if len(self._failures) > TRACEBACKS_KEPT:
            del self._failures[next(iter(self._failures))]

    def _start_timer(self) -> asyncio.TimerHandle:
        return self._loop.call_later(WRITE_INTERVAL_SECONDS, self._tick, context=contextvars.Context())

    def _tick(self) -> None:
        no_commit_came = bool(self._database.deferred_writes)
        self.hand_over()
        if no_commit_came:
            self._database.commit()
        self._timer = self._start_timer() if self._database.deferred_writes else None
