"""Whether the last run ended in a crash, and whether crashes keep coming."""

import time

from hermes_gateway.store import state
from hermes_gateway.store.database import Database

LOOP_CRASHES = 3
LOOP_SECONDS = 300


class RunHistory:
    """Records this run's start and its clean end. A start with no end after it was a crash."""

    def __init__(self, database: Database) -> None:
        self._database = database
        # These are the start times of all runs since the last one that ended properly.
        starts: list[float] = state.get(database.reader, "gateway", "starts") or []
        now = time.time()
        self.after_crash = bool(starts)
        self.is_crash_looping = sum(abs(now - start) < LOOP_SECONDS for start in starts) >= LOOP_CRASHES
        self.recorded = database.commit(state.put("gateway", "starts", [*starts[-LOOP_CRASHES:], now]))

    def record_clean_exit(self) -> None:
        self._database.commit(state.put("gateway", "starts", None))
