"""Durable writes to gateway.db that do not hold up the event loop.

A *sync* is the wait for the disk that makes a commit durable. The *WAL* is SQLite's write-ahead log, the
file in which commits land first.

Transactions reach the disk in the order of their `commit` calls, and those that are ready together share
one sync. So a caller awaits a commit only before an outside effect (an acknowledgement, a tool, a send),
and that also covers everything committed before it.

Statements run on the loop, where they touch only cached pages; a thread would have to win the GIL back
after each one. The sync runs on a thread. A full disk or a lock held elsewhere delays commits until it
passes, and never fails or reorders them. So does a WAL that was deleted from outside.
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

#: A few failed writes in a row are normal while `hermes chat` writes. This many are reported as a fault.
_FAILURES_BEFORE_FAULT = 9
#: The iterations of the event loop between a message's arrival and its request to the model.
_ROUNDS_TO_LINGER = 4
_TEMPORARY_ERRORS = {
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_LOCKED,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_NOTADB,
}
#: The rows of these tables are ordered by ids from `new_id`, which must go on rising after a restart too.
_ORDERED_BY_ID = ("inbox", "outbox", "turns", "cron_runs", "cron_reports")


class Database:
    """A running process's access to gateway.db: a queue of commits, and a connection for quick reads."""

    def __init__(self, path: Path, faults: Faults) -> None:
        self.path = path
        self._faults = faults
        self._writer = connect(path)
        self._writer.execute("PRAGMA busy_timeout = 0")
        #: A connection for quick look-ups by key, on the loop. It sees only what is committed.
        self.reader = connect(path, self.report_damage)
        self._commit_subscribers: list[Callable[[], None]] = []
        #: Writes that are not worth a sync of their own. They go with the next commit.
        self.deferred_writes: list[Write] = []
        self._loop = asyncio.get_running_loop()
        self._context = contextvars.Context()
        self._waiting: list[tuple[Sequence[Write], asyncio.Future[None]]] = []
        self._busy = False
        self._failures = 0
        self._last_id: int = max(
            self.reader.execute(f"SELECT coalesce(max(id), 0) FROM {table}").fetchone()[0]
            for table in _ORDERED_BY_ID
        )
        #: For each sync, how many of the waiting transactions it covers. None tells the thread to end.
        self._syncs: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        threading.Thread(target=self._sync_forever, name="store", daemon=True).start()
        self._file_check = self._loop.call_later(
            WATCH_SECONDS, self._check_for_lost_files, context=self._context
        )

    def new_id(self) -> int:
        """Return the time in microseconds as an id that always rises, even if the clock is set back."""
        self._last_id = max(self._last_id + 1, time.time_ns() // 1000)
        return self._last_id

    def commit(self, *writes: Write, delay_sync: bool = False) -> asyncio.Future[None]:
        """Queue the writes as one transaction, and return a future that is done once they are on disk.

        The writes go ahead whether the future is awaited, ignored or cancelled. With `delay_sync`, the commit
        waits a few iterations of the loop, so that the work which it sets off can share its sync.
        """
        if self.deferred_writes:
            self._waiting.append((self.deferred_writes, Uncancellable(loop=self._loop)))
            self.deferred_writes = []
        # Several tasks may wait for one commit, so cancelling one of them must not cancel it.
        done = Uncancellable(loop=self._loop)
        self._waiting.append((writes, done))
        if not self._busy:
            self._busy = True
            self._write_after(_ROUNDS_TO_LINGER if delay_sync else 1)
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
        self._commit_subscribers.append(subscriber)

    def report_damage(self, damage: Damaged) -> None:
        self._report("database:damage", str(damage))

    async def close(self) -> None:
        """Finish the queued commits and close the connections. It gives up if a commit takes over 3 s."""
        self._file_check.cancel()
        if self.deferred_writes:
            self.commit()
        while self._busy:
            last_commit = self._waiting[-1][1] if self._waiting else self.commit()
            finished, _ = await asyncio.wait([last_commit], timeout=3)
            if not finished:
                log.error("Gave up on the last writes; their messages are handled again at the next start")
                return
        self._syncs.put(None)
        self.reader.close()
        self._writer.close()

    def _write_after(self, rounds: int) -> None:
        if rounds:
            self._loop.call_soon(self._write_after, rounds - 1, context=self._context)
        else:
            self._write()

    def _write(self) -> None:
        """Run the statements of all waiting transactions, and hand them to the thread for one sync."""
        try:
            self._writer.lock_for_writing(timeout=0)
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
            if position is not None and getattr(error, "sqlite_errorcode", 0) & 0xFF not in _TEMPORARY_ERRORS:
                # This transaction can never work, and must not keep the others from the disk.
                log.error("A write was refused", exc_info=error)
                self._waiting.pop(position)[1].set_exception(error)
            self._roll_back(error)
        else:
            self._syncs.put(len(self._waiting))

    def _sync_forever(self) -> None:
        while (count := self._syncs.get()) is not None:
            try:
                self._writer.commit()
            except sqlite3.Error as error:
                self._loop.call_soon_threadsafe(self._roll_back, error)
            else:
                # A plugin may block the loop while it waits for a command that needs this lock.
                self._writer.locks.release_writer_lock()
                self._loop.call_soon_threadsafe(self._synced, count)

    def _synced(self, count: int) -> None:
        if self._writer.locks.lost_files():
            self._start_new_wal(count)
        else:
            self._acknowledge(count)

    def _acknowledge(self, count: int) -> None:
        """Tell the first `count` transactions that they are durable, and start on the rest."""
        for _, done in self._waiting[:count]:
            done.set_result(None)
        del self._waiting[:count]
        if self._failures >= _FAILURES_BEFORE_FAULT:
            self._faults.clear("database")
            log.info("The database can be written again")
        self._failures = 0
        self._busy = bool(self._waiting)
        if self._busy:
            self._write()
        for subscriber in self._commit_subscribers:
            subscriber()

    def _check_for_lost_files(self) -> None:
        """Save a deleted WAL while the database is idle, since a crash would lose what it holds."""
        if not self._busy and self._writer.locks.lost_files():
            self.commit()
        self._file_check = self._loop.call_later(
            WATCH_SECONDS, self._check_for_lost_files, context=self._context
        )

    def _start_new_wal(self, count: int) -> None:
        """Save the deleted WAL that holds the first `count` transactions, and then acknowledge them."""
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
        if self._failures >= _FAILURES_BEFORE_FAULT:
            cause = explain(error, self.path) or f"{self.path} cannot be written: {error}."
            self._report("database", f"No message is acknowledged for now. {cause}")
        self._loop.call_later(backoff(self._failures, 0.002, 1), step, context=self._context)

    def _report(self, part: str, text: str) -> None:
        if (known := self._faults.current.get(part)) is None or known.text != text:
            log.error(text)
        self._faults.report(part, text)
