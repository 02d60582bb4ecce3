"""Keeps confined commands still while a command runs outside the sandbox.

Otherwise one of them could swap a link, or plant a Git hook, between the check of that command and its run.
"""

import asyncio
import contextlib
import os
import re
import signal
import time
from collections.abc import AsyncIterator

from hermes_gateway.system.process_tree import read_proc, send_signal, tree_members
from hermes_gateway.system.uncancellable import end_of

_MAX_SECONDS_TO_STOP = 5
_ACTIVITY = re.compile(rb"^(?:State|\w+_ctxt_switches):\s+(\w+)", re.MULTILINE)
#: A timer with SIGCONT would end the pause. So would one with SIGKILL, since a death can signal others.
_WAKING_TIMER = re.compile(rb"^signal: (%d|%d)/" % (signal.SIGCONT, signal.SIGKILL), re.MULTILINE)


class Pause:
    """Knows the running confined commands, and stops them for as long as anybody holds the pause."""

    def __init__(self) -> None:
        #: The process id of each running command's bwrap.
        self.running: set[int] = set()
        #: Those of them that were killed because they would not keep still.
        self.killed: set[int] = set()
        self._lock = asyncio.Lock()
        self._is_over = asyncio.Event()
        self._is_over.set()
        self._holders = 0
        self._stopped: list[int] = []
        self._since = self._seconds = 0.0

    @property
    def seconds(self) -> float:
        """How long all pauses have lasted so far."""
        return self._seconds + (time.monotonic() - self._since if self._holders else 0)

    @contextlib.asynccontextmanager
    async def kept_off(self) -> AsyncIterator[None]:
        """Wait until there is no pause, and let none begin. A confined command is started in this block."""
        while True:
            await self._is_over.wait()
            async with self._lock:
                if not self._holders:
                    yield
                    return

    @contextlib.asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """No confined command runs during this block."""
        async with contextlib.AsyncExitStack() as stack:
            async with self._lock:
                self._holders += 1
                stack.callback(self._release)
                if self._holders == 1:
                    self._since = time.monotonic()
                    self._is_over.clear()
                    for leader in list(self.running):
                        stopping = asyncio.get_running_loop().run_in_executor(None, self._stop, leader)
                        await end_of(stopping)
                        stopping.result()
            yield

    def _release(self) -> None:
        self._seconds, self._since = self.seconds, time.monotonic()
        self._holders -= 1
        if not self._holders:
            # Children go first, so that a shell does not find its job stopped.
            while self._stopped:
                send_signal(self._stopped.pop(), signal.SIGCONT)
            self._is_over.set()

    def _stop(self, leader: int) -> None:
        # One process can wake another. So they are stopped until two looks in a row show that none has run.
        seen: set[int] = set()
        before, deadline = None, time.monotonic() + _MAX_SECONDS_TO_STOP
        while time.monotonic() < deadline:
            now = {pid: _activity(pid) for pid in sorted(tree_members(leader))}
            if now == before and not any(b"R" in activity for activity in now.values()):
                if not any(map(_has_waking_timer, now)):
                    return
                break
            for pid, activity in now.items():
                # A process that the command has stopped itself stays stopped afterwards.
                if pid not in seen and b"T" not in activity:
                    seen.add(pid)
                    self._stopped.append(pid)
                send_signal(pid, signal.SIGSTOP)
            before = now
        self.killed.add(leader)
        for pid in tree_members(leader):
            send_signal(pid, signal.SIGKILL)


def _activity(pid: int) -> list[bytes]:
    """Return the state of each of a process's threads, and how often it has been on a CPU."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
        return [word for each in threads for word in _ACTIVITY.findall(read_proc(pid, f"task/{each}/status"))]
    except OSError:
        return [b"R"]


def _has_waking_timer(pid: int) -> bool:
    try:
        return bool(_WAKING_TIMER.search(read_proc(pid, "timers")))
    except OSError:
        return False
