"""Durable writes that do not hold up the loop.

Transactions reach the disk in the order of their `commit` calls, and those that are ready together
share one sync. So a caller awaits a commit only before an outside effect (an acknowledgement, a tool,
a send), and that also covers everything committed before it.

Statements run on the loop, where they touch only cached pages; a thread would have to win the GIL
back after each one. The sync runs on a thread. A full disk or a lock held elsewhere delays commits
until it passes, and never fails or reorders them. So does a WAL that was deleted from outside.
"""

import asyncio
import contextlib
import contextvars
import queue
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TypeVar

import structlog

from hermes_gateway.config.errors import ConfigError
from hermes_gateway.store.schema import Write, connect
from hermes_gateway.store.sqlite.connection import WATCH_SECONDS, reopen
from hermes_gateway.store.sqlite.failures import Damaged, explain
from hermes_gateway.system.backoff import backoff
from hermes_gateway.system.health import Faults
from hermes_gateway.system.uncancellable import Uncancellable

log = structlog.get_logger("hermes.store")
T = TypeVar("T")

#: Failures in a row before it is a fault and not merely `hermes chat` taking its turn.
_PATIENCE = 9
#: Rounds of the loop from a message's arrival until its request to the model has left.
_ROUNDS_TO_LINGER = 4
_PASSING = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
}
#: Their rows are ordered by ids from `new_id`, which must go on rising after a restart too.
_ORDERED_BY_ID = ("inbox", "outbox", "turns", "cron_runs", "cron_reports")


