"""Where log records go. None of these waits for a reader or raises.

What cannot be written is dropped and counted, and the count is written once writing works again.
"""

import contextlib
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path

from hermes_gateway.service.utf8_locale import for_display


class RotatingFile:
    """A log file that is rotated by size, and that several processes may share.

    It is unbuffered, so the last line before a crash is there.
    """

    def __init__(self, path: Path, max_bytes: int, backups: int, loss_notice: Callable[[int], bytes]) -> None:
        self.path, self.max_bytes, self.backups = path, max_bytes, backups
        self._loss_notice = loss_notice
        # The lock is reentrant, since a signal handler or a finalizer may log in the middle of a write.
        self._lock = threading.RLock()
        self._descriptor = -1
        self._was_open = False
        self._size = self._dropped = 0
        self._check_at = 0.0

    def write(self, data: bytes) -> None:
        with self._lock:
            try:
                if self._size + len(data) > self.max_bytes or time.monotonic() > self._check_at:
                    self._reopen(len(data))
                if self._dropped:
                    data = b"\n" + self._loss_notice(self._dropped) + data
                written = os.write(self._descriptor, data)
                self._size += written
                self._dropped = 0 if written == len(data) else self._dropped + 1
            except OSError:
                self._dropped += 1

    def close(self) -> None:
        with self._lock:
            descriptor, self._descriptor, self._check_at = self._descriptor, -1, 0.0
            if descriptor >= 0:
                os.close(descriptor)

    def _reopen(self, room: int) -> None:
        """Rotate the file if `room` more bytes do not fit. Open it anew, in case it was moved or deleted."""
        self.close()
        with contextlib.suppress(FileNotFoundError):
            if (size := self.path.stat().st_size) and size + room > self.max_bytes:
                names = [str(self.path), *(f"{self.path}.{n}" for n in range(1, self.backups + 1))]
                for newer, older in reversed(list(itertools.pairwise(names))):
                    with contextlib.suppress(FileNotFoundError):
                        os.replace(newer, older)
        if not self.path.parent.is_dir():
            # A home folder that goes away later is being replaced, and a new one would be in the way.
            if not self._was_open:
                self.path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
        self._descriptor = os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self._was_open, status = True, os.fstat(self._descriptor)
        if status.st_size and status.st_mode & 0o077:
            os.fchmod(self._descriptor, 0o600)
        self._size, self._check_at = status.st_size, time.monotonic() + 1


class BackgroundWriter:
    """Writes on a thread of its own, for a terminal, a pipe or the journal, which may all stop reading."""

    MAX_BACKLOG = 4 << 20

    def __init__(self, write: Callable[[bytes], object], loss_notice: Callable[[int], bytes]) -> None:
        self._write, self._loss_notice = write, loss_notice
        self._queue: queue.SimpleQueue[bytes | threading.Event] = queue.SimpleQueue()
        # These count bytes. The callers raise one and the thread the other, so they need no lock.
        self._accepted = self._finished = 0
        self._dropped = 0
        threading.Thread(target=self._run, name="log-writer", daemon=True).start()

    def write(self, data: bytes) -> None:
        if self._accepted - self._finished > self.MAX_BACKLOG:
            self._dropped += 1
            return
        self._accepted += len(data)
        self._queue.put(data)

    def flush(self, timeout: float) -> None:
        self._queue.put(reached := threading.Event())
        reached.wait(timeout)

    def _run(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            try:
                self._write(item)
                if self._dropped and self._queue.empty():
                    dropped, self._dropped = self._dropped, 0
                    self._write(self._loss_notice(dropped))
            except OSError:
                self._dropped += 1
            self._finished += len(item)


def write_to_stderr(data: bytes) -> None:
    with contextlib.suppress(OSError):
        data = for_display(data, 2)
        while data:
            data = data[os.write(2, data) :]