class Database:
    """A running process's way to gateway.db: a queue of commits, and a connection for quick reads."""

    def __init__(self, path: Path, faults: Faults) -> None:
        self.path = path
        self._faults = faults
        self._writer = connect(path)
        self._writer.execute("PRAGMA busy_timeout = 0")
        #: For look-ups by key, on the loop. It sees only what is committed.
        self.reader = connect(path, self.report_damage)
        #: Called after each sync.
        self.listeners: list[Callable[[], None]] = []
        #: Writes that are not worth a sync of their own. They go with the next commit.
        self.riders: list[Write] = []
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._waiting: list[tuple[Sequence[Write], asyncio.Future[None]]] = []
        self._busy = False
        self._failures = 0
        self._last_id: int = max(
            self.reader.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
            for table in _ORDERED_BY_ID
        )
        self._syncs: queue.SimpleQueue[int] = queue.SimpleQueue()
        threading.Thread(target=self._sync_forever, name="store", daemon=True).start()
        self._watching = self._loop.call_later(WATCH_SECONDS, self._watch, context=self._context)

    def new_id(self) -> int:
        """Microseconds since the epoch, and always rising, even if the clock is set back."""
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        return self._last_id

    def commit(self, *writes: Write, lingers: bool = False) -> asyncio.Future[None]:
        """All or nothing. The writes go ahead whether or not the result is awaited or cancelled.

        One that `lingers` lets the work that it sets off go first, and shares its sync with that work.
        """
        if self.riders:
            self._waiting.append((self.riders, Uncancellable(loop=self._loop)))
            self.riders = []
        # Several tasks may wait for one commit, so cancelling one of them must not cancel it.
        done = Uncancellable(loop=self._loop)
        self._waiting.append((writes, done))
        if not self._busy:
            self._busy = True
            self._write_after(_ROUNDS_TO_LINGER if lingers else 1)
        return done

    async def scan(self, query: Callable[[sqlite3.Connection], T]) -> T:
        """Run a read that may take long, off the loop."""

        def run() -> T:
            with contextlib.closing(connect(self.path)) as connection:
                return query(connection)

        if self._writer.locks.lost_files():
            await self.commit()
        return await asyncio.to_thread(run)

    def subscribe_to_commits(self, subscriber: Callable[[], None]) -> None:
        """Call `subscriber` on the loop each time that transactions have reached the disk."""
        self.listeners.append(subscriber)

    def report_damage(self, damage: Damaged) -> None:
        self._report("database:damage", str(damage))

    async def close(self) -> None:
        self._watching.cancel()
        if self.riders:
            self.commit()
        while self._busy:
            if not (
                await asyncio.wait([self._waiting[-1][1] if self._waiting else self.commit()], timeout=3)
            )[0]:
                log.error("Gave up on the last writes; their messages are handled again at the next start")
                return
        self._syncs.put(0)
        self.reader.close()
        self._writer.close()

    def _write_after(self, rounds: int) -> None:
        if rounds:
            self._loop.call_soon(self._write_after, rounds - 1, context=self._context)
        else:
            self._write()

    def _write(self) -> None:
        try:
            self._writer.lock_for_writing(patience=0)
        except (ConfigError, OSError) as error:
            self._try_again(self._write, error)
            return
        position = None
        try:
            self._writer.execute("BEGIN IMMEDIATE")
            for position in range(len(self._waiting)):
                for statement, rows in self._waiting[position][0]:
                    self._writer.executemany(statement, rows)
        except Exception as error:
            if position is not None and getattr(error, "sqlite_errorcode", 0) & 0xFF not in _PASSING:
                # This transaction can never work, and must not keep the others from the disk.
                log.error("A write was refused", exc_info=error)
                self._waiting.pop(position)[1].set_exception(error)
            self._roll_back(error)
        else:
            self._syncs.put(len(self._waiting) or -1)

    def _sync_forever(self) -> None:
        while count := self._syncs.get():
            try:
                self._writer.commit()
            except sqlite3.Error as error:
                self._loop.call_soon_threadsafe(self._roll_back, error)
            else:
                # Not on the loop, where a plugin may be waiting for a command that needs this lock.
                self._writer.locks.release_writer_lock()
                self._loop.call_soon_threadsafe(self._synced, max(count, 0))

    def _synced(self, count: int) -> None:
        if self._writer.locks.lost_files():
            self._start_new_wal(count)
        else:
            self._acknowledge(count)

    def _acknowledge(self, count: int) -> None:
        for _, done in self._waiting[:count]:
            done.set_result(None)
        del self._waiting[:count]
        if self._failures >= _PATIENCE:
            self._faults.clear("database")
            log.info("The database can be written again")
        self._failures = 0
        self._busy = bool(self._waiting)
        if self._busy:
            self._write()
        for listener in self.listeners:
            listener()

    def _watch(self) -> None:
        """What a deleted WAL holds would be lost at a crash, so that cannot wait for the next message."""
        if not self._busy and self._writer.locks.lost_files():
            self.commit()
        self._watching = self._loop.call_later(WATCH_SECONDS, self._watch, context=self._context)

    def _start_new_wal(self, count: int) -> None:
        """The first `count` transactions are committed, but to a file that a crash would take with it."""
        try:
            reopen(self._writer, self.reader)
        except (ConfigError, OSError) as error:
            self._try_again(partial(self._start_new_wal, count), error)
            return
        self._writer.execute("PRAGMA busy_timeout = 0")
        log.warning(
            f"{self.path}-wal or -shm was deleted or replaced. What it held is saved. Find the program that "
            "did it: had the gateway been killed just then, messages would have been lost."
        )
        self._acknowledge(count)

    def _roll_back(self, error: Exception) -> None:
        with contextlib.suppress(sqlite3.Error):
            self._writer.rollback()
        self._writer.locks.release_writer_lock()
        self._try_again(self._write, error)

    def _try_again(self, step: Callable[[], None], error: Exception) -> None:
        self._failures += 1
        if self._failures >= _PATIENCE:
            cause = explain(error, self.path) or f"{self.path} cannot be written: {error}."
            self._report("database", f"No message is acknowledged for now. {cause}")
        self._loop.call_later(backoff(self._failures, 0.002, 1), step, context=self._context)

    def _report(self, part: str, text: str) -> None:
        if (known := self._faults.current.get(part)) is None or known.text != text:
            log.error(text)
        self._faults.report(part, text)
